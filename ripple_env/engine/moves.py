"""The moves of a round: flip, draw, place, ripple and discard."""

from typing import Any

from ..core.actions import DISCARD, DRAW_STOCK, TAKE_PILE
from ..core.cards import COLUMNS, NO_CARD, OPENING_FLIPS, SLOTS
from ..core.types import Array
from .jit import inline
from .piles import pop, push, reshuffle
from .rounds import finish_round, turn_up
from .scoring import matches
from .state import (
    ALL_SLOTS,
    ANY_RIPPLE_START,
    CLOSER,
    DRAW,
    FACE_DOWN,
    FLIP,
    HELD,
    HELD_FROM_STOCK,
    MOVER,
    NOBODY,
    PHASE,
    PILE_SIZE,
    PLACE,
    PLAYERS,
    RESHUFFLED,
    RIPPLE,
    SEAT_SIZE,
    STOCK_COUNTS,
    STOCK_SIZE,
    TURN_LIMIT,
    TURNS,
    UNSEEN,
    State,
    partner,
    seat_after,
)

ANY_PLACEMENT = ALL_SLOTS | 1 << DISCARD


@inline
def is_ripple_move(table: Array, seat: int, slot: int, card: int) -> Any:
    """Return whether the slot is face down, with a face-up partner that matches the card."""
    grid = seat * SEAT_SIZE
    return (table[grid + slot] == NO_CARD) & matches(table, card, table[grid + partner(slot)])


@inline
def allows_ripple(table: Array, seat: int, slot: int, card: int) -> Any:
    """Return whether this placement lets the card that it frees start or continue a ripple."""
    if table[ANY_RIPPLE_START]:
        return table[seat * SEAT_SIZE + slot] == NO_CARD
    return is_ripple_move(table, seat, slot, card)


@inline
def ripple_moves(table: Array) -> int:
    """Return a bit mask of the slots that the held card can ripple into."""
    slots = 0
    for slot in range(SLOTS):
        slots |= is_ripple_move(table, table[MOVER], slot, table[HELD]) << slot
    return slots


@inline
def draw_moves(table: Array) -> int:
    """Return a bit mask of the legal draws: the stock, and each pile that has a card."""
    actions = 1 << DRAW_STOCK
    for steps in range(table[PLAYERS]):
        owner = seat_after(table, table[MOVER], steps)
        actions |= (table[owner * SEAT_SIZE + PILE_SIZE] > 0) << (TAKE_PILE + steps)
    return actions


@inline
def _flip(state: State, slot: int) -> None:
    """Turn up one of the mover's opening cards, and pass the turn on after the third."""
    table = state["table"]
    turn_up(state, table[MOVER], slot)
    if table[table[MOVER] * SEAT_SIZE + FACE_DOWN] == SLOTS - OPENING_FLIPS:
        table[MOVER] = seat_after(table, table[MOVER], 1)
        if state["down"][table[MOVER]] != ALL_SLOTS:  # back at the starter
            table[PHASE] = DRAW
            state["legal"] = 1 << DRAW_STOCK
            return
    state["legal"] = state["down"][table[MOVER]]


@inline
def _draw(state: State, action: int) -> None:
    """Give the mover the top card of the stock or of a pile."""
    table = state["table"]
    if action == DRAW_STOCK:
        table[STOCK_SIZE] -= 1
        state["held_cell"] = table[STOCK_SIZE]
        card = state["loose"][state["held_cell"]]
        table[UNSEEN + card] -= 1
        table[STOCK_COUNTS + card] -= table[RESHUFFLED]
        table[HELD_FROM_STOCK] = True
    else:
        state["held_cell"] = pop(state, seat_after(table, table[MOVER], action - TAKE_PILE))
    table[HELD] = state["loose"][state["held_cell"]]
    table[PHASE] = PLACE
    state["legal"] = ANY_PLACEMENT


@inline
def _place(state: State, slot: int) -> bool:
    """Swap the held card into a slot. Return whether the card that came out can ripple."""
    table = state["table"]
    seat, placed, came_out = table[MOVER], table[HELD], state["grids"][table[MOVER], slot]
    may_ripple = allows_ripple(table, seat, slot, placed)
    was_down = state["down"][seat] >> slot & 1  # as arithmetic, since a branch would mispredict
    state["down"][seat] ^= was_down << slot
    table[seat * SEAT_SIZE + FACE_DOWN] -= was_down
    table[UNSEEN + came_out] -= was_down
    state["grids"][seat, slot] = table[seat * SEAT_SIZE + slot] = placed
    table[HELD] = came_out
    slots = ripple_moves(table) if may_ripple else 0
    if slots:
        table[PHASE] = RIPPLE
        state["legal"] = slots | 1 << DISCARD
    return slots != 0


@inline
def _round_ends(table: Array, turns: int) -> Any:
    """Return whether the round ends after the mover's turn, which is turn number `turns`."""
    if table[CLOSER] == NOBODY:
        return turns == table[TURN_LIMIT] * table[PLAYERS]
    return seat_after(table, table[MOVER], 1) == table[CLOSER]


@inline
def is_last_turn(table: Array) -> Any:
    """Return whether the round ends with this turn, whatever happens in it."""
    if not (DRAW <= table[PHASE] <= RIPPLE and _round_ends(table, table[TURNS] + 1)):
        return False
    if table[CLOSER] != NOBODY:
        return True
    # At the turn limit, going out would give the others one more turn. A column with both cards
    # face down rules that out, unless a placement there can start a chain.
    grid, hidden_columns = table[table[MOVER] * SEAT_SIZE :], 0
    for column in range(COLUMNS):
        hidden_columns += grid[column] == grid[partner(column)] == NO_CARD
    can_start_chain = table[ANY_RIPPLE_START] and table[PHASE] != RIPPLE
    return hidden_columns > (1 if can_start_chain else 0)


@inline
def _end_turn(state: State) -> bool:
    """Discard the held card and pass the turn on. Return whether the round is over."""
    table = state["table"]
    seat = table[MOVER]
    push(state, seat, state["held_cell"], table[HELD])
    table[HELD] = NO_CARD
    table[TURNS] += 1
    if state["down"][seat] == 0 and table[CLOSER] == NOBODY:
        table[CLOSER] = seat
    following = seat_after(table, seat, 1)
    if _round_ends(table, table[TURNS]):
        finish_round(state)
        return True
    if table[STOCK_SIZE] == 0:
        reshuffle(state)
    table[MOVER] = following
    table[PHASE] = DRAW
    state["legal"] = draw_moves(table)
    return False


@inline
def move(state: State, action: int) -> bool:
    """Play a legal action. Return whether it ended a round."""
    state["moves"] += 1
    if action >= DRAW_STOCK:
        _draw(state, action)
        return False
    if state["table"][PHASE] == FLIP:
        _flip(state, action)
        return False
    state["table"][HELD_FROM_STOCK] = False
    if action != DISCARD and _place(state, action):
        return False
    return _end_turn(state)


@inline
def legal_or_lowest(state: State, action: int) -> int:
    """Return the action if it is legal, and otherwise the lowest legal action."""
    if state["legal"] >> action & 1:
        return action
    lowest = 0
    while not state["legal"] >> lowest & 1:
        lowest += 1
    return lowest
