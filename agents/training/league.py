"""A pool for self-play, which favours the opponents that beat the learner."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from ripple_env import Pool
from ripple_env.core.checks import check_int
from ripple_env.core.errors import RippleTypeError, RippleValueError
from ripple_env.policies.pool import Spec, load_named_policy

SNAPSHOTS = 3
MAX_SNAPSHOTS = 1000
_LOSS_RATE_GAMES = 200  # the loss rate is a moving average over about this many
_INITIAL_LOSS_RATE = 0.5
_MIN_WEIGHT = 0.01


class League(Pool):
    """A `Pool` of fixed opponents and of snapshots of the learner.

    Each member's weight is multiplied by the square of the learner's recent loss rate against it.

    Args:
        members: The fixed opponents and their weights; by default, greedy and heuristic.
        snapshots: How many snapshots it keeps.
    """

    def __init__(
        self, members: Mapping[Spec, float] | None = None, snapshots: int = SNAPSHOTS
    ) -> None:
        self._most_snapshots = check_int("snapshots", snapshots, 1, MAX_SNAPSHOTS)
        self.loss_rates: dict[str, float] = {}  # the learner's recent loss rate against each member
        self.snapshots: list[str] = []  # the names of the members that are snapshots
        self.snapshots_taken = 0
        self._departed: set[str] = set()
        super().__init__({"greedy": 1, "heuristic": 1} if members is None else members)

    def add(self, policy: Spec, weight: float = 1, name: str | None = None) -> str:
        name = super().add(policy, weight, name)
        self.loss_rates[name] = _INITIAL_LOSS_RATE
        return name

    def remove(self, name: str) -> None:
        super().remove(name)
        del self.loss_rates[name]
        self.snapshots = [other for other in self.snapshots if other != name]
        self._departed.add(name)

    def add_snapshot(self, policy: Spec, name: str | None = None) -> str:
        """Add a copy of the learner as it is now, and return its name.

        Once the league has all its snapshots, this replaces the one that is easiest to beat.

        Args:
            policy: The learner's policy. Later changes to it do not reach the copy.
            name: By default, "snapshot-" and its number.
        """
        name = f"snapshot-{self.snapshots_taken + 1}" if name is None else name
        self.add(copy.deepcopy(load_named_policy(policy).policy), name=name)
        if len(self.snapshots) == self._most_snapshots:
            self.remove(min(self.snapshots, key=self.loss_rates.__getitem__))
        self.snapshots.append(name)
        self.snapshots_taken += 1
        return name

    def record(self, result: Mapping[str, Any]) -> None:
        """Update the loss rates from finished episodes. Those against removed members are ignored.

        Args:
            result: `info["result"]`, from a single environment or from a Gymnasium vector one.
        """
        if not isinstance(result, Mapping) or not {"opponent", "win"} <= result.keys():
            raise RippleTypeError(
                f'record takes info["result"], with "opponent" and "win", not {result!r}'
            )
        names, wins = np.atleast_1d(np.array(result["opponent"], object), result["win"])
        ended = np.asarray(result.get("_opponent", np.ones(len(names), np.bool_)))
        for name in set(names[ended]) - self._departed:
            if name not in self.loss_rates:
                raise RippleValueError(
                    f"the league has no {name!r}: its members are {', '.join(self)}"
                )
        for name, win in zip(names[ended], wins[ended].tolist(), strict=True):
            if name in self.loss_rates:
                self.loss_rates[name] += ((win == 0) - self.loss_rates[name]) / _LOSS_RATE_GAMES

    def _weight_of(self, name: str) -> float:
        """Return a member's sampling weight, which grows with the learner's losses to it."""
        return super()._weight_of(name) * (self.loss_rates[name] ** 2 + _MIN_WEIGHT)


def make_league(opponent: Any) -> Pool:
    """Return the pool to train against: the default league, a user's pool, or one opponent."""
    if isinstance(opponent, Pool):
        return opponent
    league = League()
    if opponent is not None:
        league.add(opponent.make(), name="fixed")
        for name in list(league)[:-1]:
            league.remove(name)
    return league
