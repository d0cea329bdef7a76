"""The "features" encoding, rearranged into the inputs of the network's first layers.

Matrices have their rows by slot or column first, and by game within that, so that sums over the
slots are sums of blocks. Opponents get rows only where they exist.
"""

from typing import Any, NamedTuple

import numpy as np

from ripple_env.core.cards import COLUMNS, MAX_PLAYERS, SLOTS
from ripple_env.core.types import Array
from ripple_env.engine import feature_layout as f
from ripple_env.engine.jit import inline, kernel, python_function, subroutine
from ripple_env.engine.lanes import LANES, Lanes, load, store
from ripple_env.engine.state import partner

from .layers import (
    COLUMN_INPUTS,
    ONE_SLOT,
    OPPONENTS,
    ORDER_INPUTS,
    OWN_INPUTS,
    PLACES,
    POSITION,
    SEAT_INPUTS,
    SUMMARY,
    TABLE_INPUTS,
    URGENCY,
)

COLUMN_POSITIONS = np.array([[1, 0], [0, 0], [0, 1], [0, 0], [1, 0]], np.float32)
ALL_DOWN = np.float32(SLOTS / COLUMNS)  # a seat's "face_down" feature with no card face up
_NEIGHBOURS = (np.eye(COLUMNS, k=1) + np.eye(COLUMNS, k=-1)).astype(np.float32)


class Inputs(NamedTuple):
    """The inputs of some games, as the network in torch takes them."""

    own: Any  # (10, games, OWN_INPUTS)
    table: Any  # (games, TABLE_INPUTS)
    columns: Any  # (5, opponents, COLUMN_INPUTS)
    seats: Any  # (opponents, SEAT_INPUTS)
    order: Any  # (opponents, ORDER_INPUTS), which version 0 ignores
    game: Any  # (opponents,): the game that each is in
    place: Any  # (opponents,): 0 for the next seat, and so on
    first: Any  # (games,): the row of the game's next seat
    present: Any  # (games, 6, 1): 1 where there is a seat
    neighbours: Any  # (5, 5)

    def part(self, games: slice, opponents: slice) -> "Inputs":
        """Return the inputs of a slice of the games, given the slice of their opponents."""
        return Inputs(
            self.own[:, games],
            self.table[games],
            self.columns[:, opponents],
            self.seats[opponents],
            self.order[opponents],
            self.game[opponents] - games.start,
            self.place[opponents],
            self.first[games] - opponents.start,
            self.present[games],
            self.neighbours,
        )


def arrange(features: Array, rows: Array | None = None) -> Inputs:
    """Rearrange some rows of a C-contiguous float32 batch of features; by default, all."""
    rows = np.arange(len(features)) if rows is None else rows
    game, place = np.empty((2, len(rows) * OPPONENTS), np.int64)
    opponents = _find_opponents(features, rows, game, place)
    game, place = game[:opponents], place[:opponents]
    own = np.empty((SLOTS, len(rows), OWN_INPUTS), np.float32)
    table = np.empty((len(rows), TABLE_INPUTS), np.float32)
    columns = np.empty((COLUMNS, opponents, COLUMN_INPUTS), np.float32)
    seats = np.empty((opponents, SEAT_INPUTS), np.float32)
    as_matrices = own.reshape(-1, OWN_INPUTS), table, columns.reshape(-1, COLUMN_INPUTS), seats
    _write_inputs(features, rows, game, place, *as_matrices)
    order = np.zeros((opponents, ORDER_INPUTS), np.float32)
    _write_order(features, rows, game, place, order)
    present = np.zeros((len(rows), MAX_PLAYERS, 1), np.float32)
    present[:, 0] = present[game, place + 1] = 1
    first = np.flatnonzero(place == 0)
    return Inputs(own, table, columns, seats, order, game, place, first, present, _NEIGHBOURS)


@subroutine
def find_opponents(features: Array, rows: Array, game: Array, place: Array) -> int:
    """Write each opponent's game and place, and return how many there are."""
    count = 0
    for index in range(len(rows)):
        for other in range(OPPONENTS):
            present = features[rows[index], f.SEATS + (other + 1) * f.SEAT_WIDTH + f.SEAT_PRESENT]
            if other > 0 and not present > 0:  # there is always one, whatever the array holds
                break
            game[count], place[count] = index, other
            count += 1
    return count


@inline
def _copy(target: Array, at: int, source: Array, start: int, count: int) -> None:
    """Copy `count` values from `source[start:]` to `target[at:]`."""
    for done in range(0, count, LANES):
        size = min(LANES, count - done)
        store(target, at + done, size, load(source, start + done, size))


@inline
def _write_own(observation: Array, index: int, own: Array, table: Array) -> None:
    """Write one game's inputs for the observer's slots and for the table."""
    _copy(table[index], 0, observation, 0, f.PLACEMENTS)
    _copy(table[index], f.PLACEMENTS, observation, f.SEATS + f.SEAT_PRESENT, SUMMARY)
    for slot in range(SLOTS):
        out = own[slot * len(table) + index]
        for half, source in enumerate((slot, partner(slot))):
            at = half * ONE_SLOT
            _copy(out, at, observation, f.SEATS + source * f.SLOT_WIDTH, f.SLOT_WIDTH)
            placement = f.PLACEMENTS + source * f.PLACEMENT_WIDTH
            _copy(out, at + f.SLOT_WIDTH, observation, placement, f.PLACEMENT_WIDTH)
        _copy(out, 2 * ONE_SLOT, COLUMN_POSITIONS[slot % COLUMNS], 0, POSITION)


@inline
def _column(seat: Array, column: int) -> Lanes:
    """Return the sum of a column's two slots, or zeros for a column beyond the edge."""
    at = min(max(column, 0), COLUMNS - 1) * f.SLOT_WIDTH
    both = load(seat, at, f.SLOT_WIDTH) + load(seat, at + COLUMNS * f.SLOT_WIDTH, f.SLOT_WIDTH)
    return both * (0 <= column < COLUMNS)


@subroutine
def write_inputs(
    features: Array,
    rows: Array,
    game: Array,
    place: Array,
    own: Array,
    table: Array,
    columns: Array,
    seats: Array,
) -> None:
    """Fill the input matrices `own`, `table`, `columns` and `seats` from the features."""
    for index in range(len(seats)):
        observation = features[rows[game[index]]]
        if place[index] == 0:
            _write_own(observation, game[index], own, table)
        seat = observation[f.SEATS + (place[index] + 1) * f.SEAT_WIDTH :]
        for column in range(COLUMNS):
            out = columns[column * len(seats) + index]
            beside = _column(seat, column - 1) + _column(seat, column + 1)
            store(out, 0, f.SLOT_WIDTH, _column(seat, column))
            store(out, f.SLOT_WIDTH, f.SLOT_WIDTH, beside)
            _copy(out, 2 * f.SLOT_WIDTH, COLUMN_POSITIONS[column], 0, POSITION)
        _copy(seats[index], 0, seat, f.SEAT_PRESENT, SUMMARY)
        seats[index, SUMMARY] = place[index] == 0
        seats[index, SUMMARY + 1] = index + 1 == len(seats) or game[index + 1] != game[index]


@inline
def _with_urgency(out: Array, so_far: Array, seat: Array) -> None:
    """Write the running maxima of the `URGENCY` features, with one more seat included."""
    out[0] = max(so_far[0], seat[f.SEAT_CLOSER])
    out[1] = max(so_far[1], seat[f.SEAT_ONE_LEFT])
    out[2] = max(so_far[2], 1 - seat[f.SEAT_FACE_DOWN] / ALL_DOWN)


@subroutine
def write_order(features: Array, rows: Array, game: Array, place: Array, order: Array) -> None:
    """Describe each opponent's place in the turn order, into a zeroed matrix."""
    following, before, after = PLACES, PLACES + 1, PLACES + 1 + URGENCY
    for index in range(len(order)):
        previous = features[rows[game[index]], f.SEATS + place[index] * f.SEAT_WIDTH :]
        so_far = order[index - (place[index] > 0), before:]
        _with_urgency(order[index, before:], so_far, previous)
        if place[index] > 0:
            order[index, place[index] - 1] = 1
    for index in range(len(order) - 1, 0, -1):
        if place[index] > 0:
            seat = features[rows[game[index]], f.SEATS + (place[index] + 1) * f.SEAT_WIDTH :]
            _with_urgency(order[index - 1, after:], order[index, after:], seat)
            order[index - 1, following] = order[index, following] + 1 / PLACES


_write_order = kernel(python_function(write_order))
_find_opponents = kernel(python_function(find_opponents))
_write_inputs = kernel(python_function(write_inputs))
