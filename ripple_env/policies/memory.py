"""The state of a policy with memory: a row for each seat of each game."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core.errors import BadType, BadValue
from ..core.types import Array

_ONLY_ARRAY = None  # the key of a state that is no dict


class StateRows:
    def __init__(self, rows: int) -> None:
        self._rows = rows
        self._arrays: dict[Any, Array] = {}

    def read(self, rows: Array) -> Array | dict[Any, Array]:
        state = {key: array[rows] for key, array in self._arrays.items()}
        return state.get(_ONLY_ARRAY, state)

    def write(self, rows: Array, state: Any, source: str) -> None:
        """Keep the state that the policy's method `source` returned for these rows."""
        parts = state if isinstance(state, Mapping) else {_ONLY_ARRAY: state}
        if self._arrays and parts.keys() != self._arrays.keys():
            raise BadValue(f"{source} returned a state with other keys than the first state had")
        arrays = {key: self._checked(key, part, len(rows), source) for key, part in parts.items()}
        for key, array in arrays.items():
            kept = self._arrays.get(key)
            if kept is None:
                kept = np.zeros((self._rows, *array.shape[1:]), array.dtype)
            # Widen the type if need be, so that a state always comes back as it was handed in.
            self._arrays[key] = kept.astype(np.result_type(kept, array), copy=False)
            self._arrays[key][rows] = array

    def _checked(self, key: Any, part: Any, rows: int, source: str) -> Array:
        what = "a state" if key is _ONLY_ARRAY else f"a state whose {key!r} is"
        if not hasattr(part, "__array__"):
            raise BadType(
                f"{source} must return its state as an array or a dict of arrays, "
                f"not {type(part).__name__}"
            )
        array = np.asarray(part)
        expected = (rows, *self._arrays.get(key, array).shape[1:])
        if array.shape != expected:
            raise BadValue(
                f"{source} returned {what} of shape {array.shape}, but a state has one row a "
                f"game, so it must have shape {expected}"
            )
        return array
