"""`move_values` and `rollout_values`: what each legal move is worth to the mover."""

import functools
import logging
from typing import overload

import numpy as np

from ripple_env import BatchGame, Game, Phase, Rules, View
from ripple_env.core.actions import ACTIONS
from ripple_env.core.checks import check_int
from ripple_env.core.errors import RippleTypeError, RippleValueError
from ripple_env.core.seeds import MAX_SEED
from ripple_env.core.types import Array
from ripple_env.game.array import GameArray
from ripple_env.game.planning import select_moves

from .analyst import Analyst, get_analyst, untrained_rules_warning
from .rollouts import MAX_ROLLOUTS, mean_with_interval, roll_out


@overload
def move_values(view: View, analyst: str | None = None) -> dict[int, float]: ...
@overload
def move_values(view: BatchGame, analyst: str | None = None) -> Array: ...
def move_values(view: View | BatchGame, analyst: str | None = None) -> dict[int, float] | Array:
    """Return the value of each legal move: the mover's expected margin for the round, in points.

    On the round's very last turn the values are exact. Elsewhere they come from the analyst's
    critic, one move ahead, averaged over every card that the move could reveal. Under rules that it
    was not trained for, a warning says once that they are rough.

    Example:

        values = move_values(game.view())
        best_action = max(values, key=values.get)

    Args:
        view: The view of the seat that is to move, which gives a dict by action. Or a `BatchGame`,
            which gives an array of shape (n, 18), with NaN for the masked moves.
        analyst: The version of the champion that analyses, such as "champion-v1"; by default, the
            newest.
    """
    if not isinstance(view, View | BatchGame):
        raise RippleTypeError(f"view must be a View or a BatchGame, not {view!r}")
    evaluator = get_analyst(analyst)
    warn_if_untrained(evaluator.version, view.rules)
    if isinstance(view, BatchGame):
        return movers_values(evaluator, view._games)
    values = movers_values(evaluator, _position_of(view))[0].tolist()
    return {action: values[action] for action in view.legal_actions}


def rollout_values(
    view: View, rollouts: int = 1000, seed: int = 0, analyst: str | None = None
) -> dict[int, tuple[float, float, float]]:
    """Value each legal move by rollouts, and return `{action: (mean, low, high)}`.

    The figure is the mover's margin for the round, in points, with its 95% interval. After the
    move, the champion finishes the round in every seat. All the moves meet the same hidden cards,
    and their luck is removed. No critic is asked, so this can test `move_values`.

    Args:
        view: The view of the seat that is to move.
        rollouts: The number of rollouts of each move, from 2 to 100,000.
        seed: Decides the hidden cards.
        analyst: The version of the champion that plays the rollouts; by default, the newest.
    """
    if not isinstance(view, View):
        raise RippleTypeError(f"view must be a View, not {view!r}")
    rollouts = check_int("rollouts", rollouts, 2, MAX_ROLLOUTS)
    seed = check_int("seed", seed, 0, MAX_SEED)
    played = roll_out(get_analyst(analyst), _position_of(view), view.legal_actions, rollouts, seed)
    return dict(zip(view.legal_actions, map(mean_with_interval, played.margins), strict=True))


def _position_of(view: View) -> GameArray:
    """Return a game that matches the mover's view, as a `GameArray` of one."""
    if not view.legal_actions:
        cause = "the game is over" if view.phase == Phase.OVER else f"seat {view.current_player} is"
        raise RippleValueError(f"seat {view.seat} is not to move: {cause}")
    return Game.from_view(view, seed=0)._as_array()


def movers_values(analyst: Analyst, games: GameArray) -> Array:
    """Return the mover's value of each action, of shape (games, 18), with NaN if it is illegal."""
    rows, actions = select_moves(games, None)
    values = np.full((len(games), ACTIONS), np.nan)
    by_seat = analyst.evaluate_moves(games, rows, actions).margins
    values[rows, actions] = by_seat[np.arange(len(rows)), games.movers[rows]]
    return values


@functools.cache
def warn_if_untrained(version: str, rules: Rules) -> None:
    """Warn, once in each process, if the analyst was not trained for these rules."""
    sentence = untrained_rules_warning(version, rules)
    if sentence:
        logging.getLogger("ripple_agents").warning(f"Note: {sentence}")
