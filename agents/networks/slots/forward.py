"""The forward pass of the compiled network.

Opponents have rows only where they exist. For each, `game` is its game within the block, and
`place` is 0 for the next seat, and so on. `others` is each game's number of opponents.
"""

from typing import Any

import numpy as np

from ripple_env.core.actions import ACTIONS
from ripple_env.core.cards import COLUMNS, MAX_PLAYERS, SLOTS
from ripple_env.core.types import Array
from ripple_env.engine import feature_layout as f
from ripple_env.engine.jit import inline, kernel, matrix, prefetch, scratch, subroutine

from . import layers as a
from .activations import (
    BLOCK,
    INPUTS,
    MAX_OPPONENT_ROWS,
    START,
    UNITS,
    Activations,
    lay_out,
    trunk_parts,
    version_in,
)
from .inputs import find_opponents, write_inputs, write_order
from .matrices import LINEAR, RELU, add, add_row, dot, multiply

FIRST_PILE_LOGIT = SLOTS + a.OWN_LOGITS
_TWO_SEATS_BYTES = (f.SEATS + 2 * f.SEAT_WIDTH) * np.float32().itemsize
_THIRD_SEAT_IS_PRESENT = f.SEATS + 2 * f.SEAT_WIDTH + f.SEAT_PRESENT


@inline
def layer_of(packed: Array, layout: Array, layer: int) -> tuple[Array, Array]:
    """Return a layer's weights, of shape (inputs, units), and its bias, of shape (1, units)."""
    start, inputs, units = layout[layer, START], layout[layer, INPUTS], layout[layer, UNITS]
    return matrix(packed, start, inputs, units), matrix(packed, start + inputs * units, 1, units)


@subroutine
def _layer(network: Any, layer: int, x: Array, floor: Any, out: Array) -> None:
    """Compute `out = max(x @ weights + bias, floor)` for one layer."""
    weights, bias = layer_of(network[0], network[1], layer)
    multiply(x, weights, bias, floor, out, network[2])


@inline
def _layer_onto(network: Any, layer: int, x: Array, floor: Any, out: Array) -> None:
    """Add a layer without a bias to what `out` already holds, and then apply `floor`."""
    multiply(x, layer_of(network[0], network[1], layer)[0], out, floor, out, network[2])


@inline
def add_neighbours(target: Array, columns: Array, games: int) -> None:
    """Add each column's left and right neighbours to its rows of `target`."""
    add(target[games:], columns[:-games])
    add(target[:-games], columns[games:])


@inline
def opponents_in(
    features: Array, rows: Array, room: tuple[Array, Array], others: Array
) -> tuple[Array, Array]:
    """Return each opponent's game and place, stored in `room`, and count them into `others`."""
    game, place = room
    count = find_opponents(features, rows, game, place)
    for index in range(count):
        others[game[index]] += 1
    return game[:count], place[:count]


@subroutine
def _hidden_layers(network: Any, x: Activations, game: Array, place: Array, others: Array) -> None:
    """Run every layer, from the inputs in `x` to its output matrices."""
    games, width = x.trunk_question.shape
    grid, next_seat, mean_seat = trunk_parts(x.trunk_inputs, width)

    _layer(network, a.SLOT, x.slot_inputs, RELU, x.slots)
    add(x.slot_sums, x.slots)
    add_neighbours(x.beside, x.slot_sums, games)
    _layer(network, a.NEIGHBOURS, x.beside, LINEAR, x.columns)
    _layer_onto(network, a.COLUMN, x.slot_sums, RELU, x.columns)
    add(grid, x.columns)

    _layer(network, a.THEIR_COLUMN, x.their_inputs, RELU, x.their_columns)
    add(x.seat_inputs, x.their_columns)
    _layer(network, a.SEAT, x.seat_inputs, RELU, x.seats)
    for index in range(len(game)):
        add_row(next_seat[game[index]], x.seats[index], place[index] == 0)
        add_row(mean_seat[game[index]], x.seats[index], 1 / others[game[index]])

    _layer(network, a.TRUNK, x.trunk_inputs, RELU, x.first_trunk)
    _layer(network, a.TRUNK2, x.first_trunk, RELU, x.second_trunk)
    add(x.trunk, x.first_trunk)
    add(x.trunk, x.second_trunk)

    _layer(network, a.COLUMN_QUESTION, x.columns, LINEAR, x.questions)
    _layer(network, a.TRUNK_QUESTION, x.trunk, LINEAR, x.trunk_question)
    add(x.questions, x.trunk_question)

    _layer(network, a.SEAT_CONTEXT, x.trunk, LINEAR, x.seat_context)
    for index in range(len(game)):
        add_row(x.mixed_seats[index], x.seat_context[game[index]], 1)
    if version_in(network[1]):
        for index in range(len(game)):
            if place[index] > 0:
                add_row(x.seats_before[index], x.seats_before[index - 1], 1)
                add_row(x.seats_before[index], x.seats[index - 1], 1 / others[game[index]])
        if len(game) > games:  # with two seats, no opponent has another before it
            _layer_onto(network, a.SEATS_BEFORE, x.seats_before, LINEAR, x.mixed_seats)
    _layer_onto(network, a.SEAT_MIX, x.seats, RELU, x.mixed_seats)
    if version_in(network[1]):
        _layer(network, a.SEAT_MIX2, x.mixed_seats, RELU, x.second_mix)
        add(x.both_mixes, x.mixed_seats)
        add(x.both_mixes, x.second_mix)
    last_mix = x.both_mixes if version_in(network[1]) else x.mixed_seats
    _layer(network, a.SEAT_OUT, last_mix, LINEAR, x.seat_outputs)
    _layer(network, a.OWN_OUT, x.trunk, LINEAR, x.own_outputs)


@inline
def _write_logits(x: Activations, game: Array, place: Array, logits: Array) -> None:
    """Gather the logits of the slots, the observer's other actions and the opponents' piles."""
    games, width = x.trunk_question.shape
    for index in range(games):
        # A slot's logit is how well it answers a question that its column and the trunk pose.
        for slot in range(SLOTS):
            question = x.questions[slot % COLUMNS * games + index]
            logits[index, slot] = dot(x.slots[slot * games + index], question) * width**-0.5
        for action in range(SLOTS, ACTIONS):
            own = action < FIRST_PILE_LOGIT
            logits[index, action] = x.own_outputs[index, action - SLOTS] if own else 0
    for index in range(len(game)):
        logits[game[index], FIRST_PILE_LOGIT + place[index]] = x.seat_outputs[index, 0]


@inline
def _write_values(x: Activations, game: Array, place: Array, others: Array, values: Array) -> None:
    """Write each seat's values minus their mean over the table, since the game is zero-sum."""
    for value in range(a.VALUES):
        means = scratch(BLOCK, np.float32)
        for index in range(len(game)):
            means[game[index]] += x.seat_outputs[index, 1 + value]
        for index in range(len(x.trunk)):
            own = x.own_outputs[index, a.OWN_LOGITS + value]
            means[index] = (means[index] + own) / (others[index] + 1)
            for seat in range(MAX_PLAYERS):
                values[index, seat, value] = own - means[index] if seat == 0 else 0
        for index in range(len(game)):
            centred = x.seat_outputs[index, 1 + value] - means[game[index]]
            values[game[index], 1 + place[index], value] = centred


@kernel
def forward(
    packed: Array,
    layout: Array,
    features: Array,
    rows: Array,
    spaces: Array,  # a row for each block, or one row for them all
    logits: Array,
    values: Array,
) -> None:
    """Write the logits and values for some rows of `features`, a block of games at a time."""
    room = scratch(MAX_OPPONENT_ROWS, np.int64), scratch(MAX_OPPONENT_ROWS, np.int64)
    indices = scratch(layout[a.TRUNK, INPUTS], np.uint32)  # no layer has a longer side
    for block, start in enumerate(range(0, len(rows), BLOCK)):
        own_rows, others = rows[start : start + BLOCK], scratch(BLOCK, np.int64)
        for row in own_rows:  # a minibatch's rows lie far apart
            prefetch(features[row], 0, _TWO_SEATS_BYTES)
            prefetch(features[row], _THIRD_SEAT_IS_PRESENT, 1)
        game, place = opponents_in(features, own_rows, room, others)
        x = lay_out(spaces[block % len(spaces)], layout, len(own_rows), len(game), True)
        summaries = x.seat_inputs[:, layout[a.THEIR_COLUMN, UNITS] :]
        write_inputs(
            features,
            own_rows,
            game,
            place,
            x.slot_inputs,
            x.trunk_inputs,
            x.their_inputs,
            summaries,
        )
        if version_in(layout):
            write_order(features, own_rows, game, place, summaries[:, a.SEAT_INPUTS :])
        _hidden_layers((packed, layout, indices), x, game, place, others)
        _write_logits(x, game, place, logits[start:])
        _write_values(x, game, place, others, values[start:])
