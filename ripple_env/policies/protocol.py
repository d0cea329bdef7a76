"""What a policy is, and how one is asked for moves."""

from typing import Any, Protocol

import numpy as np

from ..core.actions import ACTIONS
from ..core.checks import whole_number, whole_numbers
from ..core.types import Array, Observation
from ..encodings import ENCODINGS, encoding_named
from ..encodings.cards import CARDS
from ..game.array import GameArray
from ..game.view import View


class Policy(Protocol):
    """Anything with `act`. It may add `reset(seed)`, and `act_batch` with an `encoding`."""

    def act(self, view: View) -> int: ...


class BatchedPolicy:
    """The base of the built-in policies, which decide for many games at once."""

    encoding = "cards"
    name = ""  # with its version, as results record it

    def act(self, view: View) -> int:
        seen = view.observation(self.encoding)
        if not view.legal_actions:
            raise ValueError(f"seat {view.seat} is not to move")
        return int(self._choose(seen["observation"][None], seen["action_mask"][None])[0])

    def act_batch(self, observations: Observation) -> Array:
        """An action a game. It is meaningless where the mask is all 0."""
        masks = checked_array(observations, "action_mask", self.encoding)
        seen = checked_array(observations, "observation", self.encoding)
        if self.encoding == "cards" and ((seen < CARDS.low) | (seen > CARDS.high)).any():
            raise ValueError("the observations lie outside the space of the 'cards' encoding")
        return self._choose(seen, masks)

    def _act_at(self, games: GameArray, rows: Array) -> Array:
        """`act_batch` for the engine's own games, whose observations need no checks."""
        seen = games.observe(self.encoding, rows)
        return self._choose(seen["observation"], seen["action_mask"])

    def _choose(self, seen: Array, masks: Array) -> Array:
        raise NotImplementedError


def checked_array(observations: Observation, key: str, encoding: str) -> Array:
    """One array of a batch of observations, in the form that kernels need."""
    shape, dtype = ENCODINGS[encoding].layout(len(observations["action_mask"]))[key]
    array = np.asarray(observations[key])
    if array.shape != shape:
        raise ValueError(
            f"a batch of {key!r} in the {encoding!r} encoding must have shape {shape}, "
            f"not {array.shape}"
        )
    return np.require(array, dtype, ["C", "W"])


def is_batched(policy: Policy) -> bool:
    return hasattr(policy, "act_batch") and hasattr(policy, "encoding")


def checked_policy(policy: Any) -> Policy:
    if isinstance(policy, type) or not callable(getattr(policy, "act", None)):
        raise TypeError(f"a policy must be an object with an act(view) method, not {policy!r}")
    if is_batched(policy):
        encoding_named(policy.encoding)
    checked: Policy = policy
    return checked


def ask(policy: Any, games: GameArray, rows: Array) -> Array:
    """A policy's actions for the movers of some games, by its fastest path."""
    if isinstance(policy, BatchedPolicy):
        return policy._act_at(games, rows)
    if is_batched(policy):
        actions = policy.act_batch(games.observe(policy.encoding, rows))
    else:
        answers = (policy.act(games.view(row)) for row in rows.tolist())
        actions = [whole_number("a policy's action", each, 0, ACTIONS - 1) for each in answers]
    return whole_numbers("a policy's actions", actions, rows.shape, 0, ACTIONS - 1)
