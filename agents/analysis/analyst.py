"""What positions and moves are worth: each seat's expected margin for the round, in points.

On a round's very last turn the values are exact. Elsewhere a position is worth what a champion's
critic says, and a move the mean of the positions after it, over every card that it could reveal.
"""

import functools
from dataclasses import asdict, replace
from typing import NamedTuple

import numpy as np

from ripple_env import Rules
from ripple_env.core.actions import ACTIONS
from ripple_env.core.checks import check_choice
from ripple_env.core.types import Array
from ripple_env.engine.rewards import MARGIN_REWARD, POINTS_PER_REWARD
from ripple_env.game.array import GameArray
from ripple_env.game.planning import branch, mean_rewards

from ..networks.slots.layers import MARGIN_GOAL
from ..policies.champions import Champion, last_movers, win_chances
from ..policies.loading import load
from ..policies.versions import (
    ALSO_LEARNED,
    CHAMPIONS,
    MOVERS_VIEWS_ONLY,
    NEWEST_CHAMPION,
    pin_champion,
)
from .last_turn import solve_last_turns

_MOVES_AT_ONCE = 256  # each has up to 14 outcomes


class PositionValues(NamedTuple):
    """The analyst's evaluation of some positions. Each array has a row for each position."""

    values: Array  # (rows, seats)
    choices: Array  # the champion's move; on the last turn, the best one
    exact: Array  # is it the last turn?


class Values(NamedTuple):
    """The values of some positions or moves, as arrays of shape (rows, seats)."""

    margins: Array
    wins: Array  # the chance of winning the game, or NaN for a move that may end the round


class Analyst:
    """Evaluates positions and moves with one version of the champion."""

    def __init__(self, version: str) -> None:
        self.version = version
        self.champion: Champion = load(version)

    def evaluate_positions(self, games: GameArray, rows: Array) -> PositionValues:
        """Return the value of each unfinished game, and the move that the analyst would play."""
        exact, mover_scores = _solve_last_turns(games, rows)
        choices = mover_scores.argmin(axis=1)
        rest = rows[~exact]
        if len(rest):
            choices[~exact] = self.champion.act_batch(games.observe("features", rest))
        return PositionValues(
            self._position_values(games, rows, exact, mover_scores).margins, choices, exact
        )

    def evaluate_moves(self, games: GameArray, rows: Array, actions: Array) -> Values:
        """Return the value of each legal move, averaged over the cards it could reveal.

        A row may repeat, to evaluate several moves of one position.
        """
        values = np.zeros((len(Values._fields), len(rows), games.seats))
        distinct, repeats = np.unique(rows, return_inverse=True)
        exact, mover_scores = (array[repeats] for array in _solve_last_turns(games, distinct))
        rest = np.flatnonzero(~exact)
        for start in range(0, len(rest), _MOVES_AT_ONCE):
            part = rest[start : start + _MOVES_AT_ONCE]
            branches = branch(games, rows[part], actions[part])
            margins = mean_rewards(branches) * POINTS_PER_REWARD
            outcomes = np.array([margins, np.full_like(margins, np.nan)])
            unfinished = np.flatnonzero(~branches.result.round_over)
            outcomes[:, unfinished] = self._position_values(
                branches.games, unfinished, *_solve_last_turns(branches.games, unfinished)
            )
            first_outcomes = np.searchsorted(branches.moves, np.arange(len(part)))
            values[:, part] = np.add.reduceat(
                branches.odds[:, None] * outcomes, first_outcomes, axis=1
            )
        margins, wins = values
        margins[exact] = _last_turn_margins(games, rows[exact], mover_scores[exact, actions[exact]])
        wins[exact] = np.nan
        return Values(margins, wins)

    def ask_critic(self, games: GameArray, rows: Array) -> Values:
        """Return the critic's values of these positions, in the order of the absolute seats."""
        only_knows_movers = self.version in MOVERS_VIEWS_ONLY
        seats = games.movers[rows] if only_knows_movers else last_movers(games, rows)
        features = games.observe("features", rows, seats)["observation"]
        values = self.champion.values(features)
        by_place = values[..., MARGIN_GOAL] * POINTS_PER_REWARD, win_chances(features, values)
        places = (np.arange(games.seats) - seats[:, None]) % games.seats
        return Values(*(np.take_along_axis(array, places, 1).astype(float) for array in by_place))

    def _position_values(
        self, games: GameArray, rows: Array, exact: Array, mover_scores: Array
    ) -> Values:
        """Return the critic's values, with exact margins in the rows where `exact` is true."""
        values = self.ask_critic(games, rows)
        values.margins[exact] = _last_turn_margins(
            games, rows[exact], mover_scores[exact].min(axis=1)
        )
        return values


_cached_analyst = functools.cache(Analyst)


def analyst_version(name: str | None) -> str:
    """Return the version of the champion that a name stands for, by default the newest."""
    check_choice("analyst", "champion" if name is None else name, ("champion", *CHAMPIONS))
    return pin_champion(name or "champion", NEWEST_CHAMPION)


def get_analyst(name: str | None = None) -> Analyst:
    """Return the analyst for a champion's name. Each is loaded once in a process."""
    return _cached_analyst(analyst_version(name))


def untrained_rules_warning(version: str, rules: Rules) -> str:
    """Return a warning if the analyst was not trained for these rules, and otherwise ""."""
    trained = Rules(rules.players, rounds=rules.rounds, block_party=rules.block_party)
    trained = replace(trained, max_rounds=rules.max_rounds)
    if rules.rounds:
        trained = replace(trained, target=rules.target)
    untrained = [
        f"{name}={value}"
        for name, value in asdict(rules).items() - asdict(trained).items()
        if value not in ALSO_LEARNED.get(version, {}).get(name, ())
    ]
    if not untrained:
        return ""
    return f"{version} was not trained for {', '.join(sorted(untrained))}, so its values are rough."


def scored_margins(games: GameArray, rows: Array) -> Array:
    """Return each seat's margin in the round that has just ended, of shape (rows, seats)."""
    return games.last_round_rewards(rows, MARGIN_REWARD) * POINTS_PER_REWARD


def _solve_last_turns(games: GameArray, rows: Array) -> tuple[Array, Array]:
    """Return which games are in a last turn, and the mover's mean score after each action."""
    exact, mover_scores = np.zeros(len(rows), np.bool_), np.full((len(rows), ACTIONS), np.inf)
    games.run(solve_last_turns, rows, exact, mover_scores)
    return exact, mover_scores


def _last_turn_margins(games: GameArray, rows: Array, mover_scores: Array) -> Array:
    """Return each seat's expected margin in last turns where the movers score these points."""
    scores = games.mean_scores(rows, of_last_round=False)
    scores[np.arange(len(rows)), games.movers[rows]] = mover_scores
    return games.rewards_for_points(rows, scores, MARGIN_REWARD) * POINTS_PER_REWARD
