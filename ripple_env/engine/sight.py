"""What a seat can see: the "cards" encoding and the two masks.

Every other observation is made from these, so this is the one place that hides cards.
"""

import numpy as np

from ..core.actions import ACTIONS
from ..core.cards import MAX_PLAYERS, NO_CARD, SLOTS
from ..core.types import Array
from .jit import copy, inline
from .state import (
    ALL_SLOTS,
    BOTTOM,
    CLOSER,
    HELD,
    HELD_FROM_STOCK,
    MOVER,
    NOBODY,
    OBSERVER,
    PLAYERS,
    RESHUFFLED,
    SEAT_SIZE,
    STOCK_COUNTS,
    STOCK_SIZE,
    TABLE_SIZE,
    UNSEEN,
    State,
)

THE_MOVER = -1  # in place of a seat
# The full state: the "cards" encoding from seat 0 with nothing hidden, and then these.
TRUE_GRIDS = TABLE_SIZE
STOCK_ORDER = TRUE_GRIDS + MAX_PLAYERS * SLOTS
FULL_STATE_SIZE = STOCK_ORDER + BOTTOM

_SEATS = range(MAX_PLAYERS)
# (players, observer, place): the seat that is so many places to the left. Empty seats stay put.
SEAT_ORDER = np.array(
    [
        [
            [(seat + place) % players if place < players else place for place in _SEATS]
            for seat in _SEATS
        ]
        for players in range(MAX_PLAYERS + 1)
    ],
    np.uint8,
)
_BITS = (np.arange(ALL_SLOTS + 1)[:, None] >> np.arange(SLOTS) & 1).astype(np.int8).ravel()


@inline
def _relative_seat(table: Array, observer: int, seat: int) -> int:
    """Return how many places to the observer's left a seat is."""
    return int(seat - observer + table[PLAYERS] * (seat < observer))


@inline
def encode_cards(state: State, seat: int, out: Array) -> None:
    """Write a seat's "cards" observation: the table rotated to it, without any private card."""
    table = state["table"]
    for place in range(MAX_PLAYERS):
        owner = SEAT_ORDER[table[PLAYERS], seat, place]
        copy(out, place * SEAT_SIZE, table, owner * SEAT_SIZE, SEAT_SIZE)
    copy(out, UNSEEN, table, UNSEEN, TABLE_SIZE - UNSEEN)
    out[OBSERVER] = seat
    out[MOVER] = _relative_seat(table, seat, table[MOVER])
    out[CLOSER] = NOBODY if table[CLOSER] == NOBODY else _relative_seat(table, seat, table[CLOSER])
    if seat != table[MOVER] and table[HELD_FROM_STOCK]:
        out[HELD] = NO_CARD
        out[UNSEEN + table[HELD]] += 1
        out[STOCK_COUNTS + table[HELD]] += table[RESHUFFLED]


@inline
def encode_action_mask(state: State, seat: int, out: Array) -> None:
    """Write a seat's action mask, which is all zeros unless the seat is to move."""
    legal = state["legal"] if seat == state["table"][MOVER] else 0
    copy(out, 0, _BITS, (legal & ALL_SLOTS) * SLOTS, SLOTS)
    copy(out, SLOTS, _BITS, (legal >> SLOTS) * SLOTS, ACTIONS - SLOTS)


@inline
def encode_observation_mask(state: State, seat: int, out: Array) -> None:
    """Write 1 for each face-up slot, starting with this seat's grid."""
    players = state["table"][PLAYERS]
    for place in range(MAX_PLAYERS):
        down = state["down"][SEAT_ORDER[players, seat, place]] if place < players else ALL_SLOTS
        copy(out, place * SLOTS, _BITS, (down ^ ALL_SLOTS) * SLOTS, SLOTS)


@inline
def observe(state: State, seat: int, cards: Array, face_up: Array, legal: Array) -> None:
    """Write the "cards" observation and both masks, for a seat or for THE_MOVER."""
    if seat == THE_MOVER:
        seat = state["table"][MOVER]
    encode_cards(state, seat, cards)
    encode_observation_mask(state, seat, face_up)
    encode_action_mask(state, seat, legal)


@inline
def encode_full_state(state: State, out: Array) -> None:
    """Write every card, including the hidden ones. `out` starts filled with NO_CARD."""
    table = state["table"]
    copy(out, 0, table, 0, TABLE_SIZE)
    for seat in range(table[PLAYERS]):
        for slot in range(SLOTS):
            out[TRUE_GRIDS + seat * SLOTS + slot] = state["grids"][seat, slot]
    for depth in range(table[STOCK_SIZE]):
        out[STOCK_ORDER + depth] = state["loose"][table[STOCK_SIZE] - 1 - depth]
