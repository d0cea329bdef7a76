"""The "features" encoding: a survey of the "cards" encoding, scaled and laid out."""

from typing import Any, NamedTuple

import numpy as np

from ..core.cards import COLUMNS, MAX_PLAYERS, MIN_PLAYERS, NO_CARD, POINTS, RANKS, SLOTS
from ..core.types import Array
from ..engine import feature_layout as f
from ..engine import state as s
from ..engine.jit import copy, inline, kernel, prefetch, scratch, subroutine
from ..engine.scoring import ALL_LINKS, LINK_BONUS, block_bonus
from ..engine.sight import observe
from ..engine.state import TABLE_SIZE
from .encoding import Encoding
from .survey import (
    ALL_SEATS_KEYS,
    ALL_SEATS_SLOTS,
    KEYS,
    NO_KEY,
    Survey,
    cost_of,
    count,
    key_of,
    larger,
    links_beside,
    smaller,
    survey_grid,
    survey_stock,
    tally,
)

_F = np.float32
_BOUND = _F(f.BOUND)
_PER_POINT = _F(1 / 10)
_PER_GAIN = _F(1 / 20)
_PER_SCORE = _F(1 / 50)
_PER_HUNDRED = _F(1 / 100)
_PER_COPY = _F(1 / 8)
_PER_TWIN = _F(1 / 4)
_PER_COLUMN = _F(1 / COLUMNS)
_PER_NEIGHBOUR = _F(1 / 2)
_PER_PLAYER = _F(1 / (MAX_PLAYERS - MIN_PLAYERS))
_ODDS_SCALE = _F(8)
_DRAW_SCALE = _F(2)
_USUAL_TARGET, _USUAL_TURN_LIMIT = _F(100), _F(60)
_SCALED_POINTS = np.array([0, *POINTS], np.float32) * _PER_POINT
_ZEROS = np.zeros(f.SIZE, np.float32)
_FLOATS_PER_CACHE_LINE = 16
_FETCH_SIZE = 7 * _FLOATS_PER_CACHE_LINE  # a two-player row's calls of `_fetch` cover the next


class _ByKey(NamedTuple):
    """Features that depend on nothing but a card's key."""

    odds: Array
    held: Array
    on_top: Array
    second: Array
    twins: Array  # the cards in hand or among the top two of a pile, itself included
    later_want: Array


@inline
def _clip(value: Any) -> Any:
    return smaller(larger(_F(value), -_BOUND), _BOUND)


@inline
def _describe_keys(cards: Array, found: Survey, by_key: _ByKey) -> None:
    for key in range(1, RANKS + 1):
        by_key.odds[key] = smaller(found.odds[key] * _ODDS_SCALE, _BOUND)
    held = key_of(cards, cards[s.HELD])
    by_key.held[held] = by_key.twins[held] = 1
    for seat in range(cards[s.PLAYERS]):
        pile = cards[seat * s.SEAT_SIZE + s.PILE :]
        top, second = key_of(cards, pile[0]), key_of(cards, pile[1])
        by_key.on_top[top] = by_key.second[second] = 1
        by_key.twins[top] += 1
        by_key.twins[second] += 1
        for key in range(KEYS if seat > 1 else 0):
            by_key.later_want[key] = larger(by_key.later_want[key], found.wants[seat * KEYS + key])
    by_key.held[NO_KEY] = by_key.on_top[NO_KEY] = by_key.second[NO_KEY] = 0
    by_key.twins[NO_KEY] = 1


@inline
def _describe_card(cards: Array, card: int, found: Survey, by_key: _ByKey, out: Array) -> None:
    key = key_of(cards, card)
    out[f.CARD_POINTS] = _SCALED_POINTS[np.uintp(card - NO_CARD)]
    out[f.CARD_ODDS] = by_key.odds[key]
    out[f.CARD_MY_WANT] = found.wants[key]
    out[f.CARD_MY_RIPPLE] = count(found.ripples[0], key) > 0
    out[f.CARD_NEXT_WANT] = found.wants[KEYS + key]
    out[f.CARD_NEXT_RIPPLE] = count(found.ripples[1], key) > 0
    out[f.CARD_LATER_WANT] = by_key.later_want[key]
    out[f.CARD_TWINS] = (by_key.twins[key] - _F(1)) * _PER_TWIN


@inline
def _describe_slots(cards: Array, seat: int, found: Survey, by_key: _ByKey, out: Array) -> None:
    same_rank_blocks = cards[s.SAME_RANK_BLOCKS] != 0
    live, paired_slots = found.live[seat], 0
    for slot in range(SLOTS):
        card, key = cards[seat * s.SEAT_SIZE + slot], found.keys[seat * SLOTS + slot]
        paired = found.pairs[seat * SLOTS + slot] != NO_KEY
        paired_slots += paired
        live_key = key * (same_rank_blocks | (not paired))
        at = f.SEAT_SLOTS + slot * f.SLOT_WIDTH
        out[at + f.SLOT_DOWN] = key == NO_KEY
        out[at + f.SLOT_PAIRED] = paired
        out[at + f.SLOT_POINTS] = _SCALED_POINTS[np.uintp(card - NO_CARD)]
        out[at + f.SLOT_ODDS] = by_key.odds[live_key]
        out[at + f.SLOT_HELD] = by_key.held[live_key]
        out[at + f.SLOT_TOP] = by_key.on_top[live_key]
        # A seat's want for its own card counts only if another live card is behind it.
        own_key = key * (count(live, live_key) != 1)
        out[at + f.SLOT_MY_WANT] = found.wants[own_key if seat == 0 else key]
        out[at + f.SLOT_NEXT_WANT] = found.wants[KEYS + (own_key if seat == 1 else key)]
    out[f.SEAT_PAIRS] = _F(paired_slots >> 1) * _PER_COLUMN


@inline
def _describe_seat(cards: Array, seat: int, found: Survey, by_key: _ByKey, out: Array) -> None:
    block, wants = cards[seat * s.SEAT_SIZE :], found.wants[seat * KEYS :]
    held = key_of(cards, cards[s.HELD])
    draw_odds = draw_want = top_want = _F(0)
    for key in range(1, RANKS + 1):
        draw_odds += found.odds[key] * _F(wants[key] > 0)
        draw_want += found.odds[key] * wants[key]
    rival_total = s.MAX_SHOWN_TOTAL
    for other in range(cards[s.PLAYERS]):
        top_want = larger(top_want, wants[key_of(cards, cards[other * s.SEAT_SIZE + s.PILE])])
        if other != seat:
            rival_total = min(rival_total, cards[other * s.SEAT_SIZE + s.TOTAL])
    out[f.SEAT_PRESENT] = 1
    out[f.SEAT_TO_MOVE] = (cards[s.MOVER] == seat) & (cards[s.PHASE] != s.OVER)
    out[f.SEAT_CLOSER] = cards[s.CLOSER] == seat
    out[f.SEAT_FACE_DOWN] = _F(block[s.FACE_DOWN]) * _PER_COLUMN
    out[f.SEAT_ONE_LEFT] = block[s.FACE_DOWN] == 1
    out[f.SEAT_SCORE] = found.scores[seat] * _PER_SCORE
    out[f.SEAT_TOTAL] = _clip(_F(block[s.TOTAL]) / _F(cards[s.TARGET]))
    out[f.SEAT_LEAD] = _clip(_F(rival_total - block[s.TOTAL]) * _PER_HUNDRED)
    out[f.SEAT_DRAW_ODDS] = draw_odds * _DRAW_SCALE
    out[f.SEAT_DRAW_WANT] = smaller(draw_want * _DRAW_SCALE, _BOUND)
    out[f.SEAT_HELD_WANT] = wants[held]
    out[f.SEAT_HELD_RIPPLE] = count(found.ripples[seat], held) > 0
    out[f.SEAT_TOP_WANT] = top_want
    out[f.SEAT_HAS_TOP] = block[s.PILE] != NO_CARD
    out[f.SEAT_HAS_SECOND] = block[s.PILE + 1] != NO_CARD
    _describe_card(cards, block[s.PILE], found, by_key, out[f.SEAT_TOP :])
    _describe_card(cards, block[s.PILE + 1], found, by_key, out[f.SEAT_SECOND :])


@inline
def _describe_placements(cards: Array, found: Survey, by_key: _ByKey, out: Array) -> None:
    keys, pairs, links = found.keys, found.pairs, found.links[0]
    held, held_cost = key_of(cards, cards[s.HELD]), cost_of(cards[s.HELD])
    holding = _F((held != NO_KEY) & (cards[s.MOVER] == 0))
    for column in range(COLUMNS):
        cards_beside = pairs_beside = 0
        for near in (column - 1, column + 1):
            if 0 <= near < COLUMNS:
                cards_beside += tally(keys[near]) + tally(keys[near + COLUMNS])
                pairs_beside += pairs[near] != NO_KEY
        unpaired, beside = pairs[column] == NO_KEY, links_beside(cards, pairs, column)
        cost = cost_of(cards[column]) + cost_of(cards[column + COLUMNS])
        now = _F(unpaired) * cost - _F(block_bonus(cards, links))
        other_links = links - count(beside, pairs[column])
        bonus_if_paired = _F(block_bonus(cards, other_links + count(beside, held)))
        bonus_if_not = _F(block_bonus(cards, other_links))
        for slot, mate in ((column, column + COLUMNS), (column + COLUMNS, column)):
            then = cost_of(cards[mate]) + held_cost - bonus_if_not
            then = -bonus_if_paired if keys[mate] == held else then
            at = f.PLACEMENTS + slot * f.PLACEMENT_WIDTH
            out[at + f.PLACE_GAIN] = holding * (now - then) * _PER_GAIN
            out[at + f.PLACE_PAIR_WANT] = found.pair_wants[mate]
            out[at + f.PLACE_SECOND] = by_key.second[keys[mate] * unpaired]
            out[at + f.PLACE_CARD_BESIDE] = _F(count(cards_beside, keys[slot])) * _PER_NEIGHBOUR
            out[at + f.PLACE_HELD_BESIDE] = _F(count(cards_beside, held)) * _PER_NEIGHBOUR
            out[at + f.PLACE_PAIRS_BESIDE] = _F(pairs_beside) * _PER_NEIGHBOUR


@inline
def _describe_table(cards: Array, out: Array) -> None:
    fewest_down = SLOTS
    for seat in range(1, cards[s.PLAYERS]):
        fewest_down = min(fewest_down, cards[seat * s.SEAT_SIZE + s.FACE_DOWN])
    out[f.PHASE + cards[s.PHASE]] = 1
    out[f.HOLDING] = cards[s.HELD] != NO_CARD
    out[f.CLOSED] = cards[s.CLOSER] != s.NOBODY
    out[f.FEWEST_DOWN] = _F(fewest_down) * _PER_COLUMN
    out[f.TURNS_USED] = _F(cards[s.TURNS]) / _F(cards[s.TURN_LIMIT] * cards[s.PLAYERS])
    out[f.STOCK_SIZE] = _F(cards[s.STOCK_SIZE]) * _PER_HUNDRED
    out[f.RESHUFFLED] = cards[s.RESHUFFLED]
    for rank in range(RANKS):
        out[f.UNSEEN + rank] = _F(cards[s.UNSEEN + rank]) * _PER_COPY
    for rank in range(RANKS if cards[s.RESHUFFLED] else 0):
        out[f.STOCK_COUNTS + rank] = _F(cards[s.STOCK_COUNTS + rank]) * _PER_COPY


@inline
def _describe_rules(cards: Array, out: Array) -> None:
    out[f.PLAYERS] = _F(cards[s.PLAYERS] - MIN_PLAYERS) * _PER_PLAYER
    out[f.MATCH_BY_POINTS] = cards[s.MATCH_BY_POINTS]
    out[f.SAME_RANK_BLOCKS] = cards[s.SAME_RANK_BLOCKS]
    out[f.CAPPED_BONUS] = cards[s.FIVE_PAIR_BONUS] < ALL_LINKS * LINK_BONUS
    out[f.ANY_RIPPLE_START] = cards[s.ANY_RIPPLE_START]
    if cards[s.ROUNDS]:
        out[f.ROUNDS_LEFT] = _F(1) / _F(cards[s.ROUNDS] - cards[s.ROUND])
    out[f.TARGET] = _clip((_F(cards[s.TARGET]) - _USUAL_TARGET) / _USUAL_TARGET)
    out[f.TURN_LIMIT] = _clip((_F(cards[s.TURN_LIMIT]) - _USUAL_TURN_LIMIT) / _USUAL_TURN_LIMIT)


@inline
def _fetch(out: Array, ahead: int) -> int:
    """Ask for a little more of a batch's next row, so that it arrives while this one is made."""
    for at in range(0, _FETCH_SIZE, _FLOATS_PER_CACHE_LINE):
        prefetch(out, ahead + at)
    return ahead + _FETCH_SIZE


@subroutine
def encode_features(cards: Array, out: Array) -> None:
    found = Survey(
        odds=scratch(KEYS, np.float32),
        wants=scratch(ALL_SEATS_KEYS, np.float32),
        keys=scratch(ALL_SEATS_SLOTS, np.uint8),
        pairs=scratch(ALL_SEATS_SLOTS, np.uint8),
        pair_wants=scratch(ALL_SEATS_SLOTS, np.float32),
        live=scratch(MAX_PLAYERS, np.int64),
        ripples=scratch(MAX_PLAYERS, np.int64),
        links=scratch(MAX_PLAYERS, np.int64),
        scores=scratch(MAX_PLAYERS, np.float32),
    )
    by_key = _ByKey(
        odds=scratch(KEYS, np.float32),
        held=scratch(KEYS, np.float32),
        on_top=scratch(KEYS, np.float32),
        second=scratch(KEYS, np.float32),
        twins=scratch(KEYS, np.float32),
        later_want=scratch(KEYS, np.float32),
    )
    players, ahead = cards[s.PLAYERS], f.SIZE
    copy(out, 0, _ZEROS, 0, f.PLACEMENTS)
    out[f.DRAW_POINTS] = survey_stock(cards, found.odds) * _PER_POINT
    for seat in range(players):
        ahead = _fetch(out, ahead)
        survey_grid(cards, seat, found)
    ahead = _fetch(out, ahead)
    _describe_keys(cards, found, by_key)
    _describe_table(cards, out)
    _describe_rules(cards, out)
    _describe_card(cards, cards[s.HELD], found, by_key, out[f.HELD :])
    ahead = _fetch(out, ahead)
    _describe_placements(cards, found, by_key, out)
    ahead = _fetch(out, ahead)
    for seat in range(players):
        ahead = _fetch(out, ahead)
        seat_out = out[f.SEATS + seat * f.SEAT_WIDTH :]
        _describe_slots(cards, seat, found, by_key, seat_out)
        _describe_seat(cards, seat, found, by_key, seat_out)
    for seat in range(players, MAX_PLAYERS):
        copy(out, f.SEATS + seat * f.SEAT_WIDTH, _ZEROS, 0, f.SEAT_WIDTH)


@kernel
def _observe_one(states: Array, seat: int, out: Array, face_up: Array, legal: Array) -> None:
    cards = scratch(TABLE_SIZE, np.int16)
    observe(states[0], seat, cards, face_up, legal)
    encode_features(cards, out)


@kernel
def _observe_many(
    states: Array, rows: Array, seats: Array, out: Array, face_up: Array, legal: Array
) -> None:
    cards = scratch(TABLE_SIZE, np.int16)
    for index in range(len(rows)):
        observe(states[rows[index]], seats[index], cards, face_up[index], legal[index])
        encode_features(cards, out[index])


@kernel
def _convert(cards: Array, out: Array) -> None:
    for index in range(len(cards)):
        encode_features(cards[index], out[index])


FEATURES = Encoding(f.SIZE, np.float32, -f.BOUND, f.BOUND, _observe_one, _observe_many, _convert)
