"""What a Stable-Baselines3 model was shown in training, so that it is shown the same in play."""

import itertools
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from ripple_env.core.actions import Phase
from ripple_env.core.cards import MAX_PLAYERS, MIN_PLAYERS
from ripple_env.core.errors import BadValue
from ripple_env.core.types import Array, Observation
from ripple_env.encodings import ENCODINGS, onehot
from ripple_env.engine import feature_layout
from ripple_env.policies import feed

_TABLES = (None, *range(MIN_PLAYERS, MAX_PLAYERS + 1))  # whose opponents' moves a model may see
_PHASE_STARTS = {"features": feature_layout.PHASE, "onehot": onehot.PHASE}


class ModelInputs:
    """Turns our observations into a model's: a Dict, the Box alone, or the Dict flattened."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        self._is_dict = isinstance(space, spaces.Dict)
        self._normaliser: dict[str, Any] | None = None
        theirs = _shapes(space)
        for players, (encoding, form) in itertools.product(_TABLES, ENCODINGS.items()):
            moves = {feed.KEY: feed.moves_space(players)} if players else {}
            self.encoding, ours = encoding, spaces.Dict([*form.space().items(), *moves.items()])
            self._keys = list(ours)  # in the order in which `FlattenObservation` joins them
            if isinstance(theirs, dict):
                if "observation" in theirs and theirs.items() <= _shapes(ours).items():
                    self._keys = list(theirs)
                    return
            elif theirs == (spaces.flatdim(ours),):
                return
            elif theirs == (form.size + sum(map(spaces.flatdim, moves.values())),):
                self._keys = ["observation", *moves]
                return
        known = "; ".join(
            f"{name} is {(form.size,)}, or {(spaces.flatdim(form.space()),)} flattened"
            for name, form in ENCODINGS.items()
        )
        raise BadValue(
            f"the model was not trained on Ripple's observations: it takes the shape {theirs}, "
            f"but {known}. Stacked frames cannot be played; write a policy with initial_state"
        )

    @property
    def opponent_moves(self) -> bool:
        return feed.KEY in self._keys

    def normalise_as(self, wrapper: Any) -> None:
        """Follow a `VecNormalize`'s statistics, which it updates in place."""
        if wrapper.norm_obs:
            moments = wrapper.obs_rms
            space = wrapper.observation_space
            space = space["observation"] if self._is_dict else space
            if space.dtype.kind != "f" and (not self._is_dict or "observation" in moments):
                _warn_of_integers()
            self._normaliser = {
                "moments": moments if self._is_dict else {None: moments},
                "epsilon": wrapper.epsilon,
                "clip": wrapper.clip_obs,
            }

    def prepare(self, observations: Observation) -> Array | Observation:
        if self._is_dict:
            return {key: self._normalised(observations[key], key) for key in self._keys}
        parts = [observations[key].reshape(len(observations[key]), -1) for key in self._keys]
        return self._normalised(np.concatenate(parts, axis=1))

    def could_be_unchanged(self, seen: Array | Observation) -> bool:
        """Could an environment have given this batch of the model's inputs, as it is?"""
        form = ENCODINGS[self.encoding]
        if isinstance(seen, Mapping):
            values = seen["observation"]
        else:
            before = self._keys[: self._keys.index("observation")]
            start = sum(form.layout()[key][0][0] for key in before)
            values = seen[:, start : start + form.size]
        if ((values < form.low) | (values > form.high)).any():
            return False
        if self.encoding not in _PHASE_STARTS:
            return bool((values == values.round()).all())
        phases = values[:, _PHASE_STARTS[self.encoding] :][:, : len(Phase)]
        return bool((np.sort(phases) == np.eye(len(Phase))[-1]).all())

    def _normalised(self, values: Array, key: str | None = None) -> Array:
        if self._normaliser is None or key not in self._normaliser["moments"]:
            return values
        moments, clip = self._normaliser["moments"][key], self._normaliser["clip"]
        scaled = (values - moments.mean) / np.sqrt(moments.var + self._normaliser["epsilon"])
        normalised: Array = np.clip(scaled, -clip, clip).astype(np.float32)
        return normalised


def _warn_of_integers() -> None:
    warnings.warn(
        'Under VecNormalize, SB3 stores encoding="cards" as integers, so the model learns '
        'from the whole parts of the normalised values. Train with "features" or "onehot", or '
        "with norm_obs=False, or make the observations float32 before VecNormalize gets them.",
        stacklevel=4,
    )


def _shapes(space: spaces.Space[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: value.shape for key, value in space.items()}
    return space.shape
