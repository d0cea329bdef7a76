"""Prepare observations for a Stable-Baselines3 model in the form that it had in training."""

import copy
import itertools
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium import spaces

from ripple_env.core.actions import Phase
from ripple_env.core.cards import MAX_PLAYERS, MIN_PLAYERS
from ripple_env.core.errors import RippleTypeError, RippleValueError
from ripple_env.core.types import Array, Observation
from ripple_env.encodings import ENCODINGS, get_encoding, onehot
from ripple_env.engine import feature_layout
from ripple_env.policies import feed

from ..networks.examples import few_positions
from ..networks.signature import shapes_of
from ..user_code import pickling

_MOVES_TABLE_SIZES = (None, *range(MIN_PLAYERS, MAX_PLAYERS + 1))  # None is for no opponents' moves
_PHASE_STARTS = {"features": feature_layout.PHASE, "onehot": onehot.PHASE}


class ModelInputs:
    """Converts our observations to a model's: a Dict, the Box alone, or the Dict flattened."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        """Find the encoding and the form that match a model's observation space."""
        self._is_dict = isinstance(space, spaces.Dict)
        self._normaliser: dict[str, Any] | None = None
        model_shapes = shapes_of(space)
        for players, (encoding, form) in itertools.product(_MOVES_TABLE_SIZES, ENCODINGS.items()):
            moves = {feed.OPPONENT_MOVES_KEY: feed.moves_space(players)} if players else {}
            self.encoding, full_space = (
                encoding,
                spaces.Dict([*form.space().items(), *moves.items()]),
            )
            self._keys = list(full_space)  # in the order in which `FlattenObservation` joins them
            if isinstance(model_shapes, dict):
                if (
                    "observation" in model_shapes
                    and model_shapes.items() <= shapes_of(full_space).items()
                ):
                    self._keys = list(model_shapes)
                    return
            elif model_shapes == (spaces.flatdim(full_space),):
                return
            elif model_shapes == (form.size + sum(map(spaces.flatdim, moves.values())),):
                self._keys = ["observation", *moves]
                return
        known = "; ".join(
            f"{name} is {(form.size,)}, or {(spaces.flatdim(form.space()),)} flattened"
            for name, form in ENCODINGS.items()
        )
        raise RippleValueError(
            "the model was not trained on Ripple's observations: it takes the shape "
            f"{model_shapes}, "
            f"but {known}. For a wrapper's observations, give from_sb3 preprocess=. Stacked "
            "frames cannot be played that way; write a policy with initial_state"
        )

    @property
    def opponent_moves(self) -> bool:
        return feed.OPPONENT_MOVES_KEY in self._keys

    def ignore_opponent_moves(self) -> None:
        """Stop asking for the opponents' moves, for a network that does not read them."""
        if self._is_dict and self.opponent_moves:
            self._keys.remove(feed.OPPONENT_MOVES_KEY)

    def normalise_as(self, wrapper: Any, is_truncated: bool) -> None:
        """Follow a `VecNormalize`'s statistics, which it updates in place.

        Args:
            wrapper: The `VecNormalize`.
            is_truncated: The model stored normalised values in arrays of their space's type.
        """
        if wrapper.norm_obs:
            moments, space = wrapper.obs_rms, wrapper.observation_space
            parts = (
                {key: space[key] for key in moments} if self._is_dict else {"observation": space}
            )
            for key, part in parts.items():
                if is_truncated and part.dtype.kind != "f":
                    raise RippleValueError(
                        f"Cannot play the model: VecNormalize normalised {key!r}, which SB3's "
                        "rollout buffer stores as integers, so it learned from truncated values. "
                        "Make that float32 before VecNormalize gets it, or do not normalise it."
                    )
            self._normaliser = {
                "moments": moments if self._is_dict else {None: moments},
                "epsilon": wrapper.epsilon,
                "clip": wrapper.clip_obs,
            }

    def prepare(self, observations: Observation) -> Array | Observation:
        """Convert a batch of our observations to the model's input."""
        if self._is_dict:
            return {key: self._normalised(observations[key], key) for key in self._keys}
        parts = [observations[key].reshape(len(observations[key]), -1) for key in self._keys]
        return self._normalised(np.concatenate(parts, axis=1))

    def could_be_unchanged(self, batch: Array | Observation) -> bool:
        """Return whether an unwrapped environment could have given this batch of inputs."""
        form = ENCODINGS[self.encoding]
        if isinstance(batch, Mapping):
            values = batch["observation"]
        else:
            before = self._keys[: self._keys.index("observation")]
            start = sum(form.layout()[key][0][0] for key in before)
            values = batch[:, start : start + form.size]
        if ((values < form.low) | (values > form.high)).any():
            return False
        if self.encoding not in _PHASE_STARTS:
            return bool((values == values.round()).all())
        phases = values[:, _PHASE_STARTS[self.encoding] :][:, : len(Phase)]
        return bool((np.sort(phases) == np.eye(len(Phase))[-1]).all())

    def _normalised(self, values: Array, key: str | None = None) -> Array:
        """Normalise one key's values as `VecNormalize` would, if it was used on that key."""
        if self._normaliser is None or key not in self._normaliser["moments"]:
            return values
        moments, clip = self._normaliser["moments"][key], self._normaliser["clip"]
        scaled = (values - moments.mean) / np.sqrt(moments.var + self._normaliser["epsilon"])
        normalised: Array = np.clip(scaled, -clip, clip).astype(np.float32)
        return normalised


class PreprocessedInputs(ModelInputs):
    """Turns our observations into a model's through a user's function, one at a time.

    Args:
        space: The model's observation space.
        preprocess: Maps an observation of the unwrapped environment to the model's input.
        form: That environment's `encoding`, `flat`, `opponent_moves` and `players`.
    """

    def __init__(
        self, space: spaces.Space[Any], preprocess: Callable[[Any], Any], form: Mapping[str, Any]
    ) -> None:
        if not callable(preprocess):
            raise RippleTypeError(
                f"preprocess must be a function of an observation, not {preprocess!r:.60}"
            )
        if "encoding" not in form:
            raise RippleValueError("Cannot tell what preprocess takes: give encoding= as well.")
        self._is_dict, self._normaliser = isinstance(space, spaces.Dict), None
        self._preprocess, self._is_flat = preprocess, form.get("flat", False)
        self.encoding, self._keys = form["encoding"], list(get_encoding(form["encoding"]).space())
        if form.get("opponent_moves"):
            self._keys.append(feed.OPPONENT_MOVES_KEY)
        table = form.get("players", MIN_PLAYERS) if self.opponent_moves else None
        try:
            sample = self.prepare(few_positions(self.encoding, table))
        except Exception as error:  # whatever the user's function raises
            error.add_note(
                f"preprocess was given {'a Box' if self._is_flat else 'a dict'} of "
                f"{self.encoding!r}. Give encoding=, flat= or opponent_moves= for another form."
            )
            raise
        shapes = (
            {key: array.shape[1:] for key, array in sample.items()}
            if isinstance(sample, dict)
            else sample.shape[1:]
        )
        if shapes != shapes_of(space):
            raise RippleValueError(
                f"Cannot play the model: it takes the shape {shapes_of(space)}, but from "
                f"{self.encoding!r} preprocess gives {shapes}. Check encoding= and flat=."
            )

    def ignore_opponent_moves(self) -> None:
        """Do nothing, since the user's function may read them."""

    def prepare(self, observations: Observation) -> Array | Observation:
        results = []
        for row in range(len(observations["action_mask"])):
            observation: Any = {key: observations[key][row].copy() for key in self._keys}
            if self._is_flat:
                parts = [
                    observation[key].ravel()
                    for key in ("observation", feed.OPPONENT_MOVES_KEY)
                    if key in observation
                ]
                observation = np.concatenate(parts)
            results.append(copy.deepcopy(self._preprocess(observation)))  # it may reuse an array
        if not isinstance(results[0], Mapping):
            return self._normalised(np.stack(results))
        return {
            key: self._normalised(np.stack([result[key] for result in results]), key)
            for key in results[0]
        }

    def could_be_unchanged(self, batch: Array | Observation) -> bool:
        """Return True, since the user's function may return any values."""
        return True

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Copy all but the function, since a wrapper's method would bring its environment along."""
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self), _normaliser=copy.deepcopy(self._normaliser, memo))
        return duplicate

    def __getstate__(self) -> dict[str, Any]:
        if not isinstance(self._preprocess, FunctionType):
            return vars(self)
        # SubprocVecEnv sends an opponent with the standard pickle, which cannot take a lambda.
        return vars(self) | {"_preprocess": pickling.Sealed(pickling.dumps(self._preprocess))}


def form_of_observations(model: Any, preprocess: Any) -> dict[str, Any]:
    """Return the `encoding`, `flat`, `opponent_moves` and `players` of a model's environment.

    They come from the wrapper whose method `preprocess` is, or else from the model's environment.
    The result is empty if there is neither.
    """
    names = ("encoding", "flat", "opponent_moves", "rules")
    wrapper, env = getattr(preprocess, "__self__", None), model.get_env()
    if isinstance(wrapper, gymnasium.Env) and all(
        hasattr(wrapper.unwrapped, name) for name in names
    ):
        form = {name: getattr(wrapper.unwrapped, name) for name in names}
    elif env is not None and all(map(env.has_attr, names)):
        form = {name: env.get_attr(name, 0)[0] for name in names}
    else:
        return {}
    return {"players": form.pop("rules").players, **form}
