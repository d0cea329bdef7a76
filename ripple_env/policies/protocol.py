"""What a policy is, and which of its methods plays."""

import inspect
import itertools
from collections.abc import Collection
from typing import Any, Protocol, TypeAlias

import numpy as np

from ..core.errors import BadType, BadValue
from ..core.types import Array, Observation
from ..encodings import ENCODINGS, encoding_named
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
    """The base of the built-in policies. A subclass writes `_choose`."""

    encoding = "cards"
    name = ""  # with its version, as results record it
    _calls_user_code = False  # if it does, it is treated as a user's policy

    def act(self, view: View) -> int:
        """The action for the view's seat, which must be the one to move."""
        if has_memory(self):
            raise BadValue(
                f"Cannot choose a move: {label_of(self)} has memory. Call "
                "act_batch(observations, state), starting from its initial_state(games)."
            )
        return int(self.act_batch(as_batch(view, self.encoding))[0])

    def act_batch(self, observations: Observation) -> Array:
        """The actions, of shape (games,). One is meaningless where its mask is all 0."""
        return self._choose(*self._checked(observations))

    def _checked(self, observations: Observation) -> tuple[Array, Array]:
        masks = checked_array(observations, "action_mask", self.encoding)
        seen = checked_array(observations, "observation", self.encoding)
        if self.encoding == "cards" and ((seen < CARDS.low) | (seen > CARDS.high)).any():
            raise BadValue("the observations lie outside the space of the 'cards' encoding")
        return seen, masks

    def _act_at(self, games: GameArray, rows: Array) -> Array:
        """`act_batch` for the engine's own games, whose observations need no checks."""
        seen = games.observe(self.encoding, rows)
        return self._choose(seen["observation"], seen["action_mask"])

    def _act_in(self, game: Game) -> int:
        """`_act_at` for one game. A policy overrides it where that can save calls."""
        return int(self._act_at(game._as_array(), ONLY_ROW).item())

    def _choose(self, seen: Array, masks: Array) -> Array:
        raise NotImplementedError


class WithAct:
    """Gives `act` to a policy that has only `act_batch`, and passes everything else on to it.

    For a policy with memory, `act` follows one game, and `reset` starts the next.
    """

    _seed = 0  # for `initial_state`, if that takes seeds

    def __init__(self, policy: Any, seed: int = 0) -> None:
        self._policy = policy
        self._states: dict[int, Any] = {}  # by seat
        self._seed = seed

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_policy":  # as a copy is being made
            raise AttributeError(name)
        return getattr(self._policy, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("_policy", "_states", "_seed"):
            vars(self)[name] = value
        else:
            setattr(self._policy, name, value)

    def reset(self, seed: int) -> None:
        self._states, self._seed = {}, seed
        if hasattr(self._policy, "reset"):
            self._policy.reset(seed)

    def act(self, view: View, opponent_moves: Array | None = None) -> int:
        seen = as_batch(view, self._policy.encoding)
        if watches_moves(self._policy):
            if opponent_moves is None:
                raise BadValue(
                    f"Cannot choose a move: {label_of(self)} needs the opponents' moves. Call "
                    'act(view, observation["opponent_moves"]), with an observation from an '
                    "environment that has opponent_moves=True."
                )
            seen[feed.KEY] = np.asarray(opponent_moves)[None]
        if not has_memory(self._policy):
            return int(self._policy.act_batch(seen)[0])
        if view.seat not in self._states:
            keywords = {"seeds": np.array([self._seed])} if takes_seeds(self._policy) else {}
            self._states[view.seat] = self._policy.initial_state(1, **keywords)
        actions, self._states[view.seat] = self._policy.act_batch(seen, self._states[view.seat])
        return int(actions[0])


def as_batch(view: View, encoding: str) -> Observation:
    """The mover's observation, as a batch of one."""
    if not view.legal_actions:
        raise BadValue(f"seat {view.seat} is not to move")
    return {key: array[None] for key, array in view.observation(encoding).items()}


def checked_array(observations: Observation, key: str, encoding: str) -> Array:
    """One array of a batch of observations, in the form that kernels need."""
    if np.ndim(observations["action_mask"]) == 1:
        raise BadValue(
            "this is one observation, but a batch is needed. Make a batch of one with "
            "{key: array[None] for key, array in observation.items()}"
        )
    shape, dtype = ENCODINGS[encoding].layout(len(observations["action_mask"]))[key]
    array = np.asarray(observations[key])
    if array.shape != shape:
        raise BadValue(
            f"a batch of {key!r} in the {encoding!r} encoding must have shape {shape}, "
            f"not {array.shape}"
        )
    return np.require(array, dtype, ["C", "W"])


def unwrapped(policy: Any) -> Any:
    return policy._policy if type(policy) is WithAct else policy


def is_batched(policy: Any) -> bool:
    """Does `act_batch` play?"""
    return hasattr(unwrapped(policy), "encoding") and _plays_by(unwrapped(policy), "act_batch")


def takes_many_views(policy: Any) -> bool:
    """Does `_act_on_views` play? It is for a policy that needs true piles and large batches."""
    return _plays_by(policy, "_act_on_views")


def _plays_by(policy: Any, method: str) -> bool:
    """Not if a subclass or the object itself has replaced `act` alone."""
    if not hasattr(policy, method):
        return False
    for owner in (policy, *type(policy).__mro__):
        defined = getattr(owner, "__dict__", {}).keys() & {"act", method}
        if defined:
            return method in defined
    return True


def has_memory(policy: Any) -> bool:
    return hasattr(policy, "initial_state")


def takes_seeds(policy: Any) -> bool:
    """Does its `initial_state` ask for a seed for each game?"""
    try:
        return "seeds" in inspect.signature(policy.initial_state).parameters
    except ValueError:  # a compiled function, such as `np.zeros`, may have no signature
        return False


def watches_moves(policy: Any) -> bool:
    return getattr(policy, feed.KEY, False) is True


def is_built_in(policy: Any) -> bool:
    """Is all of its code ours? A user's subclass of a built-in policy is the user's."""
    ours = type(policy).__module__.startswith(_BUILT_IN_HOMES)
    if not ours or not isinstance(policy, BuiltInPolicy):
        return False
    return not policy._calls_user_code and not vars(policy).keys() & _METHODS


def built_in_version(policy: Any) -> str | None:
    """The name of a policy that ships with Ripple. A network that a user has trained has none."""
    policy = unwrapped(policy)
    return vars(type(policy)).get("name") if is_built_in(policy) else None


# Not all of `ripple_agents`: users' files load as modules of `ripple_agents.user_code`.
_BUILT_IN_HOMES = ("ripple_env.policies.", "ripple_agents.policies.")
_METHODS = {"act", "act_batch", "reset"}


def checked_policy(policy: Any) -> Policy:
    methods = [name for name in ("act", "act_batch") if callable(getattr(policy, name, None))]
    if not methods and hasattr(policy, "get_vec_normalize_env"):
        raise BadType("an SB3 model is no policy by itself: give ripple_agents.from_sb3(model)")
    if isinstance(policy, type) or not methods:
        raise BadType(
            f"a policy must be an object with an act(view) or act_batch method, not {policy!r}"
        )
    if is_batched(policy):
        encoding_named(policy.encoding)
    elif "act" not in methods:
        raise BadType(f"{label_of(policy)} has act_batch, so it needs an `encoding` attribute")
    checked: Policy = policy
    return checked


def label_of(policy: Any) -> str:
    """The policy's own name, or else that of its class."""
    policy = unwrapped(policy)
    name = getattr(policy, "name", "")
    if isinstance(policy, BuiltInPolicy) and not is_built_in(policy):
        inherited = [vars(base).get("name") for base in type(policy).__mro__[1:]]
        name = "" if name in inherited else name  # a subclass of greedy is not greedy
    return str(name or type(policy).__name__)


def told_apart(label: str, taken: Collection[str]) -> str:
    """The label, with a number after it if it is taken."""
    numbered = (f"{label} #{number}" for number in itertools.count(2))
    return next(each for each in itertools.chain([label], numbered) if each not in taken)
