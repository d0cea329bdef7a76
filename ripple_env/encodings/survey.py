"""The relations between cards that the "features" encoding needs: pairs, wants and odds.

A *survey* is a scratch array in which these are stored, so that each is computed once.
`engine/feature_layout.py` defines *want* and *live*.

A card's *key* is its kind plus one. Key 0 stands for no card, and every look-up gives 0 for it,
which keeps the code free of unpredictable branches. Values are computed in `Lanes`, with one lane
for each slot of a grid, or for each key.
"""

from typing import Any, NamedTuple

import numpy as np

from ..core.cards import COLUMNS, MAX_PLAYERS, MEAN_POINTS, NO_CARD, POINTS, RANKS, SLOTS
from ..core.types import Array
from ..engine import state as s
from ..engine.jit import inline
from ..engine.lanes import LANES, Lanes, constant, load, multiply_add, store, take, where
from ..engine.scoring import KINDS, LINK_BONUS, block_bonus, linked

KEYS = LANES  # RANKS + 1, rounded up
NO_KEY = 0

_F = np.float32
_WANT_BASE, _PER_WANT = _F(20), _F(1 / 40)
_EXTENSION_WANT = _F(1 / 4)

_KEYS = (KINDS - NO_CARD).astype(np.uint8)
_KEY_LANES = constant(_KEYS)
_COSTS = constant([MEAN_POINTS, *POINTS])
_NUMBERS = constant(range(LANES))
_IS_SLOT = constant([1] * SLOTS)

_SLOTS, _OFF_GRID = np.arange(SLOTS), LANES - 1  # that lane never holds a card
_PARTNER = constant((_SLOTS + COLUMNS) % SLOTS, _OFF_GRID)
_LEFT = constant(np.where(_SLOTS % COLUMNS > 0, _SLOTS - 1, _OFF_GRID), _OFF_GRID)
_RIGHT = constant(np.where(_SLOTS % COLUMNS < COLUMNS - 1, _SLOTS + 1, _OFF_GRID), _OFF_GRID)


# A survey is a flat array of rows of lanes. The first rows describe the table, with a lane for each
# key. ODDS is the chance that the next stock card has that key.
_TABLE_ROWS = 7
ODDS, SCALED_ODDS, HELD, ON_TOP, SECOND, TWINS, LATER_WANT = range(_TABLE_ROWS)
_SEAT_ROWS = 14
(
    _FACES,  # by slot: the four rows of the seat's `Grid`
    _SLOT_KEYS,
    _PAIRS,
    _SLOT_COSTS,
    PAIR_WANTS,  # the want for a card that would pair the slot's
    _SLOT_WANTS,  # the same, or for one that would extend its Block Party
    _IS_LIVE,
    _CAN_RIPPLE,  # its partner is face down
    WANTS,  # by key, from here on
    LIVE,  # how many live cards have the key
    RIPPLES,  # how many that can ripple do
    WANTED_ODDS,
    WEIGHTED_WANTS,
    _SUMS,  # not by key: LINKS and SCORE
) = range(_SEAT_ROWS)
LINKS, SCORE = range(2)
SURVEY_SIZE = (_TABLE_ROWS + MAX_PLAYERS * _SEAT_ROWS) * LANES


class Grid(NamedTuple):
    """One seat's cards, with a lane for each slot."""

    faces: Lanes  # the rank plus one, or 0 if the card is face down
    keys: Lanes
    pairs: Lanes  # the key of the slot's pair
    costs: Lanes  # the card's points, or their mean if it is face down


@inline
def row(array: Array, index: int = 0) -> Lanes:
    """Load one row of 16 values, from the scratch array or from a constant, as a SIMD vector."""
    return load(array, index * LANES, LANES)


@inline
def put_row(survey: Array, index: int, lanes: Lanes) -> None:
    """Store a SIMD vector of 16 values as one row of the scratch array `survey`."""
    store(survey, index * LANES, LANES, lanes)


@inline
def entry(survey: Array, index: int, lane: Any) -> Any:
    """Return a single value from one row of the scratch array `survey`."""
    return survey[np.uintp(index * LANES + lane)]


@inline
def first_row(seat: int) -> int:
    """Return the index of a seat's first row in the scratch array."""
    return _TABLE_ROWS + seat * _SEAT_ROWS


@inline
def sum_of(survey: Array, seat: int, which: int) -> Any:
    """Return one of a seat's totals: `which` is LINKS or SCORE."""
    return entry(survey, first_row(seat) + _SUMS, which)


@inline
def of_partner(by_slot: Lanes) -> Lanes:
    """Return, for each slot, the value of the other slot in its column."""
    return take(by_slot, row(_PARTNER))


@inline
def of_neighbours(by_slot: Lanes) -> tuple[Lanes, Lanes]:
    """Return the values to each slot's left and right. Beyond the edge there is no card."""
    return take(by_slot, row(_LEFT)), take(by_slot, row(_RIGHT))


@inline
def key_of(cards: Array, card: int) -> Any:
    """Return a card's key under the matching rule of the observation `cards`."""
    return _KEYS[np.uint8(cards[s.MATCH_BY_POINTS]), np.uintp(card - NO_CARD)]


@inline
def is_key(key: Any) -> Lanes:
    """Return one-hot lanes for a key, or all zeros for NO_KEY."""
    return (row(_NUMBERS) == key) & row(_NUMBERS)


@inline
def expected_points(card: int) -> Any:
    """Return a card's points, or the mean points of a card if it is face down."""
    return _COSTS[np.uintp(card - NO_CARD)]


@inline
def grid_of(survey: Array, seat: int) -> Grid:
    """Load a seat's `Grid` from the scratch array `survey`."""
    base = first_row(seat)
    keys, costs = row(survey, base + _SLOT_KEYS), row(survey, base + _SLOT_COSTS)
    return Grid(row(survey, base + _FACES), keys, row(survey, base + _PAIRS), costs)


@inline
def live_keys(cards: Array, grid: Grid) -> Lanes:
    """Return the key of each slot's card if the card is live, and otherwise NO_KEY."""
    return where((grid.pairs == NO_KEY) | cards[s.SAME_RANK_BLOCKS], grid.keys, NO_KEY)


@inline
def links_beside(cards: Array, grid: Grid, pairs: Any) -> Lanes:
    """Count, for each slot, the Block Party links that a pair of this key would have there."""
    left, right = of_neighbours(grid.pairs + NO_CARD)
    return linked(cards, left, pairs + NO_CARD) + linked(cards, right, pairs + NO_CARD)


@inline
def sum_over_columns(by_slot: Lanes, total: Any) -> Any:
    """Add a value that both slots of a column share to `total`, once for each column."""
    for column in range(COLUMNS):
        total += by_slot[column]
    return total


@inline
def bonuses(cards: Array) -> Lanes:
    """Return the Block Party bonus, with one lane for each number of links."""
    bonus = row(_NUMBERS) * 0
    for links in range(COLUMNS):
        bonus = where(row(_NUMBERS) == links, block_bonus(cards, links), bonus)
    return bonus


@inline
def survey_stock(cards: Array, survey: Array) -> Any:
    """Store the odds of the next stock card by key, and return its mean points."""
    pool = pool_points = 0
    for rank in range(RANKS):
        pool += s.stock_pool(cards, rank)
        pool_points += s.stock_pool(cards, rank) * POINTS[rank]
    per_card = _F(1) / _F(max(pool, 1))
    by_rank = load(cards, s.stock_pool_start(cards), RANKS) * per_card
    by_key = take(by_rank, where(row(_NUMBERS), row(_NUMBERS) + NO_CARD, _OFF_GRID))
    if cards[s.MATCH_BY_POINTS]:
        by_key = by_key * 0
        for rank in range(RANKS):
            by_key += where(row(_NUMBERS) == key_of(cards, rank), by_rank[rank], 0)
    put_row(survey, ODDS, by_key)
    return _F(pool_points) * per_card


@inline
def survey_grid(cards: Array, seat: int, survey: Array) -> None:
    """Store a seat's `Grid`. This is the first of three stages for each seat."""
    faces = (load(cards, seat * s.SEAT_SIZE, LANES) - NO_CARD) * row(_IS_SLOT)
    keys = take(load(_KEY_LANES, (cards[s.MATCH_BY_POINTS], 0), LANES), faces)
    base = first_row(seat)
    put_row(survey, base + _FACES, faces)
    put_row(survey, base + _SLOT_KEYS, keys)
    put_row(survey, base + _PAIRS, where(keys == of_partner(keys), keys, 0))
    put_row(survey, base + _SLOT_COSTS, take(row(_COSTS), faces))


@inline
def survey_slots(cards: Array, seat: int, survey: Array) -> None:
    """Store, for each of a seat's slots, its want and whether it is live or can ripple."""
    grid, base = grid_of(survey, seat), first_row(seat)
    saved = grid.costs + of_partner(grid.costs) + links_beside(cards, grid, grid.keys) * LINK_BONUS
    wants = where((grid.pairs == NO_KEY) & grid.keys, (_WANT_BASE + saved) * _PER_WANT, 0)
    put_row(survey, base + PAIR_WANTS, wants)
    if cards[s.SAME_RANK_BLOCKS]:
        left, right = of_neighbours((grid.pairs == NO_KEY) & row(_IS_SLOT))
        wants = where(grid.pairs & (left | right), _EXTENSION_WANT, wants)
    put_row(survey, base + _SLOT_WANTS, wants)
    put_row(survey, base + _IS_LIVE, live_keys(cards, grid) != NO_KEY)
    put_row(survey, base + _CAN_RIPPLE, grid.keys & (of_partner(grid.keys) == NO_KEY))
    left, _ = of_neighbours(grid.pairs + NO_CARD)
    links = sum_over_columns(linked(cards, left, grid.pairs + NO_CARD), _F(0))
    survey[(base + _SUMS) * LANES + LINKS] = links


@inline
def survey_keys(cards: Array, seat: int, survey: Array) -> None:
    """Store a seat's wants, live cards and ripple moves by key, and its grid's score."""
    grid, base = grid_of(survey, seat), first_row(seat)
    wants = live = ripples = row(_NUMBERS) * 0
    for slot in range(SLOTS):
        own = row(_NUMBERS) == entry(survey, base + _SLOT_KEYS, slot)
        wants = max(wants, where(own, entry(survey, base + _SLOT_WANTS, slot), 0))
        live = multiply_add(own, entry(survey, base + _IS_LIVE, slot), live)
        ripples = multiply_add(own, entry(survey, base + _CAN_RIPPLE, slot), ripples)
    put_row(survey, base + WANTS, wants)
    put_row(survey, base + WANTED_ODDS, where(wants, row(survey, ODDS), 0))
    put_row(survey, base + WEIGHTED_WANTS, row(survey, ODDS) * wants)
    put_row(survey, base + LIVE, live)
    put_row(survey, base + RIPPLES, ripples)
    unpaired_costs = where(grid.pairs, 0, grid.costs + of_partner(grid.costs))
    bonus = block_bonus(cards, int(sum_of(survey, seat, LINKS)))
    survey[(base + _SUMS) * LANES + SCORE] = sum_over_columns(unpaired_costs, _F(-bonus))
