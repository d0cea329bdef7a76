"""How the cards of a "cards" encoding relate: pairs, wants and odds, looked up by a card's key.

A *key* is a card's kind plus one. Key 0 stands for no card, and every look-up gives 0 for it, which
keeps the loops free of branches that random hands would make costly. A *tally* counts cards by key
in the nibbles of one integer, so it stays in a register.
"""

from typing import Any, NamedTuple

import numpy as np

from ..core.cards import COLUMNS, MAX_PLAYERS, MEAN_POINTS, NO_CARD, POINTS, RANKS, SLOTS
from ..core.types import Array
from ..engine import state as s
from ..engine.jit import inline
from ..engine.scoring import ALL_LINKS, KINDS, LINK_BONUS, block_bonus, linked

KEYS = 16  # RANKS + 1, rounded up
NO_KEY = 0
ALL_SEATS_KEYS, ALL_SEATS_SLOTS = MAX_PLAYERS * KEYS, MAX_PLAYERS * SLOTS

_F = np.float32
_WANT_BASE, _PER_WANT = _F(20), _F(1 / 40)
_EXTENSION_WANT = _F(1 / 4)
_NIBBLE_BITS = 4  # no tally passes ten
_NIBBLE = (1 << _NIBBLE_BITS) - 1

_KEYS = (KINDS - NO_CARD).astype(np.uint8)
_COSTS = np.array([MEAN_POINTS, *POINTS], np.float32)
_LINK_SAVINGS = np.arange(ALL_LINKS, dtype=np.float32) * LINK_BONUS
_ONE = np.array([0, *(1 << _NIBBLE_BITS * key for key in range(1, RANKS + 1))])


def _linking(same_rank_blocks: bool, pair: int) -> int:
    table = {s.SAME_RANK_BLOCKS: same_rank_blocks}
    links = linked.py_func(table, pair, np.arange(NO_CARD, RANKS))  # type: ignore[attr-defined]
    return int(_ONE @ links)


# (block_party="same", a column's pair key): a tally of the pairs that would link with it.
_LINKING = np.array(
    [[_linking(same, pair) for pair in range(NO_CARD, RANKS)] for same in (False, True)]
)


class Survey(NamedTuple):
    """Zeroed scratch arrays, which `survey_stock` and `survey_grid` fill."""

    odds: Array  # (KEYS,): that the next stock card has this key
    wants: Array  # (seats * KEYS,)
    keys: Array  # (seats * SLOTS,)
    pairs: Array  # (seats * SLOTS,): the key of the slot's pair
    pair_wants: Array  # (seats * SLOTS,): the want for a card that pairs this slot's
    live: Array  # (seats,): a tally of the live cards
    ripples: Array  # (seats,): a tally of the cards whose partners are face down
    links: Array  # (seats,)
    scores: Array  # (seats,)


@inline
def larger(a: Any, b: Any) -> Any:
    """One instruction, where `max` spends several on NaN."""
    return a if a > b else b


@inline
def smaller(a: Any, b: Any) -> Any:
    return a if a < b else b


@inline
def key_of(cards: Array, card: int) -> Any:
    return _KEYS[np.uint8(cards[s.MATCH_BY_POINTS]), np.uintp(card - NO_CARD)]


@inline
def cost_of(card: int) -> Any:
    """A card's points, or their mean for a face-down one."""
    return _COSTS[np.uintp(card - NO_CARD)]


@inline
def tally(key: int) -> Any:
    return _ONE[key]


@inline
def count(counts: int, key: int) -> Any:
    return counts >> _NIBBLE_BITS * key & _NIBBLE


@inline
def links_beside(cards: Array, pairs: Array, column: int) -> Any:
    """A tally of the links that each pair would have in this column."""
    left = pairs[column - 1] if column > 0 else NO_KEY
    right = pairs[column + 1] if column < ALL_LINKS else NO_KEY
    linking = _LINKING[np.uint8(cards[s.SAME_RANK_BLOCKS])]
    return linking[left] + linking[right]


@inline
def survey_stock(cards: Array, odds: Array) -> Any:
    """Find the odds of the next stock card, and return its mean points."""
    pool = pool_points = 0
    for rank in range(RANKS):
        pool += s.stock_pool(cards, rank)
        pool_points += s.stock_pool(cards, rank) * POINTS[rank]
    per_card = _F(1) / _F(max(pool, 1))
    for rank in range(RANKS):
        odds[key_of(cards, rank)] += _F(s.stock_pool(cards, rank)) * per_card
    return _F(pool_points) * per_card


@inline
def survey_grid(cards: Array, seat: int, found: Survey) -> None:
    grid, wants = cards[seat * s.SEAT_SIZE :], found.wants[seat * KEYS :]
    keys, pairs = found.keys[seat * SLOTS :], found.pairs[seat * SLOTS :]
    same_rank_blocks = cards[s.SAME_RANK_BLOCKS] != 0
    for column in range(COLUMNS):
        top, bottom = key_of(cards, grid[column]), key_of(cards, grid[column + COLUMNS])
        keys[column], keys[column + COLUMNS] = top, bottom
        pairs[column] = pairs[column + COLUMNS] = top if top == bottom else NO_KEY
    link_ends = 0
    for column in range(COLUMNS):
        link_ends += count(links_beside(cards, pairs, column), pairs[column])
    links = link_ends >> 1

    score, live, ripples = _F(-block_bonus(cards, links)), 0, 0
    for column in range(COLUMNS):
        unpaired = pairs[column] == NO_KEY
        cost = cost_of(grid[column]) + cost_of(grid[column + COLUMNS])
        score += cost if unpaired else _F(0)
        beside = links_beside(cards, pairs, column)
        for slot in (column, column + COLUMNS):
            key = keys[slot]
            want = (_WANT_BASE + (cost + _LINK_SAVINGS[count(beside, key)])) * _PER_WANT
            want *= _F(unpaired & (key != NO_KEY))
            found.pair_wants[seat * SLOTS + slot] = want
            wants[key] = larger(wants[key], want)
            live += tally(key) * (unpaired | same_rank_blocks)
            ripples += tally(key) * (keys[s.partner(slot)] == NO_KEY)
    for column in range(ALL_LINKS if same_rank_blocks else 0):
        for pair, room in ((pairs[column], column + 1), (pairs[column + 1], column)):
            extends = (pair != NO_KEY) & (pairs[room] == NO_KEY)
            wants[pair] = larger(wants[pair], _EXTENSION_WANT * _F(extends))
    found.live[seat], found.ripples[seat] = live, ripples
    found.links[seat], found.scores[seat] = links, score
