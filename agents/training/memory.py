"""A recurrent network's state in each seat of the games that it is playing."""

import numpy as np

from ripple_env.core.cards import MAX_PLAYERS
from ripple_env.core.types import Array

from .games import Games, Turn


class SeatMemory:
    def __init__(self, games: Games, shape: tuple[int, ...]) -> None:
        self.games, self.shape = games, shape
        self._states = np.zeros((games.num_envs, MAX_PLAYERS, *shape), np.float32)
        self._is_new = np.ones((games.num_envs, MAX_PLAYERS), np.bool_)

    def read(self, turn: Turn) -> tuple[Array, Array]:
        """Return the movers' states, and which movers start from the initial state instead."""
        movers = turn.rows, turn.order[:, 0]
        return self._states[movers], self._is_new[movers]

    def write(self, turn: Turn, states: Array) -> None:
        movers = turn.rows, turn.order[:, 0]
        self._states[movers], self._is_new[movers] = states, False

    def forget(self, dones: Array) -> None:
        self._is_new[dones] = True
