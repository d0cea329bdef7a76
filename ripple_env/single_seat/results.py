"""`info["result"]`: how a finished game went for the learner."""

from typing import Any

import numpy as np

from ..core.types import Array
from ..engine import state as s
from ..engine.jit import kernel
from ..engine.rewards import MARGIN_REWARD, POINTS_PER_REWARD, reward_for_points, win_share
from ..game.array import GameArray


def result_columns(
    games: GameArray, rows: Array, seats: Array, opponents: Array
) -> dict[str, Array]:
    """Return the results of finished games for these seats, as arrays of shape (games,)."""
    margin, points, win = np.empty(len(rows)), np.empty(len(rows)), np.empty(len(rows))
    rounds = np.empty(len(rows), np.int64)
    games.run(_write_results, rows, seats, margin, points, win, rounds)
    return {"margin": margin, "points": points, "win": win, "rounds": rounds, "opponent": opponents}


@kernel
def _write_results(
    states: Array,
    rows: Array,
    seats: Array,
    margin: Array,
    points: Array,
    win: Array,
    rounds: Array,
) -> None:
    for index in range(len(rows)):
        state, seat = states[rows[index]], seats[index]
        reward = reward_for_points(state["totals"], state["table"][s.PLAYERS], seat, MARGIN_REWARD)
        rounds[index] = state["table"][s.ROUND] + 1
        margin[index] = reward * POINTS_PER_REWARD / rounds[index]
        points[index], win[index] = state["totals"][seat], win_share(state, seat)


def columns_to_dicts(columns: dict[str, Array]) -> list[dict[str, Any]]:
    """Convert the result of `result_columns` to one dict of Python values for each game."""
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, values, strict=True)) for values in rows]
