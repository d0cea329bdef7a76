"""The frozen positions of the suite `positions-v0`, and what each of their moves loses."""

import functools
from typing import NamedTuple

import numpy as np

from ripple_env import Rules
from ripple_env.core.types import Array
from ripple_env.game.array import GameArray

from ..policies.champions import WEIGHTS_FOLDER
from ..storage.archive import read_archive

NAME, KIND = "positions-v0", "positions"
RULES = Rules(rounds=1)
CHAMPION = "champion-v2"  # it played the rollouts
# Its deals start at this seed. Tournaments' seeds start below it, and training rows' far above.
FIRST_SEED = 10**14


class FrozenPositions(NamedTuple):
    """The suite's positions, in a random order. Each array has a row for each position."""

    seeds: Array
    actions: Array  # (positions, moves): those that lead to it, and then zeros
    moves: Array  # how many those are
    best: Array  # the move that the others are compared with
    losses: Array  # (positions, 18): in points, and 0 for a masked move
    decisions_per_round: float  # of one seat, in the games that they were drawn from

    def games(self, chosen: range) -> GameArray:
        """Rebuild the positions with these indices, by playing each one's moves again."""
        games = GameArray.dealt([RULES], self.seeds[chosen])
        actions, moves = self.actions[chosen].astype(np.int64), self.moves[chosen]
        for move in range(moves.max()):
            rows = np.flatnonzero(moves > move)
            games.step(rows, actions[rows, move])
        return games


@functools.cache
def frozen_positions() -> FrozenPositions:
    """Load the suite from the package, once in each process."""
    meta, arrays = read_archive(WEIGHTS_FOLDER / f"{NAME}.npz", KIND)
    return FrozenPositions(**arrays, decisions_per_round=meta["decisions_per_round"])
