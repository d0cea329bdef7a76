"""Argument checks. Each raises an error that names the argument.

Compiled kernels do not check their input, so their callers use these first.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .errors import RippleTypeError, RippleValueError


def check_int(name: str, value: object, low: int, high: int) -> int:
    """Return `value` as an int, if it is an integer from `low` to `high`."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise RippleTypeError(f"{name} must be an integer from {low} to {high}, not {value!r}")
    if not low <= value <= high:
        raise RippleValueError(f"{name} must be from {low} to {high}, not {value}")
    return int(value)


def check_int_array(
    name: str, values: ArrayLike, shape: tuple[int, ...], low: int, high: int
) -> NDArray[np.int64]:
    """Return `values` as a new int64 array, if all are integers from `low` to `high`."""
    array = np.asarray(values)
    if array.shape != shape:
        raise RippleValueError(f"{name} must have shape {shape}, not {array.shape}")
    if array.size and array.dtype.kind not in "iu":
        raise RippleTypeError(f"{name} must be integers from {low} to {high}, not {array.dtype}")
    if array.size and (array.min() < low or array.max() > high):
        outside = array[(array < low) | (array > high)][0]
        raise RippleValueError(f"{name} must be from {low} to {high}, not {outside}")
    return array.astype(np.int64, order="C")


def check_bool(name: str, value: object) -> bool:
    """Return `value` as a bool, if it is a Python or NumPy boolean."""
    if not isinstance(value, bool | np.bool_):
        raise RippleTypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    """Raise an error that lists the choices, unless `value` is one of them."""
    if value not in tuple(choices):
        raise RippleValueError(
            f"unknown {name} {value!r}: choose from {', '.join(map(repr, choices))}"
        )
