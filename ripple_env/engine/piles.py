"""The stock and the discard piles."""

import numpy as np

from ..core.cards import NO_CARD
from . import rng
from .jit import inline, scratch, subroutine
from .state import (
    BOTTOM,
    PILE,
    PILE_DEPTH,
    PILE_SIZE,
    PLAYERS,
    RESHUFFLED,
    ROUND,
    SEAT_SIZE,
    STOCK_COUNTS,
    STOCK_SIZE,
    TURNS,
    UNSEEN,
    State,
)


@inline
def _show_pile(state: State, seat: int) -> None:
    """Copy the top cards of a seat's pile into the table, where observations read them."""
    cell = state["pile_cell"][seat]
    for depth in range(PILE_DEPTH):
        state["table"][seat * SEAT_SIZE + PILE + depth] = state["loose"][cell]
        cell = state["below"][cell]


@inline
def clear_pile(state: State, seat: int) -> None:
    """Empty a seat's pile."""
    state["loose"][BOTTOM] = NO_CARD
    state["below"][BOTTOM] = state["pile_cell"][seat] = BOTTOM
    state["table"][seat * SEAT_SIZE + PILE_SIZE] = 0
    _show_pile(state, seat)


@inline
def push(state: State, seat: int, cell: int, card: int) -> None:
    """Put a card on a seat's pile, storing it in the free cell `cell`."""
    state["loose"][cell] = card
    state["below"][cell] = state["pile_cell"][seat]
    state["pile_cell"][seat] = cell
    state["table"][seat * SEAT_SIZE + PILE_SIZE] += 1
    _show_pile(state, seat)


@inline
def pop(state: State, seat: int) -> int:
    """Remove the top card of a seat's pile, and return the cell that it is stored in."""
    cell = state["pile_cell"][seat]
    state["pile_cell"][seat] = state["below"][cell]
    state["table"][seat * SEAT_SIZE + PILE_SIZE] -= 1
    _show_pile(state, seat)
    return int(cell)


@subroutine
def reshuffle(state: State) -> None:
    """Shuffle every pile but its top card into the empty stock."""
    table = state["table"]
    cards = scratch(BOTTOM, np.int8)
    size = 0
    for seat in range(table[PLAYERS]):
        cell = state["below"][state["pile_cell"][seat]]
        while cell != BOTTOM:
            cards[size] = state["loose"][cell]
            size += 1
            cell = state["below"][cell]
    rng.shuffle(
        cards[:size], rng.draw(rng.stream(state["seed"], rng.RESHUFFLE, table[ROUND]), table[TURNS])
    )
    for cell in range(size):
        state["loose"][cell] = cards[cell]
        table[UNSEEN + cards[cell]] += 1
        table[STOCK_COUNTS + cards[cell]] += 1
    table[STOCK_SIZE] = size
    table[RESHUFFLED] = True
    for seat in range(table[PLAYERS]):
        top = table[seat * SEAT_SIZE + PILE]
        clear_pile(state, seat)
        if top != NO_CARD:
            push(state, seat, size, top)
            size += 1
