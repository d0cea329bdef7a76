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
from ..engine.lanes import LANES, Lanes, constant, load, store, take, where
from ..engine.scoring import KINDS, LINK_BONUS, block_bonus, linked

KEYS = LANES  # RANKS + 1, rounded up
NO_KEY = 0
ALL_SEATS_KEYS = MAX_PLAYERS * KEYS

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


class Survey(NamedTuple):
    """Zeroed scratch arrays, which `survey_stock` and `survey_grid` fill."""

    odds: Array  # (KEYS,): that the next stock card has this key
    wants: Array  # (seats * KEYS,)
    live: Array  # (seats * KEYS,): how many live cards have this key
    ripples: Array  # (seats * KEYS,): how many have it, and a partner that is face down
    scores: Array  # (seats,)


class Grid(NamedTuple):
    """One seat's cards, with a lane for each slot."""

    faces: Lanes  # the rank plus one, or 0 if the card is face down
    keys: Lanes
    pairs: Lanes  # the key of the slot's pair
    costs: Lanes  # the card's points, or their mean if it is face down


@inline
def row(array: Array, index: int = 0) -> Lanes:
    """The lanes of a table, or of one seat's part of a table."""
    return load(array, index * LANES, LANES)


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
def grid_of(cards: Array, seat: int) -> Grid:
    faces = (load(cards, seat * s.SEAT_SIZE, LANES) - NO_CARD) * row(_IS_SLOT)
    keys = take(load(_KEY_LANES, (cards[s.MATCH_BY_POINTS], 0), LANES), faces)
    return Grid(faces, keys, where(keys == of_partner(keys), keys, 0), take(row(_COSTS), faces))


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
def count_links(cards: Array, grid: Grid) -> Any:
    left, _ = of_neighbours(grid.pairs + NO_CARD)
    return over_columns(linked(cards, left, grid.pairs + NO_CARD), _F(0))


@inline
def bonuses(cards: Array) -> Lanes:
    """The Block Party bonus, by the number of links."""
    bonus = row(_NUMBERS) * 0
    for links in range(COLUMNS):
        bonus = where(row(_NUMBERS) == links, block_bonus(cards, links), bonus)
    return bonus


@inline
def pair_wants(cards: Array, grid: Grid) -> Lanes:
    """The want for a card that would pair each slot's."""
    saved = grid.costs + of_partner(grid.costs) + links_beside(cards, grid, grid.keys) * LINK_BONUS
    return where((grid.pairs == NO_KEY) & grid.keys, (_WANT_BASE + saved) * _PER_WANT, 0)


@inline
def survey_stock(cards: Array, odds: Array) -> Any:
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
    store(odds, 0, KEYS, by_key)
    return _F(pool_points) * per_card


@inline
def survey_grid(cards: Array, seat: int, found: Survey) -> None:
    grid, every_key = grid_of(cards, seat), row(_NUMBERS)
    slot_wants = pair_wants(cards, grid)
    if cards[s.SAME_RANK_BLOCKS]:
        left, right = of_neighbours((grid.pairs == NO_KEY) & row(_IS_SLOT))
        slot_wants = where(grid.pairs & (left | right), _EXTENSION_WANT, slot_wants)
    is_live = live_keys(cards, grid) != NO_KEY
    can_ripple = grid.keys & (of_partner(grid.keys) == NO_KEY)

    wants = live = ripples = every_key * 0
    for slot in range(SLOTS):
        own = every_key == grid.keys[slot]
        wants = max(wants, where(own, slot_wants[slot], 0))
        live += where(own, is_live[slot], 0)
        ripples += where(own, can_ripple[slot], 0)
    store(found.wants, seat * KEYS, KEYS, wants)
    store(found.live, seat * KEYS, KEYS, live)
    store(found.ripples, seat * KEYS, KEYS, ripples)

    unpaired_costs = where(grid.pairs, 0, grid.costs + of_partner(grid.costs))
    bonus = block_bonus(cards, int(count_links(cards, grid)))
    found.scores[seat] = over_columns(unpaired_costs, _F(-bonus))
