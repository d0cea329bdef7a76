"""A weighted pool of opponents."""

import math
import numbers
import os
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias

from ..core.errors import RippleTypeError, RippleValueError
from ..extensions import load_policy
from .baselines import Greedy, Random
from .protocol import Policy, check_policy, make_unique_label, policy_label

Spec: TypeAlias = str | os.PathLike[str] | Policy
_BASELINES: dict[str, type[Random | Greedy]] = {"random": Random, "greedy": Greedy}


class Named(NamedTuple):
    """A policy, with the name that results show for it."""

    name: str
    policy: Policy


def load_named_policy(spec: Spec) -> Named:
    """Load a spec, which is also its name, or validate a policy object and label it."""
    if not isinstance(spec, str | os.PathLike):
        return Named(policy_label(check_policy(spec)), spec)
    if isinstance(spec, str) and spec in _BASELINES:
        return Named(spec, _BASELINES[spec]())
    return Named(os.fspath(spec), load_policy(spec))


class Pool:
    """A weighted set of opponents. An environment samples one for each episode, from its seed.

    The sampled opponent fills every other seat. An environment never changes its pool. It sees your
    changes from its next episode on, unless it runs in another process: then send it the pool
    again. Iterating gives the members' names, and `pool[name]` gives a member's policy.

    Example:

        env = gymnasium.make("Ripple-v0", opponent=Pool({"greedy": 3, "random": 1}))

    Args:
        members: The weight of each spec or policy. There must be at least one, above 0.
    """

    def __init__(self, members: Mapping[Spec, float]) -> None:
        if not isinstance(members, Mapping):
            raise RippleTypeError(
                f'a pool needs specs and weights, as in {{"greedy": 1}}, not {members!r}'
            )
        self._policies: dict[str, Policy] = {}
        self._weights: dict[str, float] = {}
        for spec, weight in members.items():
            self.add(spec, weight)
        if not any(self._weights.values()):
            raise RippleValueError("the pool is empty: it needs a member whose weight is above 0")

    def add(self, policy: Spec, weight: float = 1, name: str | None = None) -> str:
        """Add a member, and return its name.

        Args:
            policy: A spec or a policy.
            weight: Members are drawn in proportion to their weights.
            name: What `info["result"]` calls it; by default, the spec or the policy's name.
        """
        if isinstance(weight, bool) or not isinstance(weight, numbers.Real):
            raise RippleTypeError(f"a weight must be a number, not {weight!r}")
        if not 0 <= weight < math.inf:
            raise RippleValueError(f"a weight must be finite and not negative, not {weight}")
        if name is not None and not isinstance(name, str):
            raise RippleTypeError(f"a name must be a string, not {name!r}")
        if name in self._policies:
            raise RippleValueError(f"the pool already has a member named {name!r}: remove it first")
        label, loaded = load_named_policy(policy)
        name = make_unique_label(label, self._policies) if name is None else name
        self._policies[name], self._weights[name] = loaded, float(weight)
        return name

    def remove(self, name: str) -> None:
        """Remove a member. Episodes that are under way against it are played to their end.

        Args:
            name: The member's name.
        """
        self._check_member(name)
        if not any(weight for other, weight in self._weights.items() if other != name):
            raise RippleValueError(
                f"removing {name!r} would leave the pool empty: add another first"
            )
        del self._policies[name], self._weights[name]

    @property
    def probabilities(self) -> dict[str, float]:
        """The probability that each member is drawn, by name."""
        weights = {name: self._weight_of(name) for name in self}
        max_weight = max(weights.values())  # dividing by it first keeps the sum finite
        total = sum(weight / max_weight for weight in weights.values())
        return {name: weight / max_weight / total for name, weight in weights.items()}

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
            raise RippleValueError(f"the pool has no {name!r}: its members are {', '.join(self)}")
