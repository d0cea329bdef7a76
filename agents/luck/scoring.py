"""The luck of the cards that are turned up at the end of a round."""

import numpy as np

from ripple_env.core.cards import NO_CARD, RANKS, SLOTS
from ripple_env.core.types import Array
from ripple_env.engine import state as s
from ripple_env.engine.expectation import rough_mean_score
from ripple_env.engine.jit import copy, kernel, scratch


@kernel
def luck_of_scoring(states: Array, rows: Array, luck: Array) -> None:
    """Add each seat's luck in the cards that were turned up to score its last round.

    The cards are revealed one at a time. Each one's luck is the grid's expected score over every
    card that could have come, minus its expected score with the card that did.
    """
    grid, pool = scratch(SLOTS, np.int8), scratch(RANKS, np.int16)
    for index in range(len(rows)):
        state = states[rows[index]]
        table = state["table"]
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
                        luck[index, seat] += weight * rough_mean_score(table, grid, pool)
                grid[slot] = cards[slot]
                pool[cards[slot]] -= 1
