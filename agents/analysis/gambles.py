"""Telling a mistake from a move that gives up points for a better chance of winning the game."""

import numpy as np

from ripple_env.core.types import Array
from ripple_env.game.array import GameArray

from .analyst import Analyst
from .mistakes import FOR_THE_WIN, KINDS, MISTAKE, kinds_of
from .rollouts import estimate, roll_out

CLEAR_GAIN = 0.01  # in the chance of winning: a smaller one is within the critic's own error
_ROLLOUTS = 256  # enough to find a gamble that comes off one time in forty


def sort_losses(
    analyst: Analyst,
    games: GameArray,
    rows: Array,
    played: Array,
    better: Array,
    losses: Array,
    gains: Array,
) -> Array:
    """For each move, the index in `KINDS` of its loss.

    `gains` is what the move adds to the mover's chance of winning, by the critic. That is NaN on a
    last turn, which is short enough to roll out.
    """
    is_gamble = gains >= CLEAR_GAIN
    for index in np.flatnonzero(np.isnan(gains) & (losses >= MISTAKE)):
        position = games.take(rows[index : index + 1])
        wins = roll_out(analyst, position, [played[index], better[index]], _ROLLOUTS, 0).wins
        is_gamble[index] = raises_chance(wins)
    kinds = kinds_of(games, rows, played, better)
    return np.where(is_gamble & (losses >= MISTAKE), KINDS.index(FOR_THE_WIN), kinds)


def raises_chance(wins: Array) -> bool:
    """Do the rollouts of one move, of shape (2, rollouts), win more than those of the other?"""
    return estimate(wins[0] - wins[1])[1] > 0
