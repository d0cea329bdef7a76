"""The luck of the cards that are turned up at the end of a round."""

import numpy as np

from ripple_env.cards import COLUMNS, MAX_PLAYERS, NO_CARD, RANKS, SLOTS
from ripple_env.engine import state as s
from ripple_env.engine.jit import Array, copy, inline, kernel, scratch, subroutine
from ripple_env.engine.rewards import margin
from ripple_env.engine.scoring import ALL_LINKS, LINK_BONUS, block_bonus, kind, points

_POOL_ODDS_SIZE = COLUMNS * RANKS


def luck_of_scoring(states: Array, rows: Array, seats: int) -> Array:
    """The luck of the cards turned up in the rounds that have just ended."""
    out = np.zeros((len(rows), seats))
    _luck_of_scoring(states, rows, out)
    return out


@inline
def as_margins(saved: Array, players: int, out: Array) -> None:
    for seat in range(players):
        out[seat] = -margin(saved, players, seat)


@subroutine
def _expected_score(table: Array, grid: Array, pool: Array) -> float:
    """A grid's mean score, if each face-down card were drawn from the pool independently."""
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
        link = alike if table[s.SAME_RANK_BLOCKS] else paired * previous
        total -= LINK_BONUS * link
        every_link *= link if column else 1.0
        previous = paired
    return float(total + every_link * (LINK_BONUS * ALL_LINKS - block_bonus(table, ALL_LINKS)))


@kernel
def _luck_of_scoring(states: Array, rows: Array, out: Array) -> None:
    grid, pool = scratch(SLOTS, np.int8), scratch(RANKS, np.int16)
    for index in range(len(rows)):
        state = states[rows[index]]
        table = state["table"]
        saved = scratch(MAX_PLAYERS, np.float64)
        copy(pool, 0, state["last_pool"], 0, RANKS)
        for seat in range(table[s.PLAYERS]):
            cards, down = state["last_grids"][seat], state["last_down"][seat]
            for slot in range(SLOTS):
                grid[slot] = NO_CARD if down >> slot & 1 else cards[slot]
            for slot in range(SLOTS):
                if not down >> slot & 1:
                    continue
                size = pool.sum()
                for rank in range(RANKS):
                    if pool[rank]:
                        grid[slot] = rank
                        weight = pool[rank] / size - (rank == cards[slot])
                        saved[seat] += weight * _expected_score(table, grid, pool)
                grid[slot] = cards[slot]
                pool[cards[slot]] -= 1
        as_margins(saved, table[s.PLAYERS], out[index])
