"""Where the kernels keep the layers' inputs and outputs for one block of games."""

from typing import NamedTuple

import numpy as np

from ripple_env.core.cards import COLUMNS, SLOTS
from ripple_env.core.types import Array
from ripple_env.engine.jit import CACHE_LINE, inline, matrix, scratch, subroutine
from ripple_env.engine.lanes import LANES

from . import architecture as a

BLOCK = 40  # games at a time, so that their activations stay in the cache
MOST_OPPONENTS = BLOCK * a.OPPONENTS
_WIDTHS_A_GAME, _WIDTHS_AN_OPPONENT = 49, 6  # the learned units in `Activations`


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
    seat_inputs: Array  # the sum of its columns, and then its summary
    seats: Array
    mixed_seats: Array
    seat_outputs: Array
    trunk_inputs: Array  # the table, the own grid, the next seat and the mean seat
    first_trunk: Array
    second_trunk: Array
    trunk: Array  # the sum of those two
    trunk_question: Array
    seat_context: Array
    own_outputs: Array


# The columns of a network's layout, which has a row a layer.
UNITS, INPUTS, START = range(3)


def space_for(width: int, games: int) -> int:
    """More values than `lay_out` can take for this many games."""
    inputs = SLOTS * a.OWN_INPUTS + a.TABLE_INPUTS + a.OWN_LOGITS + a.VALUES
    their_inputs = COLUMNS * a.COLUMN_INPUTS + a.SEAT_INPUTS + 1 + a.VALUES
    own, theirs = inputs + _WIDTHS_A_GAME * width, their_inputs + _WIDTHS_AN_OPPONENT * width
    return games * (own + a.OPPONENTS * theirs) + LANES * (len(Activations._fields) + 1)


@inline
def _next(used: Array, rows: int, columns: int) -> tuple[int, int, int]:
    """The start and the shape of the next matrix. Each starts a cache line."""
    start = used[0]
    used[0] += (rows * columns + LANES - 1) // LANES * LANES
    return start, rows, columns


@subroutine
def lay_out(space: Array, width: int, games: int, opponents: int, clear: bool) -> Activations:
    used = scratch(1, np.intp)
    used[0] = -np.intp(space.ctypes.data) % CACHE_LINE // space.itemsize
    half, seat, trunk = width // 2, 2 * width, 4 * width
    activations = Activations(
        slot_inputs=matrix(space, *_next(used, SLOTS * games, a.OWN_INPUTS)),
        slots=matrix(space, *_next(used, SLOTS * games, width)),
        slot_sums=matrix(space, *_next(used, COLUMNS * games, width)),
        beside=matrix(space, *_next(used, COLUMNS * games, width)),
        columns=matrix(space, *_next(used, COLUMNS * games, width)),
        questions=matrix(space, *_next(used, COLUMNS * games, width)),
        their_inputs=matrix(space, *_next(used, COLUMNS * opponents, a.COLUMN_INPUTS)),
        their_columns=matrix(space, *_next(used, COLUMNS * opponents, half)),
        seat_inputs=matrix(space, *_next(used, opponents, half + a.SEAT_INPUTS)),
        seats=matrix(space, *_next(used, opponents, seat)),
        mixed_seats=matrix(space, *_next(used, opponents, width)),
        seat_outputs=matrix(space, *_next(used, opponents, 1 + a.VALUES)),
        trunk_inputs=matrix(space, *_next(used, games, a.TABLE_INPUTS + width + 2 * seat)),
        first_trunk=matrix(space, *_next(used, games, trunk)),
        second_trunk=matrix(space, *_next(used, games, trunk)),
        trunk=matrix(space, *_next(used, games, trunk)),
        trunk_question=matrix(space, *_next(used, games, width)),
        seat_context=matrix(space, *_next(used, games, width)),
        own_outputs=matrix(space, *_next(used, games, a.OWN_LOGITS + a.VALUES)),
    )
    for index in range(used[0] if clear else 0):
        space[np.uintp(index)] = 0
    return activations


@inline
def trunk_parts(trunk_inputs: Array, width: int) -> tuple[Array, Array, Array]:
    """Its columns for the own grid, the next seat and the mean seat."""
    learned = trunk_inputs[:, a.TABLE_INPUTS :]
    return learned[:, :width], learned[:, width : 3 * width], learned[:, 3 * width :]
