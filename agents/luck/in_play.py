"""The luck of a card that a move reveals, by a small value network."""

from typing import Any

import numpy as np

from ripple_env.core.cards import NO_CARD, RANKS
from ripple_env.core.types import Array
from ripple_env.engine import state as s
from ripple_env.engine.chance import card_revealed_by
from ripple_env.engine.jit import inline, kernel, scratch, subroutine
from ripple_env.engine.lanes import LANES, load, store
from ripple_env.engine.moves import legal_or_lowest

from .events import CARD_SIZE, POINTS_PER_UNIT, SETTING_SIZE, describe

LAYERS = ("setting", "card", "bias", "deep", "deep_bias", "out")
HIDDEN, DEEP = 32, 16
_CARDS_SIZE, _HIDDEN_SIZE, _DEEP_SIZE = CARD_SIZE * LANES, HIDDEN * LANES, DEEP * LANES


@inline
def _layer(inputs: Array, sources: int, weights: Array, bias: Array, out: Array) -> None:
    """Apply a dense layer with ReLU, to arrays (units, LANES) that have a lane for each rank."""
    for unit in range(len(weights)):
        total = bias[unit] + weights[unit, 0] * load(inputs, 0, LANES)
        for source in range(1, sources):
            total += weights[unit, source] * load(inputs, source * LANES, LANES)
        store(out, unit * LANES, LANES, max(total, np.float32(0)))


@subroutine
def _add_luck(state: s.State, action: int, layers: Any, luck: Array) -> None:
    """Add the points that the coming card saves the mover and the next seat, against the mean."""
    on_setting, on_card, bias, deep, deep_bias, out = layers
    setting, by_rank = scratch(SETTING_SIZE, np.float32), scratch(_CARDS_SIZE, np.float32)
    odds, shared = scratch(RANKS, np.float64), scratch(HIDDEN, np.float32)
    hidden, deeper = scratch(_HIDDEN_SIZE, np.float32), scratch(_DEEP_SIZE, np.float32)
    describe(state, action, setting, by_rank, odds)
    for unit in range(HIDDEN):
        total = bias[unit]
        for source in range(SETTING_SIZE):
            total += on_setting[unit, source] * setting[source]
        shared[unit] = total
    _layer(by_rank, CARD_SIZE, on_card, shared, hidden)
    _layer(hidden, HIDDEN, deep, deep_bias, deeper)
    odds[card_revealed_by(state, action)] -= 1
    table = state["table"]
    for unit in range(DEEP):
        surprise = 0.0
        for rank in range(RANKS):
            surprise -= odds[rank] * deeper[unit * LANES + rank] * POINTS_PER_UNIT
        luck[table[s.MOVER]] += out[0, unit] * surprise
        luck[s.seat_after(table, table[s.MOVER], 1)] += out[1, unit] * surprise


@kernel
def luck_of_moves(states: Array, rows: Array, actions: Array, layers: Any, luck: Array) -> None:
    """Add the luck of the card, if any, that each game's action will reveal."""
    for index in range(len(rows)):
        state = states[rows[index]]
        if state["legal"]:
            action = legal_or_lowest(state, actions[index])
            if card_revealed_by(state, action) != NO_CARD:
                _add_luck(state, action, layers, luck[index])
