"""Build a game from what one seat sees of it, or draw its hidden cards afresh."""

import numpy as np

from ..core.actions import DISCARD
from ..core.cards import MAX_CARDS, MAX_PLAYERS, NO_CARD, RANKS, SLOTS
from ..core.types import Array
from . import rng
from . import state as s
from .jit import copy, inline, kernel, scratch, subroutine
from .moves import ANY_PLACEMENT, draw_moves, ripple_moves
from .piles import clear_pile, push
from .sight import SEAT_ORDER
from .state import BOTTOM, State

IMPOSSIBLE = ALL_POSSIBLE = -1
_HASH_MULTIPLIER = np.uint64(0x100000001B3)  # FNV's 64-bit prime


@inline
def _turn_is_possible(cards: Array) -> bool:
    """Do the seats, the phase, the held card and the stock fit together?"""
    holding = s.PLACE <= cards[s.PHASE] <= s.RIPPLE
    seats_exist = max(cards[s.OBSERVER], cards[s.MOVER], cards[s.CLOSER]) < cards[s.PLAYERS]
    hand_fits = holding if cards[s.HELD] != NO_CARD else holding == cards[s.HELD_FROM_STOCK]
    can_draw = cards[s.STOCK_SIZE] > 0 or cards[s.PHASE] > s.DRAW
    return bool(seats_exist and hand_fits and can_draw)


@inline
def _piles_are_possible(cards: Array) -> bool:
    """Does each pile show as many cards as it has, and is there none at an empty seat?"""
    for place in range(MAX_PLAYERS):
        seen = cards[place * s.SEAT_SIZE :]
        if place >= cards[s.PLAYERS] and seen[s.PILE_SIZE]:
            return False
        for depth in range(s.PILE_DEPTH if place < cards[s.PLAYERS] else 0):
            if (seen[s.PILE + depth] != NO_CARD) != (depth < seen[s.PILE_SIZE]):
                return False
    return True


@inline
def _hidden_cards_are_possible(cards: Array) -> bool:
    """Are there exactly as many unseen cards as there are places for them?"""
    hidden_in_hand = s.PLACE <= cards[s.PHASE] <= s.RIPPLE and cards[s.HELD] == NO_CARD
    stock = cards[s.STOCK_SIZE] + hidden_in_hand
    face_down = 0
    for place in range(cards[s.PLAYERS]):
        for slot in range(SLOTS):
            face_down += cards[place * s.SEAT_SIZE + slot] == NO_CARD
    for rank in range(RANKS):
        if s.face_down_pool(cards, rank) < 0:
            return False
    known_stock = cards[s.STOCK_COUNTS : s.STOCK_COUNTS + RANKS].sum()
    unseen = cards[s.UNSEEN : s.UNSEEN + RANKS].sum()
    return bool(known_stock == stock * cards[s.RESHUFFLED] and unseen == stock + face_down)


@subroutine
def list_buried(cards: Array, out: Array) -> int:
    """List, by rank, the pile cards that lie too deep for a "cards" observation, and count them.

    Returns IMPOSSIBLE unless the observation, whose values are within bounds, adds up.
    """
    if not (
        _turn_is_possible(cards)
        and _piles_are_possible(cards)
        and _hidden_cards_are_possible(cards)
    ):
        return IMPOSSIBLE
    players, left, too_deep = cards[s.PLAYERS], scratch(RANKS, np.int64), 0
    for place in range(players):
        seen = cards[place * s.SEAT_SIZE :]
        too_deep += max(seen[s.PILE_SIZE] - s.PILE_DEPTH, 0)
        for card in seen[: s.PILE + s.PILE_DEPTH]:
            left[max(card, 0)] -= card != NO_CARD
    for rank in range(RANKS):
        left[rank] += s.COPIES[players, rank] - cards[s.UNSEEN + rank] - (cards[s.HELD] == rank)
        if left[rank] < 0:
            return IMPOSSIBLE
    if left.sum() != too_deep:
        return IMPOSSIBLE
    size = 0
    for rank in range(RANKS):
        for _ in range(left[rank]):
            out[size] = rank
            size += 1
    return size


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
def restore_game(states: Array, cards: Array, buried: Array) -> bool:
    """`restore`, if `buried` holds the very cards that the observation leaves over."""
    expected, surplus = scratch(BOTTOM, np.int8), scratch(RANKS, np.int64)
    if list_buried(cards, expected) != len(buried):
        return False
    for index in range(len(buried)):
        surplus[buried[index]] += 1
        surplus[expected[index]] -= 1
    if surplus.any():
        return False
    restore(states[0], cards, buried)
    return True


@kernel
def restore_games(states: Array, cards: Array, shuffle_buried: bool) -> int:
    """`restore` each game from its observation alone. Return the first that is impossible.

    Its buried cards lie in order of rank, or are shuffled.
    """
    buried = scratch(BOTTOM, np.int8)
    for index in range(len(states)):
        size = list_buried(cards[index], buried)
        if size == IMPOSSIBLE:
            return index
        if shuffle_buried:
            rng.shuffle(buried[:size], rng.stream(states[index]["seed"], rng.BURIED, 0))
        restore(states[index], cards[index], buried)
    return ALL_POSSIBLE


@kernel
def redeal_games(states: Array, seed: rng.Key) -> None:
    """Give each game a new seed, and from it new hidden cards. Neither depends on the old ones."""
    hidden = scratch(MAX_CARDS, np.int8)
    for index in range(len(states)):
        state = states[index]
        table = state["table"]
        # The position is mixed in, or a search that redeals at every move from one seed would
        # meet nearly the same card each time.
        position = np.uint64(0)
        for value in table:
            position = position * _HASH_MULTIPLIER + np.uint64(value)
        state["seed"] = rng.draw(rng.stream(seed, rng.REDEAL, index) ^ position, 0)
        _shuffled_hidden_cards(table, rng.stream(state["seed"], rng.RESAMPLE, 0), hidden)
        dealt = 0
        for seat in range(table[s.PLAYERS]):
            for slot in range(SLOTS):
                if state["down"][seat] >> slot & 1:
                    state["grids"][seat, slot] = hidden[dealt]
                    dealt += 1
        copy(state["loose"], 0, hidden, dealt, table[s.STOCK_SIZE])
