"""`Luck`, the interface of the luck correction."""

import functools
from pathlib import Path

import numpy as np

from ripple_env.core.types import Array
from ripple_env.engine.rewards import MARGIN_REWARD
from ripple_env.game.array import GameArray, StepResult

from ..storage.archive import read_archive
from .in_play import LAYERS, luck_of_moves
from .scoring import luck_of_scoring

VERSION = "luck-v0"


class Luck:
    """Measures the points that luck saves each seat, as an array of shape (games, seats).

    A seat's score plus its luck is its corrected score.
    """

    def of_moves(self, games: GameArray, rows: Array, actions: Array) -> Array:
        """Return the luck of the cards that these actions are about to reveal."""
        luck = np.zeros((len(rows), games.seats))
        games.run(luck_of_moves, rows, actions, _layers(), luck)
        return luck

    def of_scoring(self, games: GameArray, rows: Array) -> Array:
        """Return the luck of the cards that were turned up in the rounds that have just ended."""
        luck = np.zeros((len(rows), games.seats))
        games.run(luck_of_scoring, rows, luck)
        return luck

    def step(
        self,
        games: GameArray,
        rows: Array,
        actions: Array,
        reward: int = MARGIN_REWARD,
        autoreset: bool = False,
    ) -> tuple[StepResult, Array]:
        """Call `games.step`, and return its result with the luck of every card that it revealed."""
        luck = self.of_moves(games, rows, actions)
        result = games.step(rows, actions, reward, autoreset)
        if result.round_over.any():
            luck[result.round_over] += self.of_scoring(games, rows[result.round_over])
        return result, luck


@functools.cache
def _layers() -> tuple[Array, ...]:
    """Load the value network's weights."""
    arrays = read_archive(Path(__file__).parents[1] / "weights" / f"{VERSION}.npz", "luck").arrays
    return tuple(arrays[name] for name in LAYERS)
