"""The "features" encoding: relations between cards, computed from the "cards" encoding alone.

Arrays "by kind" are indexed by a card's kind plus one, so that entry 0 stands for no card and
stays 0. That keeps the loops free of branches, which random hands would make costly.
"""

from typing import Any

import numpy as np

from ..cards import COLUMNS, MAX_PLAYERS, MEAN_POINTS, MIN_PLAYERS, NO_CARD, POINTS, RANKS, SLOTS
from . import feature_layout as f
from . import state as s
from .jit import Array, copy, inline, scratch, subroutine
from .scoring import ALL_LINKS, LINK_BONUS, block_bonus, kind, linked, points

KINDS = 16  # RANKS + 1, rounded up
_ZEROS = np.zeros(f.SIZE, np.float32)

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
_WANT_BASE, _PER_WANT = _F(20), _F(1 / 40)
_EXTENSION_WANT = _F(1 / 4)
_USUAL_TARGET, _USUAL_TURN_LIMIT = _F(100), _F(60)
_COSTS = np.array([MEAN_POINTS, *POINTS], np.float32)

# Rows of the scratch array by kind. The last three have one row a seat.
_ODDS, _ON_TOP, _SECOND, _LATER_WANT, _WANT = range(5)
_RIPPLE = _WANT + MAX_PLAYERS
_UNPAIRED = _RIPPLE + MAX_PLAYERS
_BY_KIND_SIZE = (_UNPAIRED + MAX_PLAYERS) * KINDS
# A seat's pair kinds have a column of no pair at each end.
_PAIRS_WIDTH = COLUMNS + 2
_PAIRS_SIZE = MAX_PLAYERS * _PAIRS_WIDTH


@inline
def _at(row: int, card_kind: int) -> Any:
    return np.uint32(row * KINDS + card_kind - NO_CARD)


@inline
def _clip(value: Any) -> Any:
    return min(max(_F(value), -_BOUND), _BOUND)


@inline
def _cost(card: int) -> Any:
    return _COSTS[np.uint8(card - NO_CARD)]


@inline
def _links_beside(cards: Array, pairs: Array, column: int, pair: int) -> Any:
    return linked(cards, pair, pairs[column]) + linked(cards, pair, pairs[column + 2])


@inline
def _pair_want(cards: Array, pairs: Array, column: int, pair: int, cost: Any) -> Any:
    """The want for pairing a column that now costs `cost`; 0 if it cannot become that pair."""
    saved = cost + _F(LINK_BONUS * _links_beside(cards, pairs, column, pair))
    return _F((pair != NO_CARD) & (pairs[column + 1] == NO_CARD)) * (_WANT_BASE + saved) * _PER_WANT


@inline
def _survey_grid(cards: Array, seat: int, pairs: Array, by_kind: Array, out: Array) -> int:
    """Find a seat's pairs, wants and score. Return the number of links between its pairs."""
    grid = seat * s.SEAT_SIZE
    links = paired = 0
    pairs[0] = pairs[COLUMNS + 1] = NO_CARD
    for column in range(COLUMNS):
        top, bottom = kind(cards, cards[grid + column]), kind(cards, cards[grid + column + COLUMNS])
        pairs[column + 1] = top if top == bottom else NO_CARD
        links += linked(cards, pairs[column + 1], pairs[column])
    score = _F(-block_bonus(cards, links))
    for column in range(COLUMNS):
        top, bottom = cards[grid + column], cards[grid + column + COLUMNS]
        unpaired = pairs[column + 1] == NO_CARD
        cost = _cost(top) + _cost(bottom)
        score += _F(unpaired) * cost
        paired += not unpaired
        room = (column > 0 and pairs[column] == NO_CARD) or (
            column < ALL_LINKS and pairs[column + 2] == NO_CARD
        )
        extension = _EXTENSION_WANT * _F(room and cards[s.SAME_RANK_BLOCKS] != 0)
        for card, other in ((top, bottom), (bottom, top)):
            shown = kind(cards, card)
            want = _pair_want(cards, pairs, column, shown, cost) if unpaired else extension
            by_kind[_at(_WANT + seat, shown)] = max(by_kind[_at(_WANT + seat, shown)], want)
            ripples = _F((shown != NO_CARD) & (other == NO_CARD))
            by_kind[_at(_RIPPLE + seat, shown)] = max(by_kind[_at(_RIPPLE + seat, shown)], ripples)
            by_kind[_at(_UNPAIRED + seat, shown)] += _F(unpaired | (cards[s.SAME_RANK_BLOCKS] != 0))
    out[f.SEAT_PAIRS] = _F(paired) * _PER_COLUMN
    out[f.SEAT_SCORE] = score * _PER_SCORE
    return links


@inline
def _describe_card(card: int, shown: int, held: int, by_kind: Array, out: Array, at: int) -> None:
    twins = by_kind[_at(_ON_TOP, shown)] + by_kind[_at(_SECOND, shown)] - _F(shown != held)
    out[at + f.CARD_POINTS] = _F(points(card)) * _PER_POINT
    out[at + f.CARD_ODDS] = min(by_kind[_at(_ODDS, shown)] * _ODDS_SCALE, _BOUND)
    out[at + f.CARD_MY_WANT] = by_kind[_at(_WANT, shown)]
    out[at + f.CARD_MY_RIPPLE] = by_kind[_at(_RIPPLE, shown)]
    out[at + f.CARD_NEXT_WANT] = by_kind[_at(_WANT + 1, shown)]
    out[at + f.CARD_NEXT_RIPPLE] = by_kind[_at(_RIPPLE + 1, shown)]
    out[at + f.CARD_LATER_WANT] = by_kind[_at(_LATER_WANT, shown)]
    out[at + f.CARD_TWINS] = _F(card != NO_CARD) * twins * _PER_TWIN


@inline
def _describe_slots(cards: Array, seat: int, pairs: Array, by_kind: Array, out: Array) -> None:
    held = kind(cards, cards[s.HELD])
    for slot in range(SLOTS):
        card = cards[seat * s.SEAT_SIZE + slot]
        paired = pairs[slot % COLUMNS + 1] != NO_CARD
        shown = kind(cards, card)
        spent = paired & (cards[s.SAME_RANK_BLOCKS] == 0)
        open_kind = NO_CARD if spent else shown
        at = f.SEAT_SLOTS + slot * f.SLOT_WIDTH
        out[at + f.SLOT_DOWN] = card == NO_CARD
        out[at + f.SLOT_PAIRED] = paired
        out[at + f.SLOT_POINTS] = _F(points(card)) * _PER_POINT
        out[at + f.SLOT_ODDS] = min(by_kind[_at(_ODDS, open_kind)] * _ODDS_SCALE, _BOUND)
        out[at + f.SLOT_HELD] = (open_kind != NO_CARD) & (open_kind == held)
        out[at + f.SLOT_TOP] = by_kind[_at(_ON_TOP, open_kind)] > 0
        for wanter, field in ((0, f.SLOT_MY_WANT), (1, f.SLOT_NEXT_WANT)):
            elsewhere = by_kind[_at(_UNPAIRED + wanter, shown)] > _F((wanter == seat) & (not spent))
            out[at + field] = _F(elsewhere) * by_kind[_at(_WANT + wanter, shown)]


@inline
def _describe_seat(cards: Array, seat: int, by_kind: Array, out: Array) -> None:
    block = seat * s.SEAT_SIZE
    held = kind(cards, cards[s.HELD])
    draw_odds = draw_want = top_want = _F(0)
    for rank in range(RANKS):
        odds, want = by_kind[_at(_ODDS, rank)], by_kind[_at(_WANT + seat, rank)]
        draw_odds += odds * _F(want > 0)
        draw_want += odds * want
    rival_total = s.MAX_SHOWN_TOTAL
    for other in range(cards[s.PLAYERS]):
        top = kind(cards, cards[other * s.SEAT_SIZE + s.PILE])
        top_want = max(top_want, by_kind[_at(_WANT + seat, top)])
        if other != seat:
            rival_total = min(rival_total, cards[other * s.SEAT_SIZE + s.TOTAL])
    out[f.SEAT_PRESENT] = 1
    out[f.SEAT_TO_MOVE] = (cards[s.MOVER] == seat) & (cards[s.PHASE] != s.OVER)
    out[f.SEAT_CLOSER] = cards[s.CLOSER] == seat
    out[f.SEAT_FACE_DOWN] = _F(cards[block + s.FACE_DOWN]) * _PER_COLUMN
    out[f.SEAT_ONE_LEFT] = cards[block + s.FACE_DOWN] == 1
    out[f.SEAT_TOTAL] = _clip(_F(cards[block + s.TOTAL]) / _F(cards[s.TARGET]))
    out[f.SEAT_LEAD] = _clip(_F(rival_total - cards[block + s.TOTAL]) * _PER_HUNDRED)
    out[f.SEAT_DRAW_ODDS] = draw_odds * _DRAW_SCALE
    out[f.SEAT_DRAW_WANT] = min(draw_want * _DRAW_SCALE, _BOUND)
    out[f.SEAT_HELD_WANT] = by_kind[_at(_WANT + seat, held)]
    out[f.SEAT_HELD_RIPPLE] = by_kind[_at(_RIPPLE + seat, held)]
    out[f.SEAT_TOP_WANT] = top_want
    top, second = cards[block + s.PILE], cards[block + s.PILE + 1]
    out[f.SEAT_HAS_TOP] = top != NO_CARD
    out[f.SEAT_HAS_SECOND] = second != NO_CARD
    _describe_card(top, kind(cards, top), held, by_kind, out, f.SEAT_TOP)
    _describe_card(second, kind(cards, second), held, by_kind, out, f.SEAT_SECOND)


@inline
def _describe_placements(
    cards: Array, pairs: Array, links: int, by_kind: Array, out: Array
) -> None:
    held = kind(cards, cards[s.HELD])
    holding = _F((held != NO_CARD) & (cards[s.MOVER] == 0))
    for column in range(COLUMNS):
        # Nibble k of `beside` counts the neighbouring cards of kind k - 1.
        beside = 0
        for near in (column - 1, column + 1):
            if 0 <= near < COLUMNS:
                beside += _tally(kind(cards, cards[near])) + _tally(
                    kind(cards, cards[near + COLUMNS])
                )
        pair = pairs[column + 1]
        cost = _cost(cards[column]) + _cost(cards[column + COLUMNS])
        now = _F(pair == NO_CARD) * cost - _F(block_bonus(cards, links))
        other_links = links - _links_beside(cards, pairs, column, pair)
        pairs_beside = (pairs[column] != NO_CARD) + (pairs[column + 2] != NO_CARD)
        for slot in (column, column + COLUMNS):
            mate = cards[s.partner(slot)]
            mate_kind = kind(cards, mate)
            made = held if held == mate_kind else NO_CARD
            links_then = other_links + _links_beside(cards, pairs, column, made)
            then = _F(made == NO_CARD) * (_cost(mate) + _cost(cards[s.HELD]))
            then -= _F(block_bonus(cards, links_then))
            at = f.PLACEMENTS + slot * f.PLACEMENT_WIDTH
            out[at + f.PLACE_GAIN] = holding * (now - then) * _PER_GAIN
            out[at + f.PLACE_PAIR_WANT] = _pair_want(cards, pairs, column, mate_kind, cost)
            out[at + f.PLACE_SECOND] = (pair == NO_CARD) & (by_kind[_at(_SECOND, mate_kind)] > 0)
            out[at + f.PLACE_CARD_BESIDE] = _tallied(beside, kind(cards, cards[slot]))
            out[at + f.PLACE_HELD_BESIDE] = _tallied(beside, held)
            out[at + f.PLACE_PAIRS_BESIDE] = _F(pairs_beside) * _PER_NEIGHBOUR


_NIBBLE_BITS = 4
_NIBBLE = (1 << _NIBBLE_BITS) - 1


@inline
def _tally(card_kind: int) -> int:
    return (card_kind != NO_CARD) << (_NIBBLE_BITS * (card_kind - NO_CARD))


@inline
def _tallied(tally: int, card_kind: int) -> Any:
    return _F(tally >> (_NIBBLE_BITS * (card_kind - NO_CARD)) & _NIBBLE) * _PER_NEIGHBOUR


@inline
def _describe_stock(cards: Array, by_kind: Array, out: Array) -> None:
    pool = pool_points = 0
    for rank in range(RANKS):
        pool += s.stock_pool(cards, rank)
        pool_points += s.stock_pool(cards, rank) * points(rank)
        out[f.UNSEEN + rank] = _F(cards[s.UNSEEN + rank]) * _PER_COPY
        out[f.STOCK_COUNTS + rank] = _F(cards[s.STOCK_COUNTS + rank]) * _PER_COPY
    per_card = _F(1) / _F(max(pool, 1))
    for rank in range(RANKS):
        by_kind[_at(_ODDS, kind(cards, rank))] += _F(s.stock_pool(cards, rank)) * per_card
    out[f.DRAW_POINTS] = _F(pool_points) * per_card * _PER_POINT
    out[f.STOCK_SIZE] = _F(cards[s.STOCK_SIZE]) * _PER_HUNDRED
    out[f.RESHUFFLED] = cards[s.RESHUFFLED]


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


@subroutine
def encode_features(cards: Array, out: Array) -> None:
    players = cards[s.PLAYERS]
    by_kind = scratch(_BY_KIND_SIZE, np.float32)
    pairs = scratch(_PAIRS_SIZE, np.int64)
    copy(out, 0, _ZEROS, 0, f.PLACEMENTS)
    _describe_stock(cards, by_kind, out)
    _describe_rules(cards, out)

    own_links = 0
    fewest_down = SLOTS
    for seat in range(players):
        block = seat * s.SEAT_SIZE
        seat_out = out[f.SEATS + seat * f.SEAT_WIDTH :]
        links = _survey_grid(cards, seat, pairs[seat * _PAIRS_WIDTH :], by_kind, seat_out)
        top, second = cards[block + s.PILE], cards[block + s.PILE + 1]
        by_kind[_at(_ON_TOP, kind(cards, top))] += _F(top != NO_CARD)
        by_kind[_at(_SECOND, kind(cards, second))] += _F(second != NO_CARD)
        if seat == 0:
            own_links = links
        else:
            fewest_down = min(fewest_down, cards[block + s.FACE_DOWN])
        if seat > 1:
            for rank in range(RANKS):
                want = by_kind[_at(_WANT + seat, rank)]
                by_kind[_at(_LATER_WANT, rank)] = max(by_kind[_at(_LATER_WANT, rank)], want)

    held = kind(cards, cards[s.HELD])
    out[f.PHASE + cards[s.PHASE]] = 1
    out[f.HOLDING] = held != NO_CARD
    _describe_card(cards[s.HELD], held, held, by_kind, out, f.HELD)
    out[f.CLOSED] = cards[s.CLOSER] != s.NOBODY
    out[f.FEWEST_DOWN] = _F(fewest_down) * _PER_COLUMN
    out[f.TURNS_USED] = _F(cards[s.TURNS]) / _F(cards[s.TURN_LIMIT] * players)
    _describe_placements(cards, pairs, own_links, by_kind, out)
    for seat in range(players):
        seat_out = out[f.SEATS + seat * f.SEAT_WIDTH :]
        _describe_slots(cards, seat, pairs[seat * _PAIRS_WIDTH :], by_kind, seat_out)
        _describe_seat(cards, seat, by_kind, seat_out)
    for seat in range(players, MAX_PLAYERS):
        copy(out, f.SEATS + seat * f.SEAT_WIDTH, _ZEROS, 0, f.SEAT_WIDTH)
