"""What positions and moves are worth: each seat's expected margin for the round, in points.

On a round's very last turn the values are exact. Elsewhere a position is worth what the champion's
critic says, and a move the mean of the positions after it, over every card that it could reveal.
"""

import functools
from typing import NamedTuple, overload

import numpy as np

from ripple_env import BatchGame, Game, Phase, View
from ripple_env.core.actions import ACTIONS
from ripple_env.core.cards import OPENING_FLIPS, SLOTS
from ripple_env.core.errors import BadType, BadValue
from ripple_env.core.types import Array
from ripple_env.engine.rewards import MARGIN_REWARD, POINTS_PER_REWARD
from ripple_env.game.array import GameArray
from ripple_env.game.planning import branch, chosen_moves, mean_rewards

from ..network.architecture import MARGIN_GOAL
from ..policies.neural import Champion
from .last_turn import solve_last_turns

ANALYST = "champion-v0"
KINDS = ("flip", "draw", "place", "ripple")  # of decision, by phase
_PLAIN_RANKS = np.array([5, 6, 4])  # of middling points; the least seen stands in for any card
_MOVES_AT_ONCE = 256  # each has up to 14 outcomes


class Verdicts(NamedTuple):
    """On some positions, with a row for each."""

    values: Array  # (rows, seats)
    choices: Array  # the champion's move; on the last turn, the best one
    exact: Array  # is it the last turn?


def judge_positions(games: GameArray, rows: Array) -> Verdicts:
    """For games that are not over."""
    exact, own = _solved(games, rows)
    values, choices = np.zeros((len(rows), games.seats)), own.argmin(axis=1)
    values[exact] = _mean_margins(games, rows[exact], own[exact].min(axis=1))
    if len(rest := rows[~exact]):
        values[~exact], choices[~exact] = _ask_champion(games, rest)
    return Verdicts(values, choices, exact)


def _ask_champion(games: GameArray, rows: Array) -> tuple[Array, Array]:
    seen = games.observe("features", rows)
    face_up = seen["observation_mask"][:, :SLOTS].sum(axis=1)
    last_flips = np.flatnonzero(face_up == OPENING_FLIPS - 1)
    logits, critic = _champion().evaluate(seen["observation"])
    places = (np.arange(games.seats) - games.movers[rows, None]) % games.seats
    values = np.take_along_axis(critic[..., MARGIN_GOAL], places, 1) * POINTS_PER_REWARD
    choices = np.where(seen["action_mask"], logits, -np.inf).argmax(axis=1)
    if len(last_flips):
        values[last_flips] = _after_last_flips(games.take(rows[last_flips]), choices[last_flips])
    return values, choices


def _after_last_flips(games: GameArray, actions: Array) -> Array:
    """The values once each mover has made its last opening flip, with a plain card coming up.

    The critic does not notice a bad opening before it is complete. Weighing every card here would
    nearly double the time of an analysis.
    """
    odds = games.chances(games.all_rows, actions)
    games.force_cards(actions, _PLAIN_RANKS[odds[:, _PLAIN_RANKS].argmax(axis=1)])
    games.step(games.all_rows, actions)
    return _ask_champion(games, games.all_rows)[0]


def judge_moves(games: GameArray, rows: Array, actions: Array) -> Array:
    """(rows, seats): the values after these legal moves. A row may repeat."""
    values = np.zeros((len(rows), games.seats))
    distinct, repeats = np.unique(rows, return_inverse=True)
    exact, own = (array[repeats] for array in _solved(games, distinct))
    values[exact] = _mean_margins(games, rows[exact], own[exact, actions[exact]])
    rest = np.flatnonzero(~exact)
    for start in range(0, len(rest), _MOVES_AT_ONCE):
        part = rest[start : start + _MOVES_AT_ONCE]
        found = branch(games, rows[part], actions[part])
        outcomes = mean_rewards(found) * POINTS_PER_REWARD
        going_on = np.flatnonzero(~found.result.round_over)
        outcomes[going_on] = judge_positions(found.games, going_on).values
        np.add.at(values, part[found.moves], found.odds[:, None] * outcomes)
    return values


def scored_margins(games: GameArray, rows: Array) -> Array:
    """(rows, seats): the margins of the rounds that have just ended."""
    return games.last_round_rewards(rows, MARGIN_REWARD) * POINTS_PER_REWARD


@overload
def move_values(view: View) -> dict[int, float]: ...
@overload
def move_values(view: BatchGame) -> Array: ...
def move_values(view: View | BatchGame) -> dict[int, float] | Array:
    """What each legal move is worth: the round's expected margin for the mover, in points.

    On the round's very last turn the values are exact. Elsewhere they are `champion-v0`'s critic's,
    one move ahead, over every card that the move could bring to light.

    Args:
        view: The view of the seat that is to move, which gives a dict by action. Or a `BatchGame`,
            which gives an array of shape (n, 18), with NaN for the masked moves.
    """
    if isinstance(view, BatchGame):
        return _movers_values(view._games)
    if not isinstance(view, View):
        raise BadType(f"view must be a View or a BatchGame, not {view!r}")
    if not view.legal_actions:
        cause = "the game is over" if view.phase == Phase.OVER else f"seat {view.current_player} is"
        raise BadValue(f"seat {view.seat} is not to move: {cause}")
    values = _movers_values(Game.from_view(view, seed=0)._as_array())[0].tolist()
    return {action: values[action] for action in view.legal_actions}


def _movers_values(games: GameArray) -> Array:
    rows, actions = chosen_moves(games, None)
    values = np.full((len(games), ACTIONS), np.nan)
    by_seat = judge_moves(games, rows, actions)
    values[rows, actions] = by_seat[np.arange(len(rows)), games.movers[rows]]
    return values


@functools.cache
def _champion() -> Champion:
    return Champion()


def _solved(games: GameArray, rows: Array) -> tuple[Array, Array]:
    """Which games are in a last turn, and in those, the mover's mean score after each action."""
    exact, own = np.zeros(len(rows), np.bool_), np.full((len(rows), ACTIONS), np.inf)
    games.run(solve_last_turns, rows, exact, own)
    return exact, own


def _mean_margins(games: GameArray, rows: Array, own: Array) -> Array:
    """Of last turns in which the movers score `own`."""
    scores = games.mean_scores(rows, of_last_round=False)
    scores[np.arange(len(rows)), games.movers[rows]] = own
    return games.rewards_for_points(rows, scores, MARGIN_REWARD) * POINTS_PER_REWARD
