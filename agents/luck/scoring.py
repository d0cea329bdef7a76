"""The luck of the cards that are turned up at the end of a round."""

import numpy as np

from ripple_env.core.cards import MAX_PLAYERS, NO_CARD, RANKS, SLOTS
from ripple_env.core.types import Array
from ripple_env.engine import state as s
from ripple_env.engine.jit import copy, inline, kernel, scratch
from ripple_env.engine.rewards import margin
from ripple_env.engine.scoring import (
    expected_score,
)
from ripple_env.game.array import GameArray


def luck_of_scoring(games: GameArray, rows: Array) -> Array:
    """The luck of the cards turned up in the rounds that have just ended."""
    out = np.zeros((len(rows), games.seats))
    games.run(_luck_of_scoring, rows, out)
    return out


@inline
def as_margins(saved: Array, players: int, out: Array) -> None:
    for seat in range(players):
        out[seat] = -margin(saved, players, seat)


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
                        saved[seat] += weight * expected_score(table, grid, pool)
                grid[slot] = cards[slot]
                pool[cards[slot]] -= 1
        as_margins(saved, table[s.PLAYERS], out[index])
