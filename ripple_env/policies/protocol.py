"""The policy interface, and the functions that tell which kind of policy an object is."""

import inspect
from collections.abc import Collection
from typing import Any, Protocol, TypeAlias

import numpy as np

from ..core.errors import RippleTypeError, RippleValueError
from ..core.types import Array, Observation
from ..encodings import ENCODINGS, get_encoding
from ..encodings.cards import CARDS
from ..game.array import GameArray
from ..game.game import ONLY_ROW, Game
from ..game.view import View
from . import feed


class ViewPolicy(Protocol):
    """A policy that decides one move at a time. It may add `name` and `reset(seed)`."""

    def act(self, view: View) -> int: ...


class BatchPolicy(Protocol):
    """A policy that decides for many games at once. It may add `initial_state(games)` too."""

    encoding: str

    @property
    def act_batch(self) -> Any: ...


Policy: TypeAlias = ViewPolicy | BatchPolicy


class BuiltInPolicy:
    """The base class of the built-in policies. A subclass implements `_choose`."""

    encoding = "cards"
    name = ""  # with its version, as results record it
    _calls_user_code = False  # if it does, it is treated as a user's policy

    def act(self, view: View) -> int:
        """Return the action for the view's seat, which must be the one to move."""
        if has_memory(self):
            raise RippleValueError(
                f"Cannot choose a move: {policy_label(self)} has memory. Call "
                "act_batch(observations, state), starting from its initial_state(games)."
            )
        return int(self.act_batch(view_as_batch(view, self.encoding))[0])

    def act_batch(self, observations: Observation) -> Array:
        """Return an action for each observation. It is arbitrary where the mask is all 0."""
        return self._choose(*self._checked(observations))

    def _checked(self, observations: Observation) -> tuple[Array, Array]:
        """Validate a user's batch, and return its observation array and its action masks."""
        masks = check_batch_array(observations, "action_mask", self.encoding)
        batch = check_batch_array(observations, "observation", self.encoding)
        if self.encoding == "cards" and ((batch < CARDS.low) | (batch > CARDS.high)).any():
            raise RippleValueError("the observations lie outside the space of the 'cards' encoding")
        return batch, masks

    def _act_in_games(self, games: GameArray, rows: Array) -> Array:
        """Like `act_batch`, for the engine's own games, which need no validation."""
        batch = games.observe(self.encoding, rows)
        return self._choose(batch["observation"], batch["action_mask"])

    def _act_in_game(self, game: Game) -> int:
        """Like `_act_in_games`, for one game. A policy can override it to be faster."""
        return int(self._act_in_games(game._as_array(), ONLY_ROW).item())

    def _choose(self, batch: Array, masks: Array) -> Array:
        """Return an action for each row of a validated batch."""
        raise NotImplementedError


class WithAct:
    """A wrapper that adds `act(view)` to a policy that has only `act_batch`.

    Every other attribute is the wrapped policy's. For a policy with memory, `act` follows one game,
    and `reset` starts the next.
    """

    _seed = 0  # for `initial_state`, if that takes seeds

    def __init__(self, policy: Any, seed: int = 0) -> None:
        self._policy = policy
        self._states: dict[int, Any] = {}  # by seat
        self._seed = seed

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_policy":  # asked for while a copy is still empty
            raise AttributeError(name)
        return getattr(self._policy, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("_policy", "_states", "_seed"):
            vars(self)[name] = value
        else:
            setattr(self._policy, name, value)

    def reset(self, seed: int) -> None:
        """Forget every seat's memory, and reset the wrapped policy if it has `reset`."""
        self._states, self._seed = {}, seed
        if hasattr(self._policy, "reset"):
            self._policy.reset(seed)

    def act(self, view: View, opponent_moves: Array | None = None) -> int:
        """Return the action for one view, by calling `act_batch` with a batch of one."""
        batch = view_as_batch(view, self._policy.encoding)
        if needs_opponent_moves(self._policy):
            if opponent_moves is None:
                raise RippleValueError(
                    f"Cannot choose a move: {policy_label(self)} needs the opponents' moves. Call "
                    'act(view, observation["opponent_moves"]), with an observation from an '
                    "environment that has opponent_moves=True."
                )
            batch[feed.OPPONENT_MOVES_KEY] = np.asarray(opponent_moves)[None]
        if not has_memory(self._policy):
            return int(self._policy.act_batch(batch)[0])
        if view.seat not in self._states:
            keywords = {"seeds": np.array([self._seed])} if takes_seeds(self._policy) else {}
            self._states[view.seat] = self._policy.initial_state(1, **keywords)
        actions, self._states[view.seat] = self._policy.act_batch(batch, self._states[view.seat])
        return int(actions[0])


def view_as_batch(view: View, encoding: str) -> Observation:
    """Return the mover's observation as a batch of one."""
    if not view.legal_actions:
        raise RippleValueError(f"seat {view.seat} is not to move")
    return {key: array[None] for key, array in view.observation(encoding).items()}


def check_batch_array(observations: Observation, key: str, encoding: str) -> Array:
    """Validate one array of a batch of observations, and return it as kernels need it."""
    if np.ndim(observations["action_mask"]) == 1:
        raise RippleValueError(
            "this is one observation, but a batch is needed. Make a batch of one with "
            "{key: array[None] for key, array in observation.items()}"
        )
    shape, dtype = ENCODINGS[encoding].layout(len(observations["action_mask"]))[key]
    array = np.asarray(observations[key])
    if array.shape != shape:
        raise RippleValueError(
            f"a batch of {key!r} in the {encoding!r} encoding must have shape {shape}, "
            f"not {array.shape}"
        )
    return np.require(array, dtype, ["C", "W"])


def unwrap_policy(policy: Any) -> Any:
    """Return the policy inside a `WithAct`, or else the policy itself."""
    return policy._policy if type(policy) is WithAct else policy


def is_batched(policy: Any) -> bool:
    """Return whether the policy's moves come from `act_batch`."""
    return hasattr(unwrap_policy(policy), "encoding") and _prefers_method(
        unwrap_policy(policy), "act_batch"
    )


def takes_many_views(policy: Any) -> bool:
    """Return whether the policy's moves come from `_act_on_views`.

    That method is for a policy, such as a language model, that needs whole views in large batches.
    """
    return _prefers_method(policy, "_act_on_views")


def _prefers_method(policy: Any, method: str) -> bool:
    """Return whether the policy has `method`, and no subclass has overridden only `act`."""
    if not hasattr(policy, method):
        return False
    for owner in (policy, *type(policy).__mro__):
        defined = getattr(owner, "__dict__", {}).keys() & {"act", method}
        if defined:
            return method in defined
    return True


def has_memory(policy: Any) -> bool:
    """Return whether the policy carries a state from move to move."""
    return hasattr(policy, "initial_state")


def takes_seeds(policy: Any) -> bool:
    """Return whether the policy's `initial_state` asks for a seed for each game."""
    try:
        return "seeds" in inspect.signature(policy.initial_state).parameters
    except ValueError:  # a compiled function, such as `np.zeros`, may have no signature
        return False


def needs_opponent_moves(policy: Any) -> bool:
    """Return whether the policy asks to be given the other seats' moves."""
    return getattr(policy, feed.OPPONENT_MOVES_KEY, False) is True


def is_built_in(policy: Any) -> bool:
    """Return whether all of a policy's code is Ripple's. A user's subclass is not built in."""
    is_ours = type(policy).__module__.startswith(_BUILT_IN_PACKAGES)
    if not is_ours or not isinstance(policy, BuiltInPolicy):
        return False
    return not policy._calls_user_code and not vars(policy).keys() & _METHODS


def built_in_version(policy: Any) -> str | None:
    """Return the name of a policy that ships with Ripple, and None for any other."""
    policy = unwrap_policy(policy)
    return vars(type(policy)).get("name") if is_built_in(policy) else None


# This is not all of `ripple_agents`, since users' files load as modules of its `user_code`.
_BUILT_IN_PACKAGES = ("ripple_env.policies.", "ripple_agents.policies.")
_METHODS = {"act", "act_batch", "reset"}


def check_policy(policy: Any) -> Policy:
    """Return `policy` if it implements the policy interface, and otherwise raise an error."""
    methods = [name for name in ("act", "act_batch") if callable(getattr(policy, name, None))]
    if not methods and hasattr(policy, "get_vec_normalize_env"):
        raise RippleTypeError(
            "an SB3 model is not a policy by itself: pass ripple_agents.from_sb3(model)"
        )
    if isinstance(policy, type) or not methods:
        raise RippleTypeError(
            f"a policy must be an object with an act(view) or act_batch method, not {policy!r}"
        )
    if is_batched(policy):
        get_encoding(policy.encoding)
    elif "act" not in methods:
        raise RippleTypeError(
            f"{policy_label(policy)} has act_batch, so it needs an `encoding` attribute"
        )
    checked: Policy = policy
    return checked


def policy_label(policy: Any) -> str:
    """Return the policy's own name, or else the name of its class."""
    policy = unwrap_policy(policy)
    name = getattr(policy, "name", "")
    if isinstance(policy, BuiltInPolicy) and not is_built_in(policy):
        inherited = [vars(base).get("name") for base in type(policy).__mro__[1:]]
        name = "" if name in inherited else name  # a subclass of greedy is not greedy
    return str(name or type(policy).__name__)


def make_unique_label(label: str, taken: Collection[str]) -> str:
    """Return the label, followed by "#2", "#3" and so on if it is already taken."""
    candidate, number = label, 1
    while candidate in taken:
        number += 1
        candidate = f"{label} #{number}"
    return candidate
