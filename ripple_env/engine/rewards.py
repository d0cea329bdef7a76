"""What each seat is paid."""

from .jit import Array, inline, subroutine
from .state import OVER, PHASE, PLAYERS, State

REWARDS = ("margin", "score", "win")
MARGIN, SCORE, WIN = range(len(REWARDS))
POINTS_PER_REWARD = 50
ILLEGAL_PENALTY = 0.02


@inline
def margin(scores: Array, players: int, seat: int) -> float:
    """The mean of the other seats' scores, less this seat's."""
    others = 0.0
    for other in range(players):
        others += scores[other] * (other != seat)
    return float(others / (players - 1) - scores[seat])


@inline
def is_winner(state: State, seat: int) -> bool:
    won = state["table"][PHASE] == OVER
    for other in range(state["table"][PLAYERS]):
        won &= state["totals"][seat] <= state["totals"][other]
    return bool(won)


@subroutine
def pay(state: State, reward: int, out: Array) -> None:
    """Add each seat's reward for the round that has just ended to `out`."""
    players = state["table"][PLAYERS]
    winners = 0
    for seat in range(players):
        winners += is_winner(state, seat)
    for seat in range(players):
        if reward == MARGIN:
            out[seat] += margin(state["last_scores"], players, seat) / POINTS_PER_REWARD
        elif reward == SCORE:
            out[seat] -= state["last_scores"][seat] / POINTS_PER_REWARD
        elif 0 < winners < players:
            out[seat] += 1 / winners if is_winner(state, seat) else -1 / (players - winners)
