"""The engine's kernels that Python calls.

Those for many games take `rows`, the indices of the games meant, and every other array has one
entry a row. Those for one game take an array of one record, which is the cheapest thing to pass.
"""

import numpy as np

from ..core.cards import NO_CARD, RANKS, SLOTS
from ..core.types import Array
from . import rng
from . import state as s
from .chance import card_revealed_by, count_possible_copies, force_card, write_odds
from .expectation import count_by_kind, exact_mean_score
from .jit import copy, inline, kernel, scratch
from .moves import legal_or_lowest, move
from .rewards import ROUND_ENDED, SUBSTITUTED, pay_move, pay_round, reward_for_points, win_share
from .rounds import start_game, start_next_game
from .sight import encode_action_mask, encode_full_state
from .state import TABLE_SIZE, State

ALL_LEGAL = REFUSED = -1
# The columns of the flags that `step_games` writes.
ROUND_OVER, TERMINATED, TRUNCATED, ILLEGAL_ACTION, FLAGS = range(5)


@kernel
def start_games(states: Array, rows: Array, stacked: Array, next_seed: bool) -> None:
    """Deal new games, from their own seeds or, with `next_seed`, from the seeds that follow."""
    for row in rows:
        if next_seed:
            start_next_game(states[row], stacked)
        else:
            start_game(states[row], stacked)


@inline
def _play(state: State, action: int) -> tuple[int, int]:
    """Play the action or its substitute. Return the one that was played, and the outcome's bits."""
    played = legal_or_lowest(state, action)
    substituted = SUBSTITUTED if played != action else 0
    round_ended = ROUND_ENDED if move(state, played) else 0
    return played, substituted | round_ended


@kernel
def step_game(states: Array, action: int, substitute: bool, mask: Array) -> tuple[int, int, int]:
    """Play one action, and write the next mover's action mask.

    Returns the action that was played, the outcome's bits or REFUSED, and the next mover.
    """
    state = states[0]
    played, outcome = action, REFUSED
    if state["legal"] and (substitute or state["legal"] >> action & 1):
        played, outcome = _play(state, action)
        encode_action_mask(state, state["table"][s.MOVER], mask)
    return played, outcome, int(state["table"][s.MOVER])


@kernel
def pay_last_move(states: Array, reward: int, mover: int, outcome: int, out: Array) -> None:
    """Add each seat's reward for the move that `mover` has just played to `out`."""
    pay_move(states[0], reward, mover, outcome, out)


@kernel
def first_illegal(states: Array, rows: Array, actions: Array) -> int:
    """Return the index of the first illegal action, or ALL_LEGAL. Finished games accept any."""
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
        s.prefetch_later_game(states, rows, index, s.STEPPED_BYTES)
        state = states[rows[index]]
        if state["legal"]:
            mover = state["table"][s.MOVER]
            outcome = _play(state, actions[index])[1]
            if outcome:
                flags[index, ILLEGAL_ACTION] = outcome & SUBSTITUTED
                flags[index, ROUND_OVER] = outcome & ROUND_ENDED
                pay_move(state, reward, mover, outcome, rewards[index])
        for seat in range(totals.shape[1]):
            totals[index, seat] = state["totals"][seat]
        if not state["legal"]:
            flags[index, TRUNCATED if state["truncated"] else TERMINATED] = True
            if autoreset:
                start_next_game(state, state["loose"][:0])  # nothing stacked


@kernel
def pay_last_rounds(states: Array, rows: Array, reward: int, out: Array) -> None:
    """Add each seat's reward for each game's last finished round to `out`."""
    for index in range(len(rows)):
        pay_round(states[rows[index]], reward, out[index])


@kernel
def pay_points(states: Array, rows: Array, points: Array, reward: int, out: Array) -> None:
    """Write the reward that each seat would get if `points` were a round's scores."""
    for index in range(len(rows)):
        players = states[rows[index]]["table"][s.PLAYERS]
        for seat in range(players):
            out[index, seat] = reward_for_points(points[index], players, seat, reward)


@kernel
def write_win_shares(states: Array, rows: Array, out: Array) -> None:
    """Write each seat's share of the win, which is 0 in a game that is not over."""
    for index in range(len(rows)):
        for seat in range(states[rows[index]]["table"][s.PLAYERS]):
            out[index, seat] = win_share(states[rows[index]], seat)


@kernel
def draw_seats(states: Array, rows: Array, out: Array) -> None:
    """Write a random seat for each game, which the game's seed decides."""
    for index in range(len(rows)):
        state = states[rows[index]]
        out[index] = rng.below(rng.stream(state["seed"], rng.SEAT, 0), state["table"][s.PLAYERS])


@kernel
def draw_opponents(states: Array, rows: Array, out: Array) -> None:
    """Write a number in [0, 1) for each game, from its seed, for sampling its opponent."""
    for index in range(len(rows)):
        out[index] = rng.fraction(rng.stream(states[rows[index]]["seed"], rng.OPPONENT, 0))


@kernel
def write_full_states(states: Array, rows: Array, out: Array) -> None:
    """Write the full state of each game, including its hidden cards."""
    for index in range(len(rows)):
        encode_full_state(states[rows[index]], out[index])


@kernel
def write_chances(states: Array, rows: Array, actions: Array, out: Array) -> None:
    """Write the odds by rank of the card that each action reveals. `out` starts as zeros."""
    for index in range(len(rows)):
        state = states[rows[index]]
        if state["legal"]:
            action = legal_or_lowest(state, actions[index])
            if card_revealed_by(state, action) != NO_CARD:
                write_odds(state["table"], action, out[index])


@kernel
def force_cards(states: Array, rows: Array, actions: Array, ranks: Array, fairly: bool) -> None:
    """Make each action reveal the given rank, which must be possible. NO_CARD forces nothing.

    With `fairly`, a random copy of the rank is swapped in, which leaves the other hidden cards
    uniformly shuffled. Otherwise the first copy is used.
    """
    for index in range(len(rows)):
        state, rank = states[rows[index]], ranks[index]
        if rank == NO_CARD:
            continue
        action = legal_or_lowest(state, actions[index])
        if rank != card_revealed_by(state, action):
            bits = rng.stream(state["seed"], rng.FORCED_CARD, state["moves"])
            copies = count_possible_copies(state["table"], action, rank)
            force_card(state, action, rank, rng.below(bits, copies) if fairly else 0)


@kernel
def write_revealed(states: Array, rows: Array, actions: Array, out: Array) -> None:
    """Write the hidden card that each action would reveal, or NO_CARD."""
    for index in range(len(rows)):
        out[index] = card_revealed_by(states[rows[index]], actions[index])


@kernel
def write_mean_scores(states: Array, rows: Array, of_last_round: bool, scores: Array) -> None:
    """Write each seat's expected score over its face-down cards, if the round ended now.

    With `of_last_round`, it uses the grids of the last finished round, before they were turned up.
    """
    table, grid = scratch(TABLE_SIZE, np.int16), scratch(SLOTS, np.int16)
    pool = scratch(RANKS, np.int64)
    for index in range(len(rows)):
        state = states[rows[index]]
        copy(table, 0, state["table"], 0, TABLE_SIZE)
        if of_last_round:
            for rank in range(RANKS):
                table[s.UNSEEN + rank], table[s.STOCK_COUNTS + rank] = state["last_pool"][rank], 0
        count_by_kind(table, pool)
        for seat in range(table[s.PLAYERS]):
            for slot in range(SLOTS):
                grid[slot] = table[seat * s.SEAT_SIZE + slot]
                if of_last_round:
                    hidden = state["last_down"][seat] >> slot & 1
                    grid[slot] = NO_CARD if hidden else state["last_grids"][seat, slot]
            scores[index, seat] = exact_mean_score(table, grid, pool)
