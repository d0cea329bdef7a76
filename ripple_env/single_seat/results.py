"""`info["result"]`: how a finished game went for the learner."""

from typing import Any

import numpy as np

from ..core.types import Array
from ..engine.rewards import MARGIN_REWARD, POINTS_PER_REWARD
from ..game.array import GameArray


def result_columns(
    games: GameArray, rows: Array, seats: Array, opponents: Array
) -> dict[str, Array]:
    """The results of finished games for these seats, with an entry a game in each array."""
    own = np.arange(len(rows)), seats
    totals, rounds = games.totals(rows).astype(np.float64), games.rounds_begun(rows)
    margins = games.rewards_for_points(rows, totals, MARGIN_REWARD)[own] * POINTS_PER_REWARD
    return {
        "margin": margins / rounds,
        "points": totals[own],
        "win": games.win_shares(rows)[own],
        "rounds": rounds,
        "opponent": opponents,
    }


def one_by_one(columns: dict[str, Array]) -> list[dict[str, Any]]:
    """The same results as a dict of Python values a game."""
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, values, strict=True)) for values in rows]
