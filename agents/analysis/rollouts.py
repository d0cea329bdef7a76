"""Value a move by rollouts: the champion finishes the round in every seat, many times."""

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
    """The mover's results, of shape (moves, rollouts). Each column shares its hidden cards."""

    margins: Array  # for the round, with the luck removed
    wins: Array  # the share of the game's win, or the critic's chance of it if the game goes on


def roll_out(
    analyst: Analyst, position: GameArray, actions: Sequence[int], rollouts: int, seed: int
) -> Rollouts:
    """Roll out each action in the one game of `position`, with new hidden cards each time."""
    seat, moves = int(position.movers[0]), len(actions)
    deals = position.take(np.zeros(rollouts, np.int64))
    deals.redeal(seed)
    margins, wins = np.empty((2, moves, rollouts))
    for start in range(0, rollouts, _DEALS_AT_ONCE):
        part = deals.all_rows[start : start + _DEALS_AT_ONCE]
        games = deals.take(np.tile(part, moves))
        finished = _finish_round(analyst, games, np.repeat(actions, len(part)))
        margins[:, part] = finished[:, seat].reshape(moves, -1)
        wins[:, part] = _win_chances(analyst, games)[:, seat].reshape(moves, -1)
    return Rollouts(margins, wins)


def mean_with_interval(samples: Array) -> Estimate:
    """Return the mean of some samples, and the ends of its 95% Student's interval."""
    mean, error = samples.mean(), samples.std(ddof=1) / len(samples) ** 0.5
    half = error * special.stdtrit(len(samples) - 1, _UPPER_TAIL)
    return float(mean), float(mean - half), float(mean + half)


def _finish_round(analyst: Analyst, games: GameArray, actions: Array) -> Array:
    """Play the actions and the rest of the round, and return luck-corrected margins by seat.

    The correction is `luck-v0`, and not the critic's, so that rollouts can test the critic.
    """
    rows, total_luck = games.all_rows, np.zeros((len(games), games.seats))
    while True:
        result, luck = Luck().step(games, rows, actions)
        total_luck[rows] += luck
        rows = rows[~result.round_over]
        if not len(rows):
            break
        actions = analyst.champion.act_batch(games.observe("features", rows))
    correction = (
        games.rewards_for_points(games.all_rows, total_luck, MARGIN_REWARD) * POINTS_PER_REWARD
    )
    margins: Array = scored_margins(games, games.all_rows) + correction
    return margins


def _win_chances(analyst: Analyst, games: GameArray) -> Array:
    """Return each seat's share of the win, or the critic's estimate if the game continues."""
    wins, unfinished = games.win_shares(games.all_rows), np.flatnonzero(games.running)
    if len(unfinished):
        # Equal totals share one new deal, so that the moves differ by their totals alone.
        totals = games.totals(unfinished)
        _, firsts, repeats = np.unique(totals, axis=0, return_index=True, return_inverse=True)
        wins[unfinished] = analyst.ask_critic(games, unfinished[firsts]).wins[repeats.ravel()]
    return wins
