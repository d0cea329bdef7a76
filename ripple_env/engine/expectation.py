"""The expected score of a grid whose face-down cards come from a known pool."""

import numpy as np

from ..core.cards import COLUMNS, NO_CARD, RANKS
from ..core.types import Array
from .jit import copy, inline, scratch, subroutine
from .scoring import ALL_LINKS, LINK_BONUS, block_bonus, kind, points
from .state import SAME_RANK_BLOCKS, face_down_pool

_POOL_ODDS_SIZE = COLUMNS * RANKS
_PAIR_COUNTS = COLUMNS + 1  # from no pairs to five


@inline
def count_by_kind(table: Array, pool: Array) -> None:
    """Count the cards that could lie face down, by kind, into `pool`."""
    for rank in range(RANKS):
        pool[rank] = 0
    for rank in range(RANKS):
        pool[kind(table, rank)] += face_down_pool(table, rank)


@inline
def _permutations(cards: int, drawn: int) -> float:
    """Return the number of ordered ways to draw `drawn` out of `cards` cards."""
    ways = 1.0
    for taken in range(drawn):
        ways *= cards - taken
    return ways


@subroutine
def _ways_to_draw_pairs(pool: Array, pairs: int) -> float:
    """Return the number of ordered ways to draw this many pairs from a pool by kind."""
    ways = scratch(_PAIR_COUNTS, np.float64)  # by the number of pairs, from the kinds so far
    ways[0] = 1
    for cards in pool:
        for total in range(pairs, 0, -1):
            positions = 1.0  # for this kind's pairs, among the total
            for own in range(1, total + 1):
                positions *= (total - own + 1) / own
                ways[total] += ways[total - own] * positions * _permutations(cards, 2 * own)
    return float(ways[pairs])


@subroutine
def _odds_of_pairs(
    table: Array, grid: Array, pool: Array, size: int, first: int, last: int
) -> float:
    """Return the probability that the columns from `first` to `last` all end as pairs."""
    left = scratch(RANKS, np.int64)
    copy(left, 0, pool, 0, RANKS)
    ways, drawn, hidden_columns = 1.0, 0, 0
    for column in range(first, last + 1):
        top, bottom = kind(table, grid[column]), kind(table, grid[column + COLUMNS])
        if top == bottom == NO_CARD:
            hidden_columns += 1
        elif min(top, bottom) == NO_CARD:
            ways *= left[max(top, bottom)]
            left[max(top, bottom)] -= 1
            drawn += 1
        elif top != bottom:
            return 0.0
    if hidden_columns and ways:
        ways *= _ways_to_draw_pairs(left, hidden_columns)
    return ways / _permutations(size, drawn + 2 * hidden_columns)


@subroutine
def _odds_of_party(
    table: Array, grid: Array, pool: Array, size: int, first: int, last: int
) -> float:
    """Return the probability that the columns from `first` to `last` end in one Block Party."""
    if not table[SAME_RANK_BLOCKS]:
        return _odds_of_pairs(table, grid, pool, size, first, last)
    shown, drawn = NO_CARD, 0
    for column in range(first, last + 1):
        for card in (kind(table, grid[column]), kind(table, grid[column + COLUMNS])):
            if min(card, shown) != NO_CARD and card != shown:
                return 0.0
            shown, drawn = max(shown, card), drawn + (card == NO_CARD)
    ways = 0.0
    for card_kind in range(RANKS):
        ways += _permutations(pool[card_kind], drawn) * ((shown == NO_CARD) | (shown == card_kind))
    return ways / _permutations(size, drawn)


@subroutine
def exact_mean_score(table: Array, grid: Array, pool: Array) -> float:
    """Return a grid's mean score over every deal of its face-down cards from `pool`.

    The pool counts cards by kind, as `count_by_kind` writes it.
    """
    size, pool_points, pair_points = 0, 0, 0
    for card_kind in range(RANKS):
        size += pool[card_kind]
        pool_points += pool[card_kind] * points(card_kind)
        pair_points += pool[card_kind] * (pool[card_kind] - 1) * points(card_kind)
    total = 0.0
    for column in range(COLUMNS):
        top, bottom = kind(table, grid[column]), kind(table, grid[column + COLUMNS])
        if top == bottom == NO_CARD:
            total += 2 * (pool_points / size - pair_points / _permutations(size, 2))
        elif min(top, bottom) == NO_CARD:
            shown = max(top, bottom)
            total += points(shown) + (pool_points - 2 * points(shown) * pool[shown]) / size
        elif top != bottom:
            total += points(top) + points(bottom)
    for column in range(ALL_LINKS):
        total -= LINK_BONUS * _odds_of_party(table, grid, pool, size, column, column + 1)
    beyond_cap = LINK_BONUS * ALL_LINKS - block_bonus(table, ALL_LINKS)
    if beyond_cap:
        total += beyond_cap * _odds_of_party(table, grid, pool, size, 0, ALL_LINKS)
    return total


@subroutine
def rough_mean_score(table: Array, grid: Array, pool: Array) -> float:
    """Return a grid's mean score if each face-down card were drawn with replacement.

    The pool counts cards by rank. `luck-v0` is defined by this approximation, so it must not
    change.
    """
    share = scratch(RANKS, np.float64)  # by kind
    pairs = scratch(_POOL_ODDS_SIZE, np.float64)  # (column, kind): the odds of that pair
    size = max(pool.sum(), 1)
    mean_points = total = 0.0
    for rank in range(RANKS):
        share[kind(table, rank)] += pool[rank] / size
        mean_points += points(rank) * pool[rank] / size
    every_link, previous = 1.0, 0.0
    for column in range(COLUMNS):
        top, bottom = kind(table, grid[column]), kind(table, grid[column + COLUMNS])
        total += points(top) + points(bottom) + mean_points * ((top < 0) + (bottom < 0))
        paired = alike = 0.0
        for rank in range(RANKS):
            odds = share[rank] if top == NO_CARD else 1.0 * (top == rank)
            odds *= share[rank] if bottom == NO_CARD else 1.0 * (bottom == rank)
            pairs[column * RANKS + rank] = odds
            total -= odds * 2 * points(rank)
            paired += odds
            alike += odds * pairs[(column - 1) * RANKS + rank] if column else 0.0
        link = alike if table[SAME_RANK_BLOCKS] else paired * previous
        total -= LINK_BONUS * link
        every_link *= link if column else 1.0
        previous = paired
    return float(total + every_link * (LINK_BONUS * ALL_LINKS - block_bonus(table, ALL_LINKS)))
