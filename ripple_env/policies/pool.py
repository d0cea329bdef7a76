"""A weighted pool of opponents."""

import math
import numbers
import os
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias

from ..core.errors import BadType, BadValue
from ..extensions import load_policy
from .baselines import Greedy, Random
from .protocol import Policy, checked_policy, label_of, told_apart

Spec: TypeAlias = str | os.PathLike[str] | Policy
_BASELINES: dict[str, type[Random | Greedy]] = {"random": Random, "greedy": Greedy}


class Named(NamedTuple):
    name: str
    policy: Policy


def named_policy(spec: Spec) -> Named:
    """Load a spec, whose name is the spec as given, or check a policy."""
    if not isinstance(spec, str | os.PathLike):
        return Named(label_of(checked_policy(spec)), spec)
    if isinstance(spec, str) and spec in _BASELINES:
        return Named(spec, _BASELINES[spec]())
    return Named(os.fspath(spec), load_policy(spec))


class Pool:
    """Opponents, of which an environment draws one for each episode, from the episode's seed.

    The one that is drawn fills every other seat. An environment never changes its pool. It sees
    your changes from its next episode on, unless it runs in another process: send it there again.
    Iterating gives the members' names, and `pool[name]` gives a member's policy.

    Args:
        members: The weight of each spec or policy. There must be at least one, above 0.
    """

    def __init__(self, members: Mapping[Spec, float]) -> None:
        if not isinstance(members, Mapping):
            raise BadType(f'a pool needs specs and weights, as in {{"greedy": 1}}, not {members!r}')
        self._policies: dict[str, Policy] = {}
        self._weights: dict[str, float] = {}
        for spec, weight in members.items():
            self.add(spec, weight)
        if not any(self._weights.values()):
            raise BadValue("the pool is empty: it needs a member whose weight is above 0")

    def add(self, policy: Spec, weight: float = 1, name: str | None = None) -> str:
        """Add a member, and return its name.

        Args:
            policy: A spec or a policy.
            weight: Members are drawn in proportion to their weights.
            name: What `info["result"]` calls it; by default, the spec or the policy's name.
        """
        if isinstance(weight, bool) or not isinstance(weight, numbers.Real):
            raise BadType(f"a weight must be a number, not {weight!r}")
        if not 0 <= weight < math.inf:
            raise BadValue(f"a weight must be finite and not negative, not {weight}")
        if name is not None and not isinstance(name, str):
            raise BadType(f"a name must be a string, not {name!r}")
        if name in self._policies:
            raise BadValue(f"the pool already has a member named {name!r}: remove it first")
        label, loaded = named_policy(policy)
        name = told_apart(label, self._policies) if name is None else name
        self._policies[name], self._weights[name] = loaded, float(weight)
        return name

    def remove(self, name: str) -> None:
        """Remove a member. Episodes that are under way against it are played to their end.

        Args:
            name: The member's name.
        """
        self._check_member(name)
        if not any(weight for other, weight in self._weights.items() if other != name):
            raise BadValue(f"removing {name!r} would leave the pool empty: add another first")
        del self._policies[name], self._weights[name]

    @property
    def probabilities(self) -> dict[str, float]:
        """The probability that each member is drawn, by name."""
        weights = {name: self._weight_of(name) for name in self}
        heaviest = max(weights.values())  # dividing by it first keeps the sum finite
        total = sum(weight / heaviest for weight in weights.values())
        return {name: weight / heaviest / total for name, weight in weights.items()}

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._policies))

    def __len__(self) -> int:
        return len(self._policies)

    def __getitem__(self, name: str) -> Policy:
        self._check_member(name)
        return self._policies[name]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._weights})"

    def _weight_of(self, name: str) -> float:
        return self._weights[name]

    def _check_member(self, name: str) -> None:
        if name not in self._policies:
            raise BadValue(f"the pool has no {name!r}: its members are {', '.join(self)}")
