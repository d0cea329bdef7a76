"""A recurrent network's state, for each seat of each game that it is playing."""

import numpy as np

from ripple_env.core.cards import MAX_PLAYERS
from ripple_env.core.types import Array

from .games import Games, Turn


class SeatMemory:
    """The recurrent states of the learner's seats, between their moves."""

    def __init__(self, games: Games, shape: tuple[int, ...]) -> None:
        self.games, self.shape = games, shape
        self._states = np.zeros((games.num_envs, MAX_PLAYERS, *shape), np.float32)
        self._is_new = np.ones((games.num_envs, MAX_PLAYERS), np.bool_)

    def read(self, turn: Turn) -> tuple[Array, Array]:
        """Return the movers' states, and which movers start from the initial state instead."""
        movers = turn.rows, turn.order[:, 0]
        return self._states[movers], self._is_new[movers]

    def write(self, turn: Turn, states: Array) -> None:
        """Store the movers' new states."""
        movers = turn.rows, turn.order[:, 0]
        self._states[movers], self._is_new[movers] = states, False

    def forget(self, dones: Array) -> None:
        """Make every seat of these finished games start from the initial state."""
        self._is_new[dones] = True
