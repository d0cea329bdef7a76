"""Dealing a round, scoring it, and deciding whether the game goes on."""

import numpy as np

from ..core.cards import MAX_CARDS, MAX_PLAYERS, NO_CARD, RANKS, SLOTS
from ..core.types import Array
from . import rng
from .jit import copy, inline, scratch, subroutine
from .piles import clear_pile
from .scoring import score
from .state import (
    ALL_SLOTS,
    CLOSER,
    COPIES,
    FACE_DOWN,
    FLIP,
    HELD,
    HELD_FROM_STOCK,
    MAX_ROUNDS,
    MAX_SHOWN_TOTAL,
    MOVER,
    NOBODY,
    OVER,
    PHASE,
    PLAYERS,
    RESHUFFLED,
    ROUND,
    ROUNDS,
    SEAT_SIZE,
    STOCK_COUNTS,
    STOCK_SIZE,
    TARGET,
    TOTAL,
    TURNS,
    UNSEEN,
    State,
    face_down_pool,
)


@subroutine
def _deal(state: State, stacked: Array) -> None:
    """Deal the round from the `stacked` cards, followed by all the others, shuffled."""
    table = state["table"]
    players = table[PLAYERS]
    deck = scratch(MAX_CARDS, np.int8)
    stacked_copies = scratch(RANKS, np.int64)
    size = 0
    for card in stacked:
        deck[size] = card
        stacked_copies[card] += 1
        size += 1
    for rank in range(RANKS):
        table[UNSEEN + rank] = COPIES[players, rank]
        table[STOCK_COUNTS + rank] = 0
        for _ in range(COPIES[players, rank] - stacked_copies[rank]):
            deck[size] = rank
            size += 1
    rng.shuffle(deck[len(stacked) : size], rng.stream(state["seed"], rng.DEAL, table[ROUND]))

    for seat in range(MAX_PLAYERS):
        clear_pile(state, seat)
        for slot in range(SLOTS):
            table[seat * SEAT_SIZE + slot] = NO_CARD
    for seat in range(players):
        copy(state["grids"][seat], 0, deck, seat * SLOTS, SLOTS)
        state["down"][seat] = ALL_SLOTS
        table[seat * SEAT_SIZE + FACE_DOWN] = SLOTS
    table[STOCK_SIZE] = size - players * SLOTS
    for cell in range(table[STOCK_SIZE]):
        state["loose"][cell] = deck[size - 1 - cell]

    table[PHASE] = FLIP
    table[MOVER] = table[ROUND] % players
    table[CLOSER] = NOBODY
    table[HELD] = NO_CARD
    table[TURNS] = table[RESHUFFLED] = table[HELD_FROM_STOCK] = 0
    state["legal"] = ALL_SLOTS


@subroutine
def start_game(state: State, stacked: Array) -> None:
    """Reset the totals and deal the first round, from the record's seed and rules."""
    for seat in range(MAX_PLAYERS):
        state["totals"][seat] = state["table"][seat * SEAT_SIZE + TOTAL] = 0
    state["table"][ROUND] = state["moves"] = state["truncated"] = 0
    _deal(state, stacked)


@subroutine
def start_next_game(state: State, stacked: Array) -> None:
    """Start a new game, with a seed that is derived from the record's current one."""
    state["seed"] = rng.stream(state["seed"], rng.NEXT_GAME, 0)
    start_game(state, stacked)


@inline
def turn_up(state: State, seat: int, slot: int) -> None:
    """Turn a face-down card face up, in its slot."""
    table = state["table"]
    card = state["grids"][seat, slot]
    table[seat * SEAT_SIZE + slot] = card
    table[seat * SEAT_SIZE + FACE_DOWN] -= 1
    table[UNSEEN + card] -= 1
    state["down"][seat] ^= 1 << slot


@subroutine
def finish_round(state: State) -> None:
    """Turn up and score every grid, then deal again or end the game."""
    table = state["table"]
    for rank in range(RANKS):
        state["last_pool"][rank] = face_down_pool(table, rank)
    state["last_closer"] = table[CLOSER]
    furthest = 0
    for seat in range(table[PLAYERS]):
        state["last_down"][seat] = state["down"][seat]
        for slot in range(SLOTS):
            if state["down"][seat] >> slot & 1:
                turn_up(state, seat, slot)
        copy(state["last_grids"][seat], 0, state["grids"][seat], 0, SLOTS)
        state["last_scores"][seat] = score(table, state["grids"][seat])
        state["totals"][seat] += state["last_scores"][seat]
        total = state["totals"][seat]
        table[seat * SEAT_SIZE + TOTAL] = min(max(total, -MAX_SHOWN_TOTAL), MAX_SHOWN_TOTAL)
        furthest = max(furthest, abs(total))

    played = table[ROUND] + 1
    decided = played == table[ROUNDS] if table[ROUNDS] else furthest >= table[TARGET]
    state["truncated"] = not decided and not table[ROUNDS] and played == table[MAX_ROUNDS]
    if decided or state["truncated"]:
        table[PHASE] = OVER
        state["legal"] = 0
    else:
        table[ROUND] = played
        _deal(state, state["loose"][:0])
