"""The kernels that Python calls.

Those for many games take `rows`, the indices of the games meant, and every other array has one
entry a row. Those for one game take an array of one record, which is the cheapest thing to pass.
"""

import numpy as np

from ..cards import MAX_PLAYERS, SLOTS
from . import rng
from . import state as s
from .features import encode_features
from .jit import Array, inline, kernel, scratch
from .moves import move
from .rewards import ILLEGAL_PENALTY, is_winner, pay
from .rounds import start_game, start_next_game
from .sight import encode_action_mask, encode_cards, encode_observation_mask
from .state import TABLE_SIZE, State

THE_MOVER = -1  # in place of a seat
ALL_LEGAL = -1
REFUSED, MOVED, ROUND_ENDED = range(3)
ROUND_OVER, TERMINATED, TRUNCATED, SUBSTITUTED, FLAGS = range(5)
OUTCOME_BITS = 2
OUTCOME_MASK = (1 << OUTCOME_BITS) - 1
# The full state: the "cards" encoding from seat 0 with nothing hidden, then these.
TRUE_GRIDS = s.TABLE_SIZE
STOCK_ORDER = TRUE_GRIDS + MAX_PLAYERS * SLOTS
FULL_STATE_SIZE = STOCK_ORDER + s.BOTTOM


@kernel
def start_games(states: Array, rows: Array, stacked: Array, next_seed: bool) -> None:
    for row in rows:
        if next_seed:
            start_next_game(states[row], stacked)
        else:
            start_game(states[row], stacked)


@kernel
def step_game(states: Array, action: int, mask: Array) -> int:
    """Play one action if it is legal, and write the next mover's action mask.

    Returns the outcome, with that mover in the bits above it.
    """
    state = states[0]
    if not state["legal"] >> action & 1:
        return REFUSED
    outcome = ROUND_ENDED if move(state, action) else MOVED
    encode_action_mask(state, state["table"][s.MOVER], mask)
    return int(outcome | state["table"][s.MOVER] << OUTCOME_BITS)


@inline
def lowest_legal(state: State) -> int:
    action = 0
    while not state["legal"] >> action & 1:
        action += 1
    return action


@kernel
def first_illegal(states: Array, rows: Array, actions: Array) -> int:
    """The index of the first masked action, or ALL_LEGAL. Finished games take any action."""
    for index in range(len(rows)):
        legal = states[rows[index]]["legal"]
        if legal and not legal >> actions[index] & 1:
            return index
    return ALL_LEGAL


@kernel
def step_games(
    states: Array,
    rows: Array,
    actions: Array,
    rewards: Array,  # (rows, seats), zeros
    totals: Array,  # (rows, seats)
    flags: Array,  # (rows, FLAGS), zeros
    reward: int,
    autoreset: bool,
) -> None:
    """Play one action in each unfinished game. A masked action is replaced and penalised."""
    for index in range(len(rows)):
        state, action = states[rows[index]], actions[index]
        if state["legal"]:
            if not state["legal"] >> action & 1:
                action = lowest_legal(state)
                flags[index, SUBSTITUTED] = True
                rewards[index, state["table"][s.MOVER]] -= ILLEGAL_PENALTY
            if move(state, action):
                flags[index, ROUND_OVER] = True
                pay(state, reward, rewards[index])
        for seat in range(totals.shape[1]):
            totals[index, seat] = state["totals"][seat]
        if not state["legal"]:
            flags[index, TRUNCATED if state["truncated"] else TERMINATED] = True
            if autoreset:
                start_next_game(state, state["loose"][:0])  # nothing stacked


@kernel
def pay_games(states: Array, rows: Array, reward: int, out: Array) -> None:
    """Add the rewards for each game's last finished round to `out`."""
    for index in range(len(rows)):
        pay(states[rows[index]], reward, out[index])


@kernel
def mark_winners(states: Array, out: Array) -> None:
    for row in range(len(states)):
        for seat in range(states[row]["table"][s.PLAYERS]):
            out[row, seat] = is_winner(states[row], seat)


@kernel
def draw_seats(states: Array, rows: Array, out: Array) -> None:
    """A seat for each game, from its seed."""
    for index in range(len(rows)):
        state = states[rows[index]]
        out[index] = rng.below(rng.stream(state["seed"], rng.SEAT, 0), state["table"][s.PLAYERS])


@inline
def _see_cards(state: State, seat: int, cards: Array, face_up: Array, legal: Array) -> None:
    if seat == THE_MOVER:
        seat = state["table"][s.MOVER]
    encode_cards(state, seat, cards)
    encode_observation_mask(state, seat, face_up)
    encode_action_mask(state, seat, legal)


@inline
def _see_features(state: State, seat: int, features: Array, face_up: Array, legal: Array) -> None:
    cards = scratch(TABLE_SIZE, np.int16)
    _see_cards(state, seat, cards, face_up, legal)
    encode_features(cards, features)


@kernel
def see_cards(states: Array, seat: int, cards: Array, face_up: Array, legal: Array) -> None:
    _see_cards(states[0], seat, cards, face_up, legal)


@kernel
def see_features(states: Array, seat: int, features: Array, face_up: Array, legal: Array) -> None:
    _see_features(states[0], seat, features, face_up, legal)


@kernel
def see_many_cards(
    states: Array, rows: Array, seats: Array, cards: Array, face_up: Array, legal: Array
) -> None:
    for index in range(len(rows)):
        _see_cards(states[rows[index]], seats[index], cards[index], face_up[index], legal[index])


@kernel
def see_many_features(
    states: Array, rows: Array, seats: Array, features: Array, face_up: Array, legal: Array
) -> None:
    for index in range(len(rows)):
        state = states[rows[index]]
        _see_features(state, seats[index], features[index], face_up[index], legal[index])


@kernel
def cards_to_features(cards: Array, features: Array) -> None:
    for index in range(len(cards)):
        encode_features(cards[index], features[index])


@kernel
def see_everything(states: Array, out: Array) -> None:
    """Write the full state over an array of NO_CARD."""
    state = states[0]
    table = state["table"]
    for index in range(s.TABLE_SIZE):
        out[index] = table[index]
    for seat in range(table[s.PLAYERS]):
        for slot in range(SLOTS):
            out[TRUE_GRIDS + seat * SLOTS + slot] = state["grids"][seat, slot]
    for depth in range(table[s.STOCK_SIZE]):
        out[STOCK_ORDER + depth] = state["loose"][table[s.STOCK_SIZE] - 1 - depth]
