"""The interface that every encoding implements."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from ..core.actions import ACTIONS
from ..core.cards import MAX_PLAYERS, SLOTS
from ..core.types import Array, Observation

TABLE_SLOTS = MAX_PLAYERS * SLOTS


class Encoding(NamedTuple):
    """The size, type and bounds of one kind of observation, and the kernels that write it."""

    size: int
    dtype: type[Any]
    low: float | Array
    high: float | Array
    observe_one: Callable[..., None]  # (records, seat, *arrays), for an array of one record
    observe_many: Callable[..., None]  # (records, rows, seats, *arrays)
    convert: Callable[..., None]  # (cards, out), from a batch in the "cards" encoding

    def layout(self, *batch: int) -> dict[str, tuple[tuple[int, ...], type]]:
        """Return the shape and type of each array, in the order that the kernels take them."""
        return {
            "observation": ((*batch, self.size), self.dtype),
            "observation_mask": ((*batch, TABLE_SLOTS), np.int8),
            "action_mask": ((*batch, ACTIONS), np.int8),
        }

    def empty(self, *batch: int) -> Observation:
        """Allocate an uninitialised observation, or a batch of them with the shape `batch`."""
        return {key: np.empty(*form) for key, form in self.layout(*batch).items()}

    def from_cards(self, cards: Array) -> Array:
        """Encode a batch of "cards" rows that the engine wrote."""
        out = np.empty((len(cards), self.size), self.dtype)
        self.convert(cards, out)
        return out

    def box(self) -> spaces.Box:
        """Return the space of the "observation" array alone."""
        return spaces.Box(self.low, self.high, (self.size,), self.dtype)

    def space(self) -> spaces.Dict:
        """Return the space of a whole observation, with its two masks."""
        return spaces.Dict(
            observation=self.box(),
            observation_mask=spaces.MultiBinary(TABLE_SLOTS),
            action_mask=spaces.MultiBinary(ACTIONS),
        )
