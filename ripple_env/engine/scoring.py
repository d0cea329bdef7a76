"""Matching, pairs, Block Parties and the score of a grid."""

from typing import Any

import numpy as np

from ..core.cards import COLUMNS, NO_CARD, POINTS, RANKS, SLOTS
from ..core.types import Array
from .jit import inline, kernel
from .state import FIVE_PAIR_BONUS, MATCH_BY_POINTS, SAME_RANK_BLOCKS

LINK_BONUS = 20  # a run of n pairs has n - 1 links
ALL_LINKS = COLUMNS - 1
LOWEST_SCORE, HIGHEST_SCORE = -ALL_LINKS * LINK_BONUS, SLOTS * max(POINTS)  # of one grid
MAX_MARGIN = HIGHEST_SCORE - LOWEST_SCORE  # in one round

# Cards match when their kinds are equal. Both tables start with the entry for NO_CARD.
KINDS = np.array([[NO_CARD, *range(RANKS)], [NO_CARD, *map(POINTS.index, POINTS)]], np.int8)
_POINTS = np.array([0, *POINTS], np.int8)


@inline
def points(card: int) -> Any:
    """Return a card's points, or 0 for NO_CARD."""
    return _POINTS[np.uint8(card - NO_CARD)]


@inline
def kind(table: Array, card: int) -> Any:
    """Return a card's kind: the lowest rank that matches it. NO_CARD maps to itself."""
    return KINDS[np.uint8(table[MATCH_BY_POINTS]), np.uint8(card - NO_CARD)]


@inline
def matches(table: Array, card: int, other: int) -> Any:
    """Return whether two face-up cards match, under the table's matching rule."""
    return (card != NO_CARD) & (kind(table, card) == kind(table, other))


@inline
def pair_kind(table: Array, grid: Array, column: int) -> Any:
    """Return the kind of the column's pair, or NO_CARD if it shows none."""
    top = kind(table, grid[column])
    return top if top == kind(table, grid[column + COLUMNS]) else NO_CARD


@inline
def linked(table: Array, pair: int, neighbour: int) -> Any:
    """Return whether adjacent columns with these pair kinds belong to one Block Party."""
    alike = (pair == neighbour) | (table[SAME_RANK_BLOCKS] == 0)
    return (pair != NO_CARD) & (neighbour != NO_CARD) & alike


@inline
def block_bonus(table: Array, links: int) -> Any:
    """Return the points that a grid's Block Parties subtract, given their number of links."""
    return table[FIVE_PAIR_BONUS] if links == ALL_LINKS else LINK_BONUS * links


@inline
def score_parts(table: Array, grid: Array) -> tuple[int, int, int, int]:
    """Return a grid's unpaired points, its bonus, and its numbers of pairs and Block Parties.

    A face-down card matches nothing and scores nothing.
    """
    card_points = links = pairs = parties = 0
    previous, in_party = NO_CARD, False
    for column in range(COLUMNS):
        pair = pair_kind(table, grid, column)
        link = linked(table, pair, previous)
        card_points += (pair == NO_CARD) * (points(grid[column]) + points(grid[column + COLUMNS]))
        links += link
        pairs += pair != NO_CARD
        parties += link & (not in_party)
        previous, in_party = pair, link
    return card_points, int(block_bonus(table, links)), pairs, parties


@inline
def score(table: Array, grid: Array) -> int:
    """Return the score of a grid's face-up cards."""
    card_points, bonus, _, _ = score_parts(table, grid)
    return card_points - bonus


@kernel
def score_and_mark_pairs(table: Array, grid: Array, pairs: Array, links: Array) -> int:
    """Score a grid, and mark the columns that are pairs and those linked to the next."""
    for column in range(COLUMNS):
        pairs[column] = pair_kind(table, grid, column) != NO_CARD
    for column in range(ALL_LINKS):
        left, right = pair_kind(table, grid, column), pair_kind(table, grid, column + 1)
        links[column] = linked(table, left, right)
    return score(table, grid)
