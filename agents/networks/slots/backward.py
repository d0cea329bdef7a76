"""The backward pass, for training on a CPU. It follows `forward.py` in reverse.

`x` holds the activations that the forward pass left, and `d` the gradient of each.
"""

from typing import Any

import numpy as np

from ripple_env.core.cards import COLUMNS, SLOTS
from ripple_env.core.types import Array
from ripple_env.engine.jit import inline, kernel, matrix, scratch, subroutine

from . import layers as a
from .activations import (
    BLOCK,
    INPUTS,
    MAX_OPPONENT_ROWS,
    START,
    Activations,
    lay_out,
    trunk_parts,
    version_in,
)
from .forward import FIRST_PILE_LOGIT, add_neighbours, opponents_in
from .matrices import (
    add,
    add_product,
    add_row,
    add_sum,
    add_transposed_product,
    find_nonzero_columns,
    relu_backward,
)


@subroutine
def _backward_layer(
    network: Any, layer: int, x: Array, d_out: Array, d_x: Array, skipped: int
) -> None:
    """Add to the gradients of a layer's weights and bias, and of all but `skipped` inputs."""
    weights, layout, gradient, indices = network
    start, inputs, units = layout[layer, START], x.shape[1], d_out.shape[1]
    active_units = indices[: find_nonzero_columns(d_out, indices)]
    add_transposed_product(matrix(gradient, start, units, inputs), d_out, x, active_units)
    add_sum(matrix(gradient, start + units * inputs, 1, units), d_out)
    wanted = matrix(weights, start, units, inputs)[:, skipped:]
    add_product(d_x[:, skipped:], d_out, wanted, active_units)


@inline
def _backward_logits(
    x: Activations, d: Activations, game: Array, place: Array, d_logits: Array
) -> None:
    """Pass the logits' gradients back to the layers that produce them."""
    games, width = x.trunk_question.shape
    for index in range(games):
        for slot in range(SLOTS):
            row, column = slot * games + index, slot % COLUMNS * games + index
            scale = d_logits[index, slot] * width**-0.5
            add_row(d.slots[row], x.questions[column], scale)
            add_row(d.questions[column], x.slots[row], scale)
        for logit in range(a.OWN_LOGITS):
            d.own_outputs[index, logit] = d_logits[index, SLOTS + logit]
    for index in range(len(game)):
        d.seat_outputs[index, 0] = d_logits[game[index], FIRST_PILE_LOGIT + place[index]]


@inline
def _backward_values(
    d: Activations, game: Array, place: Array, others: Array, d_values: Array
) -> None:
    """Pass the values' gradients back through the subtraction of the table's mean."""
    for value in range(a.VALUES):
        means = scratch(BLOCK, np.float32)
        for index in range(len(game)):
            means[game[index]] += d_values[game[index], 1 + place[index], value]
        for index in range(len(d.trunk)):
            own = d_values[index, 0, value]
            means[index] = (means[index] + own) / (others[index] + 1)
            d.own_outputs[index, a.OWN_LOGITS + value] = own - means[index]
        for index in range(len(game)):
            theirs = d_values[game[index], 1 + place[index], value]
            d.seat_outputs[index, 1 + value] = theirs - means[game[index]]


@subroutine
def _backward_hidden_layers(
    network: Any, x: Activations, d: Activations, game: Array, place: Array, others: Array
) -> None:
    """Pass the gradients back through every layer, and add to those of the weights."""
    games, width = x.trunk_question.shape
    d_grid, d_next_seat, d_mean_seat = trunk_parts(d.trunk_inputs, width)

    _backward_layer(network, a.OWN_OUT, x.trunk, d.own_outputs, d.trunk, 0)
    if not version_in(network[1]):
        _backward_layer(network, a.SEAT_OUT, x.mixed_seats, d.seat_outputs, d.mixed_seats, 0)
    else:
        _backward_layer(network, a.SEAT_OUT, x.both_mixes, d.seat_outputs, d.both_mixes, 0)
        add(d.mixed_seats, d.both_mixes)
        relu_backward(d.both_mixes, x.second_mix)
        _backward_layer(network, a.SEAT_MIX2, x.mixed_seats, d.both_mixes, d.mixed_seats, 0)
    relu_backward(d.mixed_seats, x.mixed_seats)
    _backward_layer(network, a.SEAT_MIX, x.seats, d.mixed_seats, d.seats, 0)
    if version_in(network[1]) and len(game) > games:
        _backward_layer(network, a.SEATS_BEFORE, x.seats_before, d.mixed_seats, d.seats_before, 0)
        for index in range(len(game) - 1, 0, -1):
            if place[index] > 0:
                add_row(d.seats[index - 1], d.seats_before[index], 1 / others[game[index]])
                add_row(d.seats_before[index - 1], d.seats_before[index], 1)
    for index in range(len(game)):
        add_row(d.seat_context[game[index]], d.mixed_seats[index], 1)
    _backward_layer(network, a.SEAT_CONTEXT, x.trunk, d.seat_context, d.trunk, 0)

    add(d.trunk_question, d.questions)
    _backward_layer(network, a.TRUNK_QUESTION, x.trunk, d.trunk_question, d.trunk, 0)
    _backward_layer(network, a.COLUMN_QUESTION, x.columns, d.questions, d.columns, 0)

    add(d.first_trunk, d.trunk)
    relu_backward(d.trunk, x.second_trunk)
    _backward_layer(network, a.TRUNK2, x.first_trunk, d.trunk, d.first_trunk, 0)
    relu_backward(d.first_trunk, x.first_trunk)
    _backward_layer(network, a.TRUNK, x.trunk_inputs, d.first_trunk, d.trunk_inputs, a.TABLE_INPUTS)

    for index in range(len(game)):
        add_row(d.seats[index], d_next_seat[game[index]], place[index] == 0)
        add_row(d.seats[index], d_mean_seat[game[index]], 1 / others[game[index]])
    relu_backward(d.seats, x.seats)
    _backward_layer(network, a.SEAT, x.seat_inputs, d.seats, d.seat_inputs, 0)
    add(d.their_columns, d.seat_inputs[:, : x.their_columns.shape[1]])
    relu_backward(d.their_columns, x.their_columns)
    _backward_layer(
        network, a.THEIR_COLUMN, x.their_inputs, d.their_columns, d.their_inputs, a.COLUMN_INPUTS
    )

    add(d.columns, d_grid)
    relu_backward(d.columns, x.columns)
    _backward_layer(network, a.COLUMN, x.slot_sums, d.columns, d.slot_sums, 0)
    _backward_layer(network, a.NEIGHBOURS, x.beside, d.columns, d.beside, 0)
    add_neighbours(d.slot_sums, d.beside, games)
    add(d.slots, d.slot_sums)
    relu_backward(d.slots, x.slots)
    _backward_layer(network, a.SLOT, x.slot_inputs, d.slots, d.slot_inputs, a.OWN_INPUTS)


@kernel
def backward(
    weights: Array,  # as in `forward`, but each layer's are of shape (units, inputs)
    layout: Array,
    features: Array,
    rows: Array,
    spaces: Array,  # a row for each block, as the forward pass left them, and a spare row
    d_logits: Array,
    d_values: Array,
    d_weights: Array,  # laid out like `weights`. It is added to
) -> None:
    """Add the gradients for these rows to `d_weights`, given those of the network's outputs."""
    room = scratch(MAX_OPPONENT_ROWS, np.int64), scratch(MAX_OPPONENT_ROWS, np.int64)
    indices = scratch(layout[a.TRUNK, INPUTS], np.uint32)  # no layer has a longer side
    for block, start in enumerate(range(0, len(rows), BLOCK)):
        own_rows, others = rows[start : start + BLOCK], scratch(BLOCK, np.int64)
        game, place = opponents_in(features, own_rows, room, others)
        x = lay_out(spaces[block], layout, len(own_rows), len(game), False)
        d = lay_out(spaces[-1], layout, len(own_rows), len(game), True)
        _backward_logits(x, d, game, place, d_logits[start:])
        _backward_values(d, game, place, others, d_values[start:])
        _backward_hidden_layers((weights, layout, d_weights, indices), x, d, game, place, others)
