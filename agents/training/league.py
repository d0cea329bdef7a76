"""Whom the learner meets: itself, its snapshots and scripted policies, or a fixed opponent."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ripple_env.core.types import Array
from ripple_env.policies.baselines import Greedy
from ripple_env.policies.protocol import Policy

from ..policies.heuristic import Heuristic
from ..policies.neural import NeuralPolicy

SELF = -1
SNAPSHOTS = 3
_MEMORY = 200  # games, over which a loss rate is averaged
_LEAST_WEIGHT = 0.01


@dataclass
class Member:
    name: str
    policy: Policy
    loss_rate: float = 0.5  # the learner's, lately


class League:
    def __init__(self, self_play: float, fixed: Policy | None = None) -> None:
        self.is_fixed = fixed is not None
        self._self_play = 0 if self.is_fixed else self_play
        policies = (
            {"greedy": Greedy(), "heuristic": Heuristic()} if fixed is None else {"fixed": fixed}
        )
        self.members = [Member(name, policy) for name, policy in policies.items()]
        self._scripted = len(self.members)
        self.snapshots_taken = 0

    def odds(self) -> Array:
        """The odds of SELF, then of each member: higher for those that the learner loses to."""
        weights = np.array([member.loss_rate**2 + _LEAST_WEIGHT for member in self.members])
        return np.append(self._self_play, (1 - self._self_play) * weights / weights.sum())

    def draw(self, games: int, generator: np.random.Generator) -> Array:
        """An opponent for each new game: a member's index, or SELF."""
        return generator.choice(len(self.members) + 1, games, p=self.odds()) + SELF

    def record(self, opponents: Array, lost: Array) -> None:
        for index, loss in zip(opponents.tolist(), lost.tolist(), strict=True):
            if index != SELF:
                member = self.members[index]
                member.loss_rate += (loss - member.loss_rate) / _MEMORY

    def add_snapshot(self, name: str, weights: Mapping[str, Array]) -> None:
        """Add a past self. Once there are enough, it replaces the one that is easiest to beat."""
        snapshot = Member(name, NeuralPolicy(weights))
        indices = range(self._scripted, len(self.members))
        if len(indices) < SNAPSHOTS:
            self.members.append(snapshot)
        else:
            self.members[min(indices, key=lambda index: self.members[index].loss_rate)] = snapshot
        self.snapshots_taken += 1
