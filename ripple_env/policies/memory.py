"""The state of a policy with memory: a row for each seat of each game."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core.errors import RippleTypeError, RippleValueError
from ..core.types import Array

_ONLY_ARRAY = None  # the key of a state that is a single array


class StateRows:
    """Stores a recurrent policy's state, which is an array or a dict of arrays, by row."""

    def __init__(self, rows: int) -> None:
        self._rows = rows
        self._arrays: dict[Any, Array] = {}

    def read(self, rows: Array) -> Array | dict[Any, Array]:
        """Return a copy of these rows, in the form in which the policy returned its state."""
        state = {key: array[rows] for key, array in self._arrays.items()}
        return state.get(_ONLY_ARRAY, state)

    def write(self, rows: Array, state: Any, source: str) -> None:
        """Store the state that the policy's method `source` returned for these rows."""
        parts = state if isinstance(state, Mapping) else {_ONLY_ARRAY: state}
        if self._arrays and parts.keys() != self._arrays.keys():
            raise RippleValueError(
                f"{source} returned a state with other keys than the first state had"
            )
        arrays = {
            key: self._check_part(key, part, len(rows), source) for key, part in parts.items()
        }
        for key, array in arrays.items():
            stored = self._arrays.get(key)
            if stored is None:
                stored = np.zeros((self._rows, *array.shape[1:]), array.dtype)
            # Widen the type if need be, so that a state always comes back as it was handed in.
            self._arrays[key] = stored.astype(np.result_type(stored, array), copy=False)
            self._arrays[key][rows] = array

    def _check_part(self, key: Any, part: Any, rows: int, source: str) -> Array:
        """Return one array of a state, if it has one row for each game and its usual shape."""
        what = "a state" if key is _ONLY_ARRAY else f"a state whose {key!r} is"
        if not hasattr(part, "__array__"):
            raise RippleTypeError(
                f"{source} must return its state as an array or a dict of arrays, "
                f"not {type(part).__name__}"
            )
        array = np.asarray(part)
        expected = (rows, *self._arrays.get(key, array).shape[1:])
        if array.shape != expected:
            raise RippleValueError(
                f"{source} returned {what} of shape {array.shape}, but a state has one row per "
                f"game, so it must have shape {expected}"
            )
        return array
