"""The "features" encoding: precomputed relations between the cards, scaled for a network.

`engine/feature_layout.py` defines each feature, and `survey.py` computes the relations. Read
`_encode` first: each `_describe_*` function that it calls writes one group of the layout.
"""

from typing import Any

import numpy as np

from ..core.cards import COLUMNS, MAX_PLAYERS, MIN_PLAYERS, NO_CARD, POINTS, RANKS, SLOTS
from ..core.types import Array
from ..engine import feature_layout as f
from ..engine import state as s
from ..engine.jit import CACHE_LINE, copy, inline, kernel, prefetch, scratch, tail
from ..engine.lanes import LANES, Lanes, constant, load, store, store_groups, take, where
from ..engine.scoring import ALL_LINKS, LINK_BONUS
from ..engine.sight import observe
from ..engine.state import TABLE_SIZE
from . import survey as v
from .encoding import Encoding
from .survey import (
    NO_KEY,
    SURVEY_SIZE,
    Grid,
    bonuses,
    entry,
    expected_points,
    first_row,
    grid_of,
    is_key,
    key_of,
    links_beside,
    live_keys,
    of_neighbours,
    of_partner,
    put_row,
    row,
    sum_of,
    sum_over_columns,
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
_SCALED_POINTS = constant([0, *POINTS]) * _PER_POINT
_ZEROS = np.zeros(f.SIZE, np.float32)
_FETCH_BYTES = 7 * CACHE_LINE  # at two players, one row's prefetches cover the next row
_FETCH_SIZE = _FETCH_BYTES // _ZEROS.itemsize


@inline
def _at_most(value: Any, limit: Any) -> Any:
    """Return the smaller value. This is one instruction, whereas `min` also handles NaN."""
    return value if value < limit else limit


@inline
def _clip(value: Any) -> Any:
    """Clip a value to the encoding's bounds."""
    return _at_most(-_at_most(-_F(value), _BOUND), _BOUND)


@inline
def _describe_keys(cards: Array, survey: Array) -> None:
    """Fill in the survey's rows that say, for each key, where such a card lies in play."""
    held = is_key(key_of(cards, cards[s.HELD]))
    tops = seconds = later_want = held * 0
    for seat in range(cards[s.PLAYERS]):
        pile = tail(cards, seat * s.SEAT_SIZE + s.PILE)
        tops += is_key(key_of(cards, pile[0]))
        seconds += is_key(key_of(cards, pile[1]))
        if seat > 1:
            later_want = max(later_want, row(survey, first_row(seat) + v.WANTS))
    put_row(survey, v.SCALED_ODDS, min(row(survey, v.ODDS) * _ODDS_SCALE, _BOUND))
    put_row(survey, v.HELD, held)
    put_row(survey, v.ON_TOP, tops > 0)
    put_row(survey, v.SECOND, seconds > 0)
    put_row(survey, v.TWINS, max(held + tops + seconds - 1, 0) * _PER_TWIN)
    put_row(survey, v.LATER_WANT, later_want)


@inline
def _describe_card(cards: Array, card: int, survey: Array, out: Array) -> None:
    """Write the *card* group of features for one card."""
    key = key_of(cards, card)
    out[f.CARD_POINTS] = _SCALED_POINTS[np.uintp(card - NO_CARD)]
    out[f.CARD_ODDS] = entry(survey, v.SCALED_ODDS, key)
    out[f.CARD_MY_WANT] = entry(survey, first_row(0) + v.WANTS, key)
    out[f.CARD_MY_RIPPLE] = _at_most(entry(survey, first_row(0) + v.RIPPLES, key), _F(1))
    out[f.CARD_NEXT_WANT] = entry(survey, first_row(1) + v.WANTS, key)
    out[f.CARD_NEXT_RIPPLE] = _at_most(entry(survey, first_row(1) + v.RIPPLES, key), _F(1))
    out[f.CARD_LATER_WANT] = entry(survey, v.LATER_WANT, key)
    out[f.CARD_TWINS] = entry(survey, v.TWINS, key)


@inline
def _describe_slots(cards: Array, seat: int, survey: Array, out: Array) -> None:
    """Write the ten *slot* groups of a seat, and its number of pairs."""
    grid = grid_of(survey, seat)
    live, paired = live_keys(cards, grid), grid.pairs != NO_KEY
    # A seat's want for its own card counts only if another live card is behind it.
    own_keys = where(take(row(survey, first_row(seat) + v.LIVE), live) == 1, NO_KEY, grid.keys)
    fields = (  # in the order of SLOT_FIELDS
        grid.keys == NO_KEY,
        paired,
        take(row(_SCALED_POINTS), grid.faces),
        take(row(survey, v.SCALED_ODDS), live),
        take(row(survey, v.HELD), live),
        take(row(survey, v.ON_TOP), live),
        take(row(survey, first_row(0) + v.WANTS), own_keys if seat == 0 else grid.keys),
        take(row(survey, first_row(1) + v.WANTS), own_keys if seat == 1 else grid.keys),
    )
    store_groups(out, f.SEAT_SLOTS, SLOTS, fields)
    out[f.SEAT_PAIRS] = sum_over_columns(paired, _F(0)) * _PER_COLUMN


@inline
def _describe_seat(cards: Array, seat: int, survey: Array, out: Array) -> None:
    """Write a seat's summary features, and the top two cards of its pile."""
    block, wants = tail(cards, seat * s.SEAT_SIZE), first_row(seat) + v.WANTS
    held = key_of(cards, cards[s.HELD])
    draw_odds = draw_want = top_want = _F(0)
    for key in range(1, RANKS + 1):
        draw_odds += entry(survey, first_row(seat) + v.WANTED_ODDS, key)
        draw_want += entry(survey, first_row(seat) + v.WEIGHTED_WANTS, key)
    rival_total = s.MAX_SHOWN_TOTAL
    for other in range(cards[s.PLAYERS]):
        want = entry(survey, wants, key_of(cards, cards[other * s.SEAT_SIZE + s.PILE]))
        top_want = want if want > top_want else top_want
        if other != seat:
            rival_total = min(rival_total, cards[other * s.SEAT_SIZE + s.TOTAL])
    out[f.SEAT_PRESENT] = 1
    out[f.SEAT_TO_MOVE] = (cards[s.MOVER] == seat) & (cards[s.PHASE] != s.OVER)
    out[f.SEAT_CLOSER] = cards[s.CLOSER] == seat
    out[f.SEAT_FACE_DOWN] = _F(block[s.FACE_DOWN]) * _PER_COLUMN
    out[f.SEAT_ONE_LEFT] = block[s.FACE_DOWN] == 1
    out[f.SEAT_SCORE] = sum_of(survey, seat, v.SCORE) * _PER_SCORE
    out[f.SEAT_TOTAL] = _clip(_F(block[s.TOTAL]) / _F(cards[s.TARGET]))
    out[f.SEAT_LEAD] = _clip(_F(rival_total - block[s.TOTAL]) * _PER_HUNDRED)
    out[f.SEAT_DRAW_ODDS] = draw_odds * _DRAW_SCALE
    out[f.SEAT_DRAW_WANT] = _at_most(draw_want * _DRAW_SCALE, _BOUND)
    out[f.SEAT_HELD_WANT] = entry(survey, wants, held)
    out[f.SEAT_HELD_RIPPLE] = _at_most(entry(survey, first_row(seat) + v.RIPPLES, held), _F(1))
    out[f.SEAT_TOP_WANT] = top_want
    out[f.SEAT_HAS_TOP] = block[s.PILE] != NO_CARD
    out[f.SEAT_HAS_SECOND] = block[s.PILE + 1] != NO_CARD
    _describe_card(cards, block[s.PILE], survey, tail(out, f.SEAT_TOP))
    _describe_card(cards, block[s.PILE + 1], survey, tail(out, f.SEAT_SECOND))


@inline
def _placement_gains(cards: Array, grid: Grid, links: Any, held: Any) -> Lanes:
    """Return the points that the held card, whose key is `held`, would save in each slot."""
    bonus, mate_costs = bonuses(cards), of_partner(grid.costs)
    now = where(grid.pairs, 0, grid.costs + mate_costs) - bonus[int(links)]
    other_links = links - links_beside(cards, grid, grid.pairs)
    if_paired = take(bonus, other_links + links_beside(cards, grid, held)) * -1
    if_not = mate_costs + expected_points(cards[s.HELD]) - take(bonus, other_links)
    return now - where(of_partner(grid.keys) == held, if_paired, if_not)


@inline
def _matches_beside(grid: Grid, keys: Any) -> Lanes:
    """Count, for each slot, the cards in the neighbouring columns that have these keys."""
    left, right = of_neighbours(grid.keys)
    lower_left, lower_right = of_neighbours(of_partner(grid.keys))
    matches = (left == keys) + (right == keys) + (lower_left == keys) + (lower_right == keys)
    return where(keys, matches, 0)


@inline
def _describe_placements(cards: Array, survey: Array, out: Array) -> None:
    """Write the ten *placement* groups: what the held card would do in each own slot."""
    grid, held = grid_of(survey, 0), _F(key_of(cards, cards[s.HELD]))
    holding = (held != NO_KEY) & (cards[s.MOVER] == 0)
    pair_left, pair_right = of_neighbours(grid.pairs != NO_KEY)
    fields = (  # in the order of PLACEMENT_FIELDS
        holding * _placement_gains(cards, grid, sum_of(survey, 0, v.LINKS), held) * _PER_GAIN,
        of_partner(row(survey, first_row(0) + v.PAIR_WANTS)),
        take(row(survey, v.SECOND), where(grid.pairs, NO_KEY, of_partner(grid.keys))),
        _matches_beside(grid, grid.keys) * _PER_NEIGHBOUR,
        _matches_beside(grid, held) * _PER_NEIGHBOUR,
        (pair_left + pair_right) * _PER_NEIGHBOUR,
    )
    store_groups(out, f.PLACEMENTS, SLOTS, fields)


@inline
def _describe_table(cards: Array, out: Array) -> None:
    """Write the features of the turn and the stock."""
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
    store(out, f.UNSEEN, RANKS, load(cards, s.UNSEEN, LANES) * _PER_COPY)
    store(out, f.STOCK_COUNTS, RANKS, load(cards, s.STOCK_COUNTS, LANES) * _PER_COPY)


@inline
def _describe_rules(cards: Array, out: Array) -> None:
    """Write the features that tell the rule options."""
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
def _prefetch_next_row(out: Array, ahead: int) -> int:
    """Prefetch part of the batch's next row, and return the offset of the part after it."""
    prefetch(out, ahead, _FETCH_BYTES)
    return ahead + _FETCH_SIZE


@inline
def _encode(cards: Array, survey: Array, out: Array) -> None:
    """Convert one "cards" observation to "features". `survey` is scratch space."""
    players, ahead = cards[s.PLAYERS], f.SIZE
    copy(out, 0, _ZEROS, 0, f.PLACEMENTS)
    out[f.DRAW_POINTS] = v.survey_stock(cards, survey) * _PER_POINT
    # The seats take each stage in turn, so that the processor can overlap their work.
    for seat in range(players):
        v.survey_grid(cards, seat, survey)
    ahead = _prefetch_next_row(out, ahead)
    _describe_table(cards, out)
    for seat in range(players):
        v.survey_slots(cards, seat, survey)
    ahead = _prefetch_next_row(out, ahead)
    _describe_rules(cards, out)
    for seat in range(players):
        ahead = _prefetch_next_row(out, ahead)
        v.survey_keys(cards, seat, survey)
    _describe_keys(cards, survey)
    ahead = _prefetch_next_row(out, ahead)
    _describe_placements(cards, survey, out)
    _describe_card(cards, cards[s.HELD], survey, tail(out, f.HELD))
    for seat in range(players):
        ahead = _prefetch_next_row(out, ahead)
        seat_out = tail(out, f.SEATS + seat * f.SEAT_WIDTH)
        _describe_slots(cards, seat, survey, seat_out)
        _describe_seat(cards, seat, survey, seat_out)
    for seat in range(players, MAX_PLAYERS):
        copy(out, f.SEATS + seat * f.SEAT_WIDTH, _ZEROS, 0, f.SEAT_WIDTH)


@kernel
def _observe_one(states: Array, seat: int, out: Array, face_up: Array, legal: Array) -> None:
    cards = scratch(TABLE_SIZE, np.int16)
    observe(states[0], seat, cards, face_up, legal)
    _encode(cards, scratch(SURVEY_SIZE, np.float32), out)


@kernel
def _observe_many(
    states: Array, rows: Array, seats: Array, out: Array, face_up: Array, legal: Array
) -> None:
    cards, survey = scratch(TABLE_SIZE, np.int16), scratch(SURVEY_SIZE, np.float32)
    for index in range(len(rows)):
        s.prefetch_later_game(states, rows, index, s.OBSERVED_BYTES)
        observe(states[rows[index]], seats[index], cards, face_up[index], legal[index])
        _encode(cards, survey, out[index])


@kernel
def _convert(cards: Array, out: Array) -> None:
    survey = scratch(SURVEY_SIZE, np.float32)
    for index in range(len(cards)):
        _encode(cards[index], survey, out[index])


FEATURES = Encoding(f.SIZE, np.float32, -f.BOUND, f.BOUND, _observe_one, _observe_many, _convert)
