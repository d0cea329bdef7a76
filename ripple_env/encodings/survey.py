"""How the cards of a "cards" encoding relate: pairs, wants and odds, looked up by a card's key.

A *key* is a card's kind plus one. Key 0 stands for no card, and every look-up gives 0 for it, which
keeps the code free of branches that random hands would make costly. Values are worked out in
`Lanes`, with a lane for each slot of a grid, or for each key.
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


# A survey is a flat array of rows of lanes, so that nothing is worked out twice.
# The table's rows go by key. ODDS is the chance that the next stock card has the key.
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
    """The lanes of a constant, or one row of a survey."""
    return load(array, index * LANES, LANES)


@inline
def put(survey: Array, index: int, lanes: Lanes) -> None:
    store(survey, index * LANES, LANES, lanes)


@inline
def entry(survey: Array, index: int, lane: Any) -> Any:
    return survey[np.uintp(index * LANES + lane)]


@inline
def first_row(seat: int) -> int:
    """Where a seat's rows begin."""
    return _TABLE_ROWS + seat * _SEAT_ROWS


@inline
def sum_of(survey: Array, seat: int, which: int) -> Any:
    return entry(survey, first_row(seat) + _SUMS, which)


@inline
def of_partner(by_slot: Lanes) -> Lanes:
    return take(by_slot, row(_PARTNER))


@inline
def of_neighbours(by_slot: Lanes) -> tuple[Lanes, Lanes]:
    """The values to each slot's left and right. Beyond the grid's edge, they are for no card."""
    return take(by_slot, row(_LEFT)), take(by_slot, row(_RIGHT))


@inline
def key_of(cards: Array, card: int) -> Any:
    return _KEYS[np.uint8(cards[s.MATCH_BY_POINTS]), np.uintp(card - NO_CARD)]


@inline
def is_key(key: Any) -> Lanes:
    """By key: 1 for this one, unless it is NO_KEY."""
    return (row(_NUMBERS) == key) & row(_NUMBERS)


@inline
def cost_of(card: int) -> Any:
    return _COSTS[np.uintp(card - NO_CARD)]


@inline
def grid_of(survey: Array, seat: int) -> Grid:
    at = first_row(seat)
    keys, costs = row(survey, at + _SLOT_KEYS), row(survey, at + _SLOT_COSTS)
    return Grid(row(survey, at + _FACES), keys, row(survey, at + _PAIRS), costs)


@inline
def live_keys(cards: Array, grid: Grid) -> Lanes:
    return where((grid.pairs == NO_KEY) | cards[s.SAME_RANK_BLOCKS], grid.keys, NO_KEY)


@inline
def links_beside(cards: Array, grid: Grid, pairs: Any) -> Lanes:
    """The links that pairs of these keys would have, each in its own slot's column."""
    left, right = of_neighbours(grid.pairs + NO_CARD)
    return linked(cards, left, pairs + NO_CARD) + linked(cards, right, pairs + NO_CARD)


@inline
def over_columns(by_slot: Lanes, total: Any) -> Any:
    """Add a value that both slots of a column share to `total`, once for each column."""
    for column in range(COLUMNS):
        total += by_slot[column]
    return total


@inline
def bonuses(cards: Array) -> Lanes:
    """The Block Party bonus, by the number of links."""
    bonus = row(_NUMBERS) * 0
    for links in range(COLUMNS):
        bonus = where(row(_NUMBERS) == links, block_bonus(cards, links), bonus)
    return bonus


@inline
def survey_stock(cards: Array, survey: Array) -> Any:
    """Find the odds of the next stock card, and return its mean points."""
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
    put(survey, ODDS, by_key)
    return _F(pool_points) * per_card


@inline
def survey_grid(cards: Array, seat: int, survey: Array) -> None:
    faces = (load(cards, seat * s.SEAT_SIZE, LANES) - NO_CARD) * row(_IS_SLOT)
    keys, at = take(load(_KEY_LANES, (cards[s.MATCH_BY_POINTS], 0), LANES), faces), first_row(seat)
    put(survey, at + _FACES, faces)
    put(survey, at + _SLOT_KEYS, keys)
    put(survey, at + _PAIRS, where(keys == of_partner(keys), keys, 0))
    put(survey, at + _SLOT_COSTS, take(row(_COSTS), faces))


@inline
def survey_slots(cards: Array, seat: int, survey: Array) -> None:
    grid, at = grid_of(survey, seat), first_row(seat)
    saved = grid.costs + of_partner(grid.costs) + links_beside(cards, grid, grid.keys) * LINK_BONUS
    wants = where((grid.pairs == NO_KEY) & grid.keys, (_WANT_BASE + saved) * _PER_WANT, 0)
    put(survey, at + PAIR_WANTS, wants)
    if cards[s.SAME_RANK_BLOCKS]:
        left, right = of_neighbours((grid.pairs == NO_KEY) & row(_IS_SLOT))
        wants = where(grid.pairs & (left | right), _EXTENSION_WANT, wants)
    put(survey, at + _SLOT_WANTS, wants)
    put(survey, at + _IS_LIVE, live_keys(cards, grid) != NO_KEY)
    put(survey, at + _CAN_RIPPLE, grid.keys & (of_partner(grid.keys) == NO_KEY))
    left, _ = of_neighbours(grid.pairs + NO_CARD)
    links = over_columns(linked(cards, left, grid.pairs + NO_CARD), _F(0))
    survey[(at + _SUMS) * LANES + LINKS] = links


@inline
def survey_keys(cards: Array, seat: int, survey: Array) -> None:
    grid, at = grid_of(survey, seat), first_row(seat)
    wants = live = ripples = row(_NUMBERS) * 0
    for slot in range(SLOTS):
        own = row(_NUMBERS) == entry(survey, at + _SLOT_KEYS, slot)
        wants = max(wants, where(own, entry(survey, at + _SLOT_WANTS, slot), 0))
        live = multiply_add(own, entry(survey, at + _IS_LIVE, slot), live)
        ripples = multiply_add(own, entry(survey, at + _CAN_RIPPLE, slot), ripples)
    put(survey, at + WANTS, wants)
    put(survey, at + WANTED_ODDS, where(wants, row(survey, ODDS), 0))
    put(survey, at + WEIGHTED_WANTS, row(survey, ODDS) * wants)
    put(survey, at + LIVE, live)
    put(survey, at + RIPPLES, ripples)
    unpaired_costs = where(grid.pairs, 0, grid.costs + of_partner(grid.costs))
    bonus = block_bonus(cards, int(sum_of(survey, seat, LINKS)))
    survey[(at + _SUMS) * LANES + SCORE] = over_columns(unpaired_costs, _F(-bonus))
