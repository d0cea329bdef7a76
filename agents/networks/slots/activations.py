"""The working memory in which the kernels keep each layer's activations, for one block of games."""

import functools
from typing import Any, NamedTuple

import numpy as np

from ripple_env.core.cards import COLUMNS, SLOTS
from ripple_env.core.types import Array
from ripple_env.engine.jit import CACHE_LINE, inline, matrices, python_function, subroutine
from ripple_env.engine.lanes import LANES

from . import layers as a

BLOCK = 40  # games at a time, so that their activations stay in the cache
MAX_OPPONENT_ROWS = BLOCK * a.OPPONENTS
MAX_ROWS = COLUMNS * MAX_OPPONENT_ROWS  # of any matrix


class Activations(NamedTuple):
    """Matrices with rows for each game, opponent, column or slot, as `inputs.py` orders them."""

    slot_inputs: Array
    slots: Array
    slot_sums: Array  # by column
    beside: Array  # those sums for each column's neighbours
    columns: Array
    questions: Array  # by column
    their_inputs: Array
    their_columns: Array
    seat_inputs: Array  # the sum of its columns, its summary, and its place in the turn order
    seats: Array
    seats_before: Array  # this and the two after `mixed_seats` have no rows in version 0
    mixed_seats: Array
    second_mix: Array
    both_mixes: Array
    seat_outputs: Array
    trunk_inputs: Array  # the table, the own grid, the next seat and the mean seat
    first_trunk: Array
    second_trunk: Array
    trunk: Array  # the sum of those two
    trunk_question: Array
    seat_context: Array
    own_outputs: Array


_Shapes: Any = Activations

# The columns of a network's layout, which has shape (layers, 3).
UNITS, INPUTS, START = range(3)


@inline
def version_in(layout: Array) -> int:
    """Return the version of the network that has this layout."""
    return int(len(layout) > a.SEATS_BEFORE)


@inline
def _shapes(width: int, version: int, games: int, opponents: int) -> Any:
    """Return an `Activations` that holds each matrix's shape, in place of the matrix."""
    theirs, seat, trunk = width if version else width // 2, 2 * width, 4 * width
    return _Shapes(
        slot_inputs=(SLOTS * games, a.OWN_INPUTS),
        slots=(SLOTS * games, width),
        slot_sums=(COLUMNS * games, width),
        beside=(COLUMNS * games, width),
        columns=(COLUMNS * games, width),
        questions=(COLUMNS * games, width),
        their_inputs=(COLUMNS * opponents, a.COLUMN_INPUTS),
        their_columns=(COLUMNS * opponents, theirs),
        seat_inputs=(opponents, theirs + a.SEAT_INPUTS + version * a.ORDER_INPUTS),
        seats=(opponents, seat),
        seats_before=(version * opponents, seat),
        mixed_seats=(opponents, width),
        second_mix=(version * opponents, width),
        both_mixes=(version * opponents, width),
        seat_outputs=(opponents, 1 + a.VALUES),
        trunk_inputs=(games, a.TABLE_INPUTS + width + 2 * seat),
        first_trunk=(games, trunk),
        second_trunk=(games, trunk),
        trunk=(games, trunk),
        trunk_question=(games, width),
        seat_context=(games, width),
        own_outputs=(games, a.OWN_LOGITS + a.VALUES),
    )


@inline
def _size(shapes: Any) -> int:
    """Return the number of values that matrices of these shapes take, with their padding."""
    size = 0
    for rows, columns in shapes:
        size += (rows * columns + LANES - 1) // LANES * LANES  # each starts a cache line
    return size


@functools.cache
def space_for(width: int, version: int, games: int) -> int:
    """Return the most values that `lay_out` can need for this many games."""
    shapes = python_function(_shapes)(width, version, games, games * a.OPPONENTS)
    return LANES + python_function(_size)(shapes)


@subroutine
def lay_out(space: Array, layout: Array, games: int, opponents: int, clear: bool) -> Activations:
    """Divide `space` into the matrices of `Activations`, and zero them if `clear` is set."""
    shapes = _shapes(layout[a.SLOT, UNITS], version_in(layout), games, opponents)
    start: Any = -np.intp(space.ctypes.data) % CACHE_LINE // space.itemsize
    for index in range(start + _size(shapes) if clear else 0):
        space[np.uintp(index)] = 0
    activations: Activations = matrices(space, start, shapes)
    return activations


@inline
def trunk_parts(trunk_inputs: Array, width: int) -> tuple[Array, Array, Array]:
    """Return the trunk's input columns for the own grid, the next seat and the mean seat."""
    learned = trunk_inputs[:, a.TABLE_INPUTS :]
    return learned[:, :width], learned[:, width : 3 * width], learned[:, 3 * width :]
