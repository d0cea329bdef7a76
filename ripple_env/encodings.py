"""The shapes, spaces and arrays of observations."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from gymnasium import spaces

from .actions import ACTIONS, Phase
from .cards import MAX_PLAYERS, NO_CARD, RANKS, SLOTS
from .checks import one_of
from .engine import entry, feature_layout
from .engine import state as s
from .engine.jit import Array
from .rules import LIMITS

Observation: TypeAlias = dict[str, Array]
TABLE_SLOTS = MAX_PLAYERS * SLOTS


class Encoding(NamedTuple):
    size: int
    dtype: type[Any]
    see_one: Callable[..., None]
    see_many: Callable[..., None]

    def layout(self, *batch: int) -> dict[str, tuple[tuple[int, ...], type]]:
        """The shape and type of each array, in the order that the kernels take them."""
        return {
            "observation": ((*batch, self.size), self.dtype),
            "observation_mask": ((*batch, TABLE_SLOTS), np.int8),
            "action_mask": ((*batch, ACTIONS), np.int8),
        }

    def empty(self, *batch: int) -> Observation:
        return {key: np.empty(*form) for key, form in self.layout(*batch).items()}


ENCODINGS = {
    "features": Encoding(
        feature_layout.SIZE, np.float32, entry.see_features, entry.see_many_features
    ),
    "cards": Encoding(s.TABLE_SIZE, np.int16, entry.see_cards, entry.see_many_cards),
}


def encoding_named(name: str) -> Encoding:
    one_of("encoding", name, ENCODINGS)
    return ENCODINGS[name]


def features_of(cards: Array) -> Array:
    """The "features" of a batch of "cards" rows that the engine wrote."""
    features = np.empty((len(cards), feature_layout.SIZE), np.float32)
    entry.cards_to_features(cards, features)
    return features


def cards_bounds() -> tuple[Array, Array]:
    """The lowest and highest value of each entry of the "cards" encoding."""
    low, high = np.zeros((2, s.TABLE_SIZE), np.int16)
    seat_low, seat_high = (side[: s.UNSEEN].reshape(MAX_PLAYERS, -1) for side in (low, high))
    seat_low[:, : s.PILE_SIZE], seat_high[:, : s.PILE_SIZE] = NO_CARD, RANKS - 1
    seat_low[:, s.TOTAL], seat_high[:, s.TOTAL] = -s.MAX_SHOWN_TOTAL, s.MAX_SHOWN_TOTAL
    seat_high[:, s.PILE_SIZE], seat_high[:, s.FACE_DOWN] = s.BOTTOM, SLOTS
    high[s.UNSEEN : s.PHASE] = s.COPIES.max()
    high[s.PHASE :] = 1  # the flags
    for index, limits in {
        s.PHASE: (0, Phase.OVER),
        s.MOVER: (0, MAX_PLAYERS - 1),
        s.CLOSER: (s.NOBODY, MAX_PLAYERS - 1),
        s.OBSERVER: (0, MAX_PLAYERS - 1),
        s.HELD: (NO_CARD, RANKS - 1),
        s.STOCK_SIZE: (0, s.BOTTOM),
        s.TURNS: (0, (LIMITS["turn_limit"][1] + 1) * MAX_PLAYERS),
        s.ROUND: (0, LIMITS["max_rounds"][1]),
        s.PLAYERS: LIMITS["players"],
        s.TARGET: LIMITS["target"],
        s.ROUNDS: (0, LIMITS["rounds"][1]),
        s.FIVE_PAIR_BONUS: LIMITS["five_pair_bonus"],
        s.TURN_LIMIT: LIMITS["turn_limit"],
        s.MAX_ROUNDS: LIMITS["max_rounds"],
    }.items():
        low[index], high[index] = limits
    return low, high


def observation_space(encoding: str) -> spaces.Dict:
    box: spaces.Space[Array]
    if encoding == "cards":
        box = spaces.Box(*cards_bounds(), dtype=np.int16)
    else:
        box = spaces.Box(-feature_layout.BOUND, feature_layout.BOUND, (feature_layout.SIZE,))
    return spaces.Dict(
        observation=box,
        observation_mask=spaces.MultiBinary(TABLE_SLOTS),
        action_mask=spaces.MultiBinary(ACTIONS),
    )


def state_space() -> spaces.Box:
    low, high = cards_bounds()
    cards = (0, entry.FULL_STATE_SIZE - s.TABLE_SIZE)
    return spaces.Box(
        np.pad(low, cards, constant_values=NO_CARD),
        np.pad(high, cards, constant_values=RANKS - 1),
        dtype=np.int16,
    )
