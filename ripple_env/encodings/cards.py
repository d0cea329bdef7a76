"""The "cards" encoding: the raw table, as integers. `engine.state` names its entries."""

import numpy as np
from gymnasium import spaces

from ..core.actions import Phase
from ..core.cards import MAX_PLAYERS, NO_CARD, RANKS, SLOTS
from ..core.rules import LIMITS
from ..core.types import Array
from ..engine import state as s
from ..engine.jit import kernel
from ..engine.sight import FULL_STATE_SIZE, observe
from .encoding import Encoding


def _bounds() -> tuple[Array, Array]:
    """Return the lowest and highest value of each entry of the "cards" encoding."""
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


@kernel
def _observe_one(states: Array, seat: int, cards: Array, face_up: Array, legal: Array) -> None:
    observe(states[0], seat, cards, face_up, legal)


@kernel
def _observe_many(
    states: Array, rows: Array, seats: Array, cards: Array, face_up: Array, legal: Array
) -> None:
    for index in range(len(rows)):
        observe(states[rows[index]], seats[index], cards[index], face_up[index], legal[index])


def _convert(cards: Array, out: Array) -> None:
    """Copy a batch of "cards" observations, which need no conversion."""
    out[:] = cards


CARDS = Encoding(s.TABLE_SIZE, np.int16, *_bounds(), _observe_one, _observe_many, _convert)


def state_space() -> spaces.Box:
    """Return the space of `state()`: a "cards" observation, followed by the hidden ranks."""
    ranks = (0, FULL_STATE_SIZE - s.TABLE_SIZE)
    return spaces.Box(
        np.pad(CARDS.low, ranks, constant_values=NO_CARD),
        np.pad(CARDS.high, ranks, constant_values=RANKS - 1),
        dtype=np.int16,
    )
