"""Build a game from what one seat sees of it, with the hidden cards drawn afresh."""

import numpy as np

from ..actions import DISCARD
from ..cards import MAX_CARDS, MAX_PLAYERS, NO_CARD, RANKS, SLOTS
from . import rng
from . import state as s
from .jit import Array, copy, inline, kernel, scratch, subroutine
from .moves import ANY_PLACEMENT, draw_moves, ripple_moves
from .piles import clear_pile, push
from .sight import SEAT_ORDER
from .state import State


@inline
def _shuffled_hidden_cards(table: Array, key: rng.Key, hidden: Array) -> None:
    """Fill `hidden` with cards for the face-down slots, followed by those for the stock."""
    size = 0
    for rank in range(RANKS):
        for _ in range(s.face_down_pool(table, rank)):
            hidden[size] = rank
            size += 1
    rng.shuffle(hidden[:size], rng.draw(key, 0))
    known_from = size
    for rank in range(RANKS):
        for _ in range(table[s.STOCK_COUNTS + rank]):
            hidden[size] = rank
            size += 1
    rng.shuffle(hidden[known_from:size], rng.draw(key, 1))


@inline
def _legal(state: State) -> int:
    table = state["table"]
    if table[s.PHASE] == s.FLIP:
        return int(state["down"][table[s.MOVER]])
    if table[s.PHASE] == s.DRAW:
        return draw_moves(table)
    if table[s.PHASE] == s.RIPPLE:
        return ripple_moves(table) | 1 << DISCARD
    return ANY_PLACEMENT if table[s.PHASE] == s.PLACE else 0


@subroutine
def restore(state: State, cards: Array, buried: Array) -> None:
    """Make a record that has its seed look like the "cards" observation.

    `buried` lists the pile cards that lie too deep to be in it: the observer's first, bottom up.
    """
    table = state["table"]
    players, observer = cards[s.PLAYERS], cards[s.OBSERVER]
    order = SEAT_ORDER[players, observer]
    copy(table, 0, cards, 0, s.TABLE_SIZE)
    table[s.OBSERVER] = 0
    table[s.MOVER] = order[cards[s.MOVER]]
    if cards[s.CLOSER] != s.NOBODY:
        table[s.CLOSER] = order[cards[s.CLOSER]]

    hidden = scratch(MAX_CARDS, np.int8)
    _shuffled_hidden_cards(table, rng.stream(state["seed"], rng.RESAMPLE, 0), hidden)
    dealt = dug = 0
    state["held_cell"] = table[s.STOCK_SIZE]
    cell = table[s.STOCK_SIZE] + (s.PLACE <= table[s.PHASE] <= s.RIPPLE)
    for place in range(MAX_PLAYERS):
        seat, seen = order[place], cards[place * s.SEAT_SIZE :]
        copy(table, seat * s.SEAT_SIZE, seen, 0, s.SEAT_SIZE)
        state["totals"][seat] = seen[s.TOTAL]
        state["down"][seat] = 0
        for slot in range(SLOTS):
            state["grids"][seat, slot] = seen[slot]
            if seen[slot] == NO_CARD and place < players:
                state["grids"][seat, slot] = hidden[dealt]
                state["down"][seat] |= 1 << slot
                dealt += 1
        clear_pile(state, seat)
        for depth in range(seen[s.PILE_SIZE] - 1, -1, -1):
            push(state, seat, cell, seen[s.PILE + depth] if depth < s.PILE_DEPTH else buried[dug])
            dug += depth >= s.PILE_DEPTH
            cell += 1

    for cell in range(table[s.STOCK_SIZE]):
        state["loose"][cell] = hidden[dealt + cell]
    if table[s.HELD_FROM_STOCK] and table[s.HELD] == NO_CARD:
        table[s.HELD] = hidden[dealt + table[s.STOCK_SIZE]]
        table[s.UNSEEN + table[s.HELD]] -= 1
        table[s.STOCK_COUNTS + table[s.HELD]] -= table[s.RESHUFFLED]
    state["legal"] = _legal(state)


@kernel
def restore_game(states: Array, cards: Array, buried: Array) -> None:
    restore(states[0], cards, buried)
