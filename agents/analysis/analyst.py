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
from ..policies.versions import ALSO_LEARNED, CHAMPIONS, MOVERS_VIEWS_ONLY, NEWEST_CHAMPION, pinned
from .last_turn import solve_last_turns

_MOVES_AT_ONCE = 256  # each has up to 14 outcomes


class Verdicts(NamedTuple):
    """The analyst's judgement of n positions. The first axis of each array has length n."""

    values: Array  # (rows, seats)
    choices: Array  # the champion's move; on the last turn, the best one
    exact: Array  # is it the last turn?


class Worth(NamedTuple):
    """Of some positions or moves, with shape (rows, seats)."""

    margins: Array
    wins: Array  # the chance of winning the game, or NaN for a move that may end the round


class Analyst:
    def __init__(self, version: str) -> None:
        self.version = version
        self.champion: Champion = load(version)

    def judge_positions(self, games: GameArray, rows: Array) -> Verdicts:
        """For games that are not over."""
        exact, own = _solved(games, rows)
        choices = own.argmin(axis=1)
        if len(rest := rows[~exact]):
            choices[~exact] = self.champion.act_batch(games.observe("features", rest))
        return Verdicts(self._worth(games, rows, exact, own).margins, choices, exact)

    def judge_moves(self, games: GameArray, rows: Array, actions: Array) -> Worth:
        """The worth of these legal moves. A row may repeat."""
        worth = np.zeros((len(Worth._fields), len(rows), games.seats))
        distinct, repeats = np.unique(rows, return_inverse=True)
        exact, own = (array[repeats] for array in _solved(games, distinct))
        rest = np.flatnonzero(~exact)
        for start in range(0, len(rest), _MOVES_AT_ONCE):
            part = rest[start : start + _MOVES_AT_ONCE]
            found = branch(games, rows[part], actions[part])
            margins = mean_rewards(found) * POINTS_PER_REWARD
            outcomes = np.array([margins, np.full_like(margins, np.nan)])
            going_on = np.flatnonzero(~found.result.round_over)
            outcomes[:, going_on] = self._worth(
                found.games, going_on, *_solved(found.games, going_on)
            )
            firsts = np.searchsorted(found.moves, np.arange(len(part)))
            worth[:, part] = np.add.reduceat(found.odds[:, None] * outcomes, firsts, axis=1)
        margins, wins = worth
        margins[exact] = _mean_margins(games, rows[exact], own[exact, actions[exact]])
        wins[exact] = np.nan
        return Worth(margins, wins)

    def ask_critic(self, games: GameArray, rows: Array) -> Worth:
        only_knows_movers = self.version in MOVERS_VIEWS_ONLY
        seats = games.movers[rows] if only_knows_movers else last_movers(games, rows)
        features = games.observe("features", rows, seats)["observation"]
        values = self.champion.values(features)
        by_place = values[..., MARGIN_GOAL] * POINTS_PER_REWARD, win_chances(features, values)
        places = (np.arange(games.seats) - seats[:, None]) % games.seats
        return Worth(*(np.take_along_axis(each, places, 1).astype(float) for each in by_place))

    def _worth(self, games: GameArray, rows: Array, exact: Array, own: Array) -> Worth:
        worth = self.ask_critic(games, rows)
        worth.margins[exact] = _mean_margins(games, rows[exact], own[exact].min(axis=1))
        return worth


_analyst = functools.cache(Analyst)


def analyst_version(name: str | None) -> str:
    """The champion that a name stands for; by default, the newest."""
    check_choice("analyst", "champion" if name is None else name, ("champion", *CHAMPIONS))
    return pinned(name or "champion", NEWEST_CHAMPION)


def analyst_named(name: str | None = None) -> Analyst:
    return _analyst(analyst_version(name))


def caveat(version: str, rules: Rules) -> str:
    """A sentence if the analyst was not trained for these rules, and otherwise nothing."""
    trained = Rules(rules.players, rounds=rules.rounds, block_party=rules.block_party)
    trained = replace(trained, max_rounds=rules.max_rounds)
    if rules.rounds:
        trained = replace(trained, target=rules.target)
    others = [
        f"{name}={value}"
        for name, value in asdict(rules).items() - asdict(trained).items()
        if value not in ALSO_LEARNED.get(version, {}).get(name, ())
    ]
    if not others:
        return ""
    return f"{version} was not trained for {', '.join(sorted(others))}, so its values are rough."


def scored_margins(games: GameArray, rows: Array) -> Array:
    """(rows, seats): the margins of the rounds that have just ended."""
    return games.last_round_rewards(rows, MARGIN_REWARD) * POINTS_PER_REWARD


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
