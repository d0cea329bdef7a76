"""The three reward functions: "margin", "score" and "win"."""

from ..core.types import Array
from .jit import inline, subroutine
from .state import OVER, PHASE, PLAYERS, State

REWARDS = ("margin", "score", "win")
MARGIN_REWARD, SCORE_REWARD, WIN_REWARD = range(len(REWARDS))
POINTS_PER_REWARD = 50
ILLEGAL_PENALTY = 0.02
# The bits of a move's outcome. A move gives a reward only if one of them is set.
ROUND_ENDED, SUBSTITUTED = 1, 2


@inline
def margin(scores: Array, players: int, seat: int) -> float:
    """Return the mean of the other seats' scores, minus this seat's score."""
    others = 0.0
    for other in range(players):
        others += scores[other] * (other != seat)
    return float(others / (players - 1) - scores[seat])


@inline
def is_winner(state: State, seat: int) -> bool:
    """Return whether the game is over, and no seat has a lower total than this one."""
    won = state["table"][PHASE] == OVER
    for other in range(state["table"][PLAYERS]):
        won &= state["totals"][seat] <= state["totals"][other]
    return bool(won)


@inline
def count_winners(state: State) -> int:
    winners = 0
    for seat in range(state["table"][PLAYERS]):
        winners += is_winner(state, seat)
    return winners


@inline
def win_share(state: State, seat: int) -> float:
    """Return a seat's share of the win. Tied winners share it evenly."""
    return 1 / count_winners(state) if is_winner(state, seat) else 0.0


@inline
def reward_for_points(scores: Array, players: int, seat: int, reward: int) -> float:
    """Return a seat's "margin" or "score" reward for a round with these scores."""
    points = margin(scores, players, seat) if reward == MARGIN_REWARD else -float(scores[seat])
    return points / POINTS_PER_REWARD


@subroutine
def pay_round(state: State, reward: int, out: Array) -> None:
    """Add each seat's reward for the round that has just ended to `out`."""
    players, winners = state["table"][PLAYERS], count_winners(state)
    for seat in range(players):
        if reward != WIN_REWARD:
            out[seat] += reward_for_points(state["last_scores"], players, seat, reward)
        elif 0 < winners < players:
            out[seat] += 1 / winners if is_winner(state, seat) else -1 / (players - winners)


@inline
def pay_move(state: State, reward: int, mover: int, outcome: int, out: Array) -> None:
    """Add each seat's reward for the move that has just been played to `out`."""
    if outcome & SUBSTITUTED:
        out[mover] -= ILLEGAL_PENALTY
    if outcome & ROUND_ENDED:
        pay_round(state, reward, out)
