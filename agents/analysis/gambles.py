"""Telling a mistake from a move that gives up points for a better chance of winning the game."""

import numpy as np

from ripple_env.core.types import Array
from ripple_env.game.array import GameArray

from .analyst import Analyst
from .mistakes import FOR_THE_WIN, MIN_MISTAKE_POINTS, MISTAKE_KINDS, classify_mistakes
from .rollouts import mean_with_interval, roll_out

CLEAR_GAIN = 0.01  # in the chance of winning: a smaller one is within the critic's own error
_ROLLOUTS = 256  # enough to find a gamble that comes off one time in forty


def classify_losses(
    analyst: Analyst,
    games: GameArray,
    rows: Array,
    played: Array,
    better: Array,
    losses: Array,
    win_chance_gains: Array,
) -> Array:
    """Return the index in `MISTAKE_KINDS` of each move's loss, allowing for gambles.

    `win_chance_gains` is what each move adds to the mover's chance of winning, by the critic. It is
    NaN on a last turn, which is short enough to roll out instead.
    """
    is_gamble = win_chance_gains >= CLEAR_GAIN
    for index in np.flatnonzero(np.isnan(win_chance_gains) & (losses >= MIN_MISTAKE_POINTS)):
        position = games.take(rows[index : index + 1])
        wins = roll_out(analyst, position, [played[index], better[index]], _ROLLOUTS, 0).wins
        is_gamble[index] = wins_more_often(wins)
    kinds = classify_mistakes(games, rows, played, better)
    return np.where(
        is_gamble & (losses >= MIN_MISTAKE_POINTS), MISTAKE_KINDS.index(FOR_THE_WIN), kinds
    )


def wins_more_often(wins: Array) -> bool:
    """Return whether the first of two moves wins significantly more of its rollouts."""
    return mean_with_interval(wins[0] - wins[1])[1] > 0
