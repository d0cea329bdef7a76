"""A move's value by playing on: the champion finishes the round in every seat, many times."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from ripple_env.core.types import Array
from ripple_env.engine.rewards import MARGIN_REWARD, POINTS_PER_REWARD
from ripple_env.game.array import GameArray

from ..luck import Luck
from .analyst import Analyst, scored_margins

MAX_ROLLOUTS = 100_000
_DEALS_AT_ONCE = 256
_UPPER_TAIL = 0.975

Estimate = tuple[float, float, float]  # a mean, and the ends of its 95% interval


class Rollouts(NamedTuple):
    """For the mover, with shape (moves, rollouts). A column's moves met the same hidden cards."""

    margins: Array  # for the round, with the luck removed
    wins: Array  # the share of the game's win, or the critic's chance of it if the game goes on


def roll_out(
    analyst: Analyst, position: GameArray, actions: Sequence[int], rollouts: int, seed: int
) -> Rollouts:
    """Play each legal action in the one game of `position`, with its hidden cards drawn afresh."""
    seat, moves = int(position.movers[0]), len(actions)
    deals = position.take(np.zeros(rollouts, np.int64))
    deals.redeal(seed)
    margins, wins = np.empty((2, moves, rollouts))
    for start in range(0, rollouts, _DEALS_AT_ONCE):
        part = deals.all_rows[start : start + _DEALS_AT_ONCE]
        games = deals.take(np.tile(part, moves))
        finished = _finish_round(analyst, games, np.repeat(actions, len(part)))
        margins[:, part] = finished[:, seat].reshape(moves, -1)
        wins[:, part] = _wins(analyst, games)[:, seat].reshape(moves, -1)
    return Rollouts(margins, wins)


def estimate(samples: Array) -> Estimate:
    mean, error = samples.mean(), samples.std(ddof=1) / len(samples) ** 0.5
    half = error * special.stdtrit(len(samples) - 1, _UPPER_TAIL)
    return float(mean), float(mean - half), float(mean + half)


def _finish_round(analyst: Analyst, games: GameArray, actions: Array) -> Array:
    """(games, seats): the margins. The luck is not the critic's, so that they can test it."""
    rows, saved = games.all_rows, np.zeros((len(games), games.seats))
    while True:
        result, luck = Luck().step(games, rows, actions)
        saved[rows] += luck
        if not len(rows := rows[~result.round_over]):
            break
        actions = analyst.champion.act_batch(games.observe("features", rows))
    correction = games.rewards_for_points(games.all_rows, saved, MARGIN_REWARD) * POINTS_PER_REWARD
    margins: Array = scored_margins(games, games.all_rows) + correction
    return margins


def _wins(analyst: Analyst, games: GameArray) -> Array:
    wins, going_on = games.win_shares(games.all_rows), np.flatnonzero(games.running)
    if len(going_on):
        # Equal totals share one new deal, so that the moves differ by their totals alone.
        totals = games.totals(going_on)
        _, firsts, repeats = np.unique(totals, axis=0, return_index=True, return_inverse=True)
        wins[going_on] = analyst.ask_critic(games, going_on[firsts]).wins[repeats.ravel()]
    return wins
