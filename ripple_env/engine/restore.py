"""Rebuild a game from what one seat sees of it, or resample its hidden cards."""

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
    """Return whether an observation's seats, phase, held card and stock are consistent."""
    holding = s.PLACE <= cards[s.PHASE] <= s.RIPPLE
    seats_exist = max(cards[s.OBSERVER], cards[s.MOVER], cards[s.CLOSER]) < cards[s.PLAYERS]
    hand_fits = holding if cards[s.HELD] != NO_CARD else holding == cards[s.HELD_FROM_STOCK]
    can_draw = cards[s.STOCK_SIZE] > 0 or cards[s.PHASE] > s.DRAW
    return bool(seats_exist and hand_fits and can_draw)


@inline
def _piles_are_possible(cards: Array) -> bool:
    """Return whether each pile's cards agree with its size, and empty seats have none."""
    for place in range(MAX_PLAYERS):
        seat_block = cards[place * s.SEAT_SIZE :]
        if place >= cards[s.PLAYERS] and seat_block[s.PILE_SIZE]:
            return False
        for depth in range(s.PILE_DEPTH if place < cards[s.PLAYERS] else 0):
            if (seat_block[s.PILE + depth] != NO_CARD) != (depth < seat_block[s.PILE_SIZE]):
                return False
    return True


@inline
def _hidden_cards_are_possible(cards: Array) -> bool:
    """Return whether there are exactly as many unseen cards as places for them."""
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
    """Write the pile cards that lie too deep to be in a "cards" observation, sorted by rank.

    Returns their number, or IMPOSSIBLE if the observation's cards do not add up. Its values must be
    within bounds.
    """
    if not (
        _turn_is_possible(cards)
        and _piles_are_possible(cards)
        and _hidden_cards_are_possible(cards)
    ):
        return IMPOSSIBLE
    players, unaccounted, too_deep = cards[s.PLAYERS], scratch(RANKS, np.int64), 0
    for place in range(players):
        seat_block = cards[place * s.SEAT_SIZE :]
        too_deep += max(seat_block[s.PILE_SIZE] - s.PILE_DEPTH, 0)
        for card in seat_block[: s.PILE + s.PILE_DEPTH]:
            unaccounted[max(card, 0)] -= card != NO_CARD
    for rank in range(RANKS):
        unaccounted[rank] += (
            s.COPIES[players, rank] - cards[s.UNSEEN + rank] - (cards[s.HELD] == rank)
        )
        if unaccounted[rank] < 0:
            return IMPOSSIBLE
    if unaccounted.sum() != too_deep:
        return IMPOSSIBLE
    size = 0
    for rank in range(RANKS):
        for _ in range(unaccounted[rank]):
            out[size] = rank
            size += 1
    return size


@inline
def _shuffle_hidden_cards(table: Array, key: rng.Key, hidden: Array) -> None:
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
def _legal_action_bits(state: State) -> int:
    """Return the bit mask of the mover's legal actions, computed from the table."""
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
    """Fill in a record so that it matches a "cards" observation. Its seed picks the hidden cards.

    `buried` lists the pile cards that lie too deep to be observed: the observer's first, from the
    bottom up.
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
    _shuffle_hidden_cards(table, rng.stream(state["seed"], rng.RESAMPLE, 0), hidden)
    n_dealt = n_buried_used = 0
    state["held_cell"] = table[s.STOCK_SIZE]
    cell = table[s.STOCK_SIZE] + (s.PLACE <= table[s.PHASE] <= s.RIPPLE)
    for place in range(MAX_PLAYERS):
        seat, seat_block = order[place], cards[place * s.SEAT_SIZE :]
        copy(table, seat * s.SEAT_SIZE, seat_block, 0, s.SEAT_SIZE)
        state["totals"][seat] = seat_block[s.TOTAL]
        state["down"][seat] = 0
        for slot in range(SLOTS):
            state["grids"][seat, slot] = seat_block[slot]
            if seat_block[slot] == NO_CARD and place < players:
                state["grids"][seat, slot] = hidden[n_dealt]
                state["down"][seat] |= 1 << slot
                n_dealt += 1
        clear_pile(state, seat)
        for depth in range(seat_block[s.PILE_SIZE] - 1, -1, -1):
            push(
                state,
                seat,
                cell,
                seat_block[s.PILE + depth] if depth < s.PILE_DEPTH else buried[n_buried_used],
            )
            n_buried_used += depth >= s.PILE_DEPTH
            cell += 1

    for cell in range(table[s.STOCK_SIZE]):
        state["loose"][cell] = hidden[n_dealt + cell]
    if table[s.HELD_FROM_STOCK] and table[s.HELD] == NO_CARD:
        table[s.HELD] = hidden[n_dealt + table[s.STOCK_SIZE]]
        table[s.UNSEEN + table[s.HELD]] -= 1
        table[s.STOCK_COUNTS + table[s.HELD]] -= table[s.RESHUFFLED]
    state["legal"] = _legal_action_bits(state)


@kernel
def restore_game(states: Array, cards: Array, buried: Array) -> bool:
    """Restore one game, and return whether `buried` holds exactly the cards that are missing."""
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
    """Restore each game from its observation alone.

    The buried cards are shuffled, or else lie in order of rank. Returns the index of the first
    impossible observation, or ALL_POSSIBLE.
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
        _shuffle_hidden_cards(table, rng.stream(state["seed"], rng.RESAMPLE, 0), hidden)
        dealt = 0
        for seat in range(table[s.PLAYERS]):
            for slot in range(SLOTS):
                if state["down"][seat] >> slot & 1:
                    state["grids"][seat, slot] = hidden[dealt]
                    dealt += 1
        copy(state["loose"], 0, hidden, dealt, table[s.STOCK_SIZE])
