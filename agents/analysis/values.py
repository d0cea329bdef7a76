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

from .analyst import Analyst, analyst_named, caveat
from .rollouts import MAX_ROLLOUTS, estimate, roll_out


@overload
def move_values(view: View, analyst: str | None = None) -> dict[int, float]: ...
@overload
def move_values(view: BatchGame, analyst: str | None = None) -> Array: ...
def move_values(view: View | BatchGame, analyst: str | None = None) -> dict[int, float] | Array:
    """What each legal move is worth: the round's expected margin for the mover, in points.

    On the round's very last turn the values are exact. Elsewhere they are the analyst's critic's,
    one move ahead, over every card that the move could bring to light. Under rules that it was not
    trained for, a warning says once that they are rough.

    Args:
        view: The view of the seat that is to move, which gives a dict by action. Or a `BatchGame`,
            which gives an array of shape (n, 18), with NaN for the masked moves.
        analyst: A version of the champion, such as "champion-v1"; by default, the newest.
    """
    if not isinstance(view, View | BatchGame):
        raise RippleTypeError(f"view must be a View or a BatchGame, not {view!r}")
    judge = analyst_named(analyst)
    warn_once(judge.version, view.rules)
    if isinstance(view, BatchGame):
        return movers_values(judge, view._games)
    values = movers_values(judge, _position(view))[0].tolist()
    return {action: values[action] for action in view.legal_actions}


def rollout_values(
    view: View, rollouts: int = 1000, seed: int = 0, analyst: str | None = None
) -> dict[int, tuple[float, float, float]]:
    """What each legal move is worth by playing on, as `{action: (mean, low, high)}`.

    The figure is the round's margin for the mover, in points, with its 95% interval. After the
    move, the champion finishes the round in every seat. All the moves meet the same hidden cards,
    and their luck is removed. No critic is asked, so this can test `move_values`.

    Args:
        view: The view of the seat that is to move.
        rollouts: How often each move is played on, from 2 to 100,000.
        seed: Decides the hidden cards.
        analyst: The version of the champion that plays on; by default, the newest.
    """
    if not isinstance(view, View):
        raise RippleTypeError(f"view must be a View, not {view!r}")
    rollouts = check_int("rollouts", rollouts, 2, MAX_ROLLOUTS)
    seed = check_int("seed", seed, 0, MAX_SEED)
    played = roll_out(analyst_named(analyst), _position(view), view.legal_actions, rollouts, seed)
    return dict(zip(view.legal_actions, map(estimate, played.margins), strict=True))


def _position(view: View) -> GameArray:
    if not view.legal_actions:
        cause = "the game is over" if view.phase == Phase.OVER else f"seat {view.current_player} is"
        raise RippleValueError(f"seat {view.seat} is not to move: {cause}")
    return Game.from_view(view, seed=0)._as_array()


def movers_values(analyst: Analyst, games: GameArray) -> Array:
    rows, actions = select_moves(games, None)
    values = np.full((len(games), ACTIONS), np.nan)
    by_seat = analyst.judge_moves(games, rows, actions).margins
    values[rows, actions] = by_seat[np.arange(len(rows)), games.movers[rows]]
    return values


@functools.cache
def warn_once(version: str, rules: Rules) -> None:
    if sentence := caveat(version, rules):
        logging.getLogger("ripple_agents").warning(f"Note: {sentence}")
