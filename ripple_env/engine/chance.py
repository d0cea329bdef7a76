"""Chance events: which moves reveal a hidden card, with what odds, and how to force that card."""

from typing import Any

from ..core.actions import DRAW_STOCK
from ..core.cards import NO_CARD, RANKS, SLOTS
from ..core.types import Array
from .jit import inline, subroutine
from .state import MOVER, PLAYERS, RESHUFFLED, STOCK_SIZE, State, face_down_pool, stock_pool


@inline
def card_revealed_by(state: State, action: int) -> Any:
    """Return the hidden card that a legal action would reveal, or NO_CARD."""
    table = state["table"]
    if not state["legal"]:
        return NO_CARD
    if action == DRAW_STOCK:
        return state["loose"][table[STOCK_SIZE] - 1]
    if action < SLOTS and state["down"][table[MOVER]] >> action & 1:
        return state["grids"][table[MOVER], action]
    return NO_CARD


@inline
def count_possible_copies(table: Array, action: int, rank: int) -> Any:
    """Count the cards of this rank among those that the action could reveal."""
    return stock_pool(table, rank) if action == DRAW_STOCK else face_down_pool(table, rank)


@inline
def write_odds(table: Array, action: int, out: Array) -> None:
    """Write the probability of each rank to `out`, for an action that reveals a card."""
    cards = 0
    for rank in range(RANKS):
        cards += count_possible_copies(table, action, rank)
    for rank in range(RANKS):
        out[rank] = count_possible_copies(table, action, rank) / cards


@subroutine
def force_card(state: State, action: int, rank: int, copy: int) -> None:
    """Make an action reveal `rank`, by swapping its card with hidden copy number `copy` of it."""
    table = state["table"]
    displaced = card_revealed_by(state, action)
    # After a reshuffle the stock's cards are known, so they no longer mix with face-down ones.
    if action == DRAW_STOCK or not table[RESHUFFLED]:
        for cell in range(table[STOCK_SIZE]):
            if state["loose"][cell] == rank:
                if copy == 0:
                    state["loose"][cell] = displaced
                copy -= 1
    for seat in range(table[PLAYERS]):
        for slot in range(SLOTS):
            if state["down"][seat] >> slot & 1 and state["grids"][seat, slot] == rank:
                if copy == 0:
                    state["grids"][seat, slot] = displaced
                copy -= 1
    if action == DRAW_STOCK:
        state["loose"][table[STOCK_SIZE] - 1] = rank
    else:
        state["grids"][table[MOVER], action] = rank
