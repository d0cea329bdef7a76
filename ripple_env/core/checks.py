"""Checks of arguments. Kernels trust what they are given, so their callers check it first."""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .errors import BadType, BadValue


def whole_number(name: str, value: object, low: int, high: int) -> int:
    """Return `value` as an int, if it is an integer from `low` to `high`."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise BadType(f"{name} must be an integer from {low} to {high}, not {value!r}")
    if not low <= value <= high:
        raise BadValue(f"{name} must be from {low} to {high}, not {value}")
    return int(value)


def whole_numbers(
    name: str, values: ArrayLike, shape: tuple[int, ...], low: int, high: int
) -> NDArray[np.int64]:
    """Return `values` as a new int64 array, if all are integers from `low` to `high`."""
    array = np.asarray(values)
    if array.shape != shape:
        raise BadValue(f"{name} must have shape {shape}, not {array.shape}")
    if array.size and array.dtype.kind not in "iu":
        raise BadType(f"{name} must be integers from {low} to {high}, not {array.dtype}")
    if array.size and (array.min() < low or array.max() > high):
        stray = array[(array < low) | (array > high)][0]
        raise BadValue(f"{name} must be from {low} to {high}, not {stray}")
    return array.astype(np.int64, order="C")


def true_or_false(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise BadType(f"{name} must be True or False, not {value!r}")
    return bool(value)


def one_of(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in tuple(choices):
        raise BadValue(f"unknown {name} {value!r}: choose from {', '.join(map(repr, choices))}")
