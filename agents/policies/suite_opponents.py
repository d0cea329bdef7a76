"""The families of `opponents-v0`, and its members. None of them may change.

A member is stored as its family and some settings. `training/freeze_opponents.py` chose them.
"""

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ripple_env.core.types import Array
from ripple_env.engine import feature_layout as f
from ripple_env.policies.protocol import BuiltInPolicy

from ..networks.slots.layers import shapes
from .champions import WEIGHTS_FOLDER
from .habit_player import champion_points, points_with_habits
from .habits import strengths_of
from .heuristic import Heuristic, Weights
from .neural import NeuralPolicy
from .random_habits import bias_of_members, draw_member

NAME = "opponents-v0"
ROUNDS = 10  # of a match
FAMILIAR = "generated habits"  # the training population; every other family is novel
_RANDOM_WIDTH = 8


class BiasedChampion(BuiltInPolicy):
    """The champion, with the points that a subclass's `_bias` adds to each move."""

    encoding = "features"

    def _bias(self, features: Array, masks: Array) -> Array:
        raise NotImplementedError

    def _choose(self, features: Array, masks: Array) -> Array:
        points = champion_points(features) + self._bias(features, masks)
        actions: Array = np.where(masks, points, -np.inf).argmax(axis=1)
        return actions


class GeneratedHabits(BiasedChampion):
    """The member of `random-habits-v0` that a seed draws."""

    def __init__(self, seed: int) -> None:
        self._member = draw_member(seed)

    def _bias(self, features: Array, masks: Array) -> Array:
        return bias_of_members(self._member, {"observation": features, "action_mask": masks})


class RandomNetworkBias(BiasedChampion):
    """The champion, biased by the scaled logits of a small network with random weights."""

    def __init__(self, seed: int, scale: float) -> None:
        generator = np.random.RandomState(seed)  # unlike a Generator's, its numbers never change
        weights = {
            name: generator.standard_normal(shape) / shape[-1] ** 0.5
            for name, shape in shapes(_RANDOM_WIDTH, version=0).items()
        }
        self._network, self._scale = NeuralPolicy(weights), scale

    def _bias(self, features: Array, masks: Array) -> Array:
        return self._scale * self._network.logits(features)


class TwoMoods(BuiltInPolicy):
    """Plays with the `first` habits while a subclass's condition holds, and else the `second`."""

    encoding = "features"

    def __init__(self, first: Mapping[str, float], second: Mapping[str, float]) -> None:
        self._first, self._second = strengths_of(first), strengths_of(second)

    def _is_in_first_mood(self, features: Array) -> Array:
        raise NotImplementedError

    def _choose(self, features: Array, masks: Array) -> Array:
        strengths = np.where(self._is_in_first_mood(features)[:, None], self._first, self._second)
        actions: Array = points_with_habits(features, masks, strengths).argmax(axis=1)
        return actions


class ScoreDependent(TwoMoods):
    """Has its first habits while its grid shows a higher score than the next seat's."""

    def _is_in_first_mood(self, features: Array) -> Array:
        own, other = (features[:, f.SEATS + seat * f.SEAT_WIDTH + f.SEAT_SCORE] for seat in (0, 1))
        is_behind: Array = own > other
        return is_behind


class MidMatchChange(TwoMoods):
    """Has its first habits for the first `rounds` rounds of the match."""

    def __init__(
        self, first: Mapping[str, float], second: Mapping[str, float], rounds: int
    ) -> None:
        super().__init__(first, second)
        self._rounds = rounds

    def _is_in_first_mood(self, features: Array) -> Array:
        # The feature is 1 / rounds left, and the half keeps rounding away from the boundary.
        is_early: Array = features[:, f.ROUNDS_LEFT] < 1 / (ROUNDS - self._rounds + 0.5)
        return is_early


def _rule_based(weights: Sequence[float]) -> Heuristic:
    return Heuristic(Weights(*weights))


FAMILIES: dict[str, Callable[..., BuiltInPolicy]] = {
    FAMILIAR: GeneratedHabits,
    "rule-based": _rule_based,
    "random network": RandomNetworkBias,
    "score-dependent": ScoreDependent,
    "mid-match change": MidMatchChange,
    "part-trained": NeuralPolicy.load,
}


class StoredOpponent(NamedTuple):
    """A member of the suite. `settings` are the keywords of its family's constructor."""

    name: str
    family: str
    description: str
    settings: dict[str, Any]

    def policy(self, folder: Path = WEIGHTS_FOLDER) -> BuiltInPolicy:
        """Make its policy. A part-trained network's file is in `folder`."""
        settings = dict(self.settings)
        if "path" in settings:
            settings["path"] = folder / settings["path"]
        policy = FAMILIES[self.family](**settings)
        policy.name = self.name
        return policy


@functools.cache
def stored_opponents(folder: Path = WEIGHTS_FOLDER) -> list[StoredOpponent]:
    """Read the suite's members from its JSON file."""
    members = json.loads((folder / f"{NAME}.json").read_bytes())
    return [StoredOpponent(**member) for member in members]
