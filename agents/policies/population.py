"""`habits-v0`: a population of champion-v2 with habits. Its members are fixed, in a JSON file."""

import functools
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from ripple_env.core.seeds import derive_seed
from ripple_env.core.types import Array
from ripple_env.engine import rng
from ripple_env.engine.jit import kernel
from ripple_env.game.array import GameArray
from ripple_env.policies.protocol import BuiltInPolicy

from .champions import WEIGHTS_FOLDER
from .habit_player import HabitPlayer, points_with_habits
from .habits import strengths_of

NAME = "habits-v0"
_STREAM = 1  # a pool draws from stream 0, and this population may be one of its members


@functools.cache
def stored_members() -> dict[str, Any]:
    """Return the "training", "seen" and "unseen" members, each with its habits' strengths."""
    return dict(json.loads((WEIGHTS_FOLDER / f"{NAME}.json").read_bytes()))


def _best_moves(features: Array, masks: Array, strengths: Array) -> Array:
    """Return the preferred legal move in each game, for players with these habit strengths."""
    actions: Array = points_with_habits(features, masks, strengths).argmax(axis=1)
    return actions


class Member(HabitPlayer):
    """A member of `habits-v0`. Saved models name this class, if one was their opponent."""

    name = NAME


class Population(BuiltInPolicy):
    """Plays each game as one of its `members`, which the game's seed selects.

    When you call its methods yourself, the seed of `load` or `reset` selects one.
    """

    encoding, name = "features", NAME

    def __init__(self, seed: int = 0, members: Mapping[str, Any] | None = None) -> None:
        members = members or stored_members()["training"]
        self.members = {name: Member(habits, name=name) for name, habits in members.items()}
        self._strengths = np.array(
            [strengths_of(member.habits) for member in self.members.values()]
        )
        self.reset(seed)

    def reset(self, seed: int) -> None:
        """Select the member that plays when the policy's methods are called directly."""
        self._own = derive_seed(seed, NAME) % len(self._strengths)

    def _choose(self, observations: Array, masks: Array) -> Array:
        """Play as the member that `reset` selected, whose index is `_own`."""
        return _best_moves(observations, masks, self._strengths[[self._own] * len(observations)])

    def _act_in_games(self, games: GameArray, rows: Array) -> Array:
        """Play each of these games as the member that its own seed selects."""
        observations = games.observe(self.encoding, rows)
        strengths = self._strengths[self._member_indices(games, rows)]
        return _best_moves(observations["observation"], observations["action_mask"], strengths)

    def _names_at(self, games: GameArray, rows: Array) -> list[str]:
        """Return the name of the member that plays in each of these games."""
        names = list(self.members)
        return [names[index] for index in self._member_indices(games, rows).tolist()]

    def _member_indices(self, games: GameArray, rows: Array) -> Array:
        """Return the index of the member that each game's seed selects."""
        drawn = np.empty(len(rows), np.int64)
        games.run(_draw_members, rows, len(self._strengths), drawn)
        return drawn


@kernel
def _draw_members(states: Array, rows: Array, members: int, out: Array) -> None:
    """Write a random member's index for each game, from that game's seed."""
    for index in range(len(rows)):
        bits = rng.stream(states[rows[index]]["seed"], rng.OPPONENT, _STREAM)
        out[index] = rng.below(bits, members)
