"""Make the suite `positions-v0`: `python -m ripple_agents.training.freeze_positions FILE`."""

import argparse
from pathlib import Path

import joblib
import numpy as np

from ripple_env.core.actions import ACTIONS
from ripple_env.core.types import Array
from ripple_env.game.array import GameArray

from ..analysis import frozen
from ..analysis.analyst import get_analyst
from ..analysis.rollouts import roll_out
from ..analysis.sampling import sample_positions
from ..analysis.values import movers_values
from ..storage.archive import write_archive
from ..storage.paths import check_outputs

ANALYST = "champion-v2"
_SHARE = 1 / 500  # of the decisions, so that few positions share a deal


def _rollout_margins(position: GameArray, rollouts: int, seed: int) -> Array:
    """Return the margins of rollouts from each legal move, with shape (moves, rollouts)."""
    legal = np.flatnonzero(position.action_masks()[0]).tolist()
    return roll_out(get_analyst(ANALYST), position, legal, rollouts, seed).margins


def freeze(path: Path, games: int, rollouts: int, workers: int) -> None:
    """Sample positions, estimate every legal move's loss by rollouts, and write the suite."""
    generator = np.random.default_rng(0)
    sampled = sample_positions(
        frozen.RULES, frozen.FIRST_SEED + np.arange(games), _SHARE, generator
    )
    chosen = generator.permutation(len(sampled.positions))
    positions = sampled.positions.take(chosen)
    # The critic picks the best move and the rollouts value it, so luck cannot inflate the losses.
    best = np.nanargmax(movers_values(get_analyst(ANALYST), positions), axis=1)
    margins = joblib.Parallel(workers)(
        joblib.delayed(_rollout_margins)(positions.take(row), rollouts, row[0])
        for row in positions.all_rows[:, None]
    )
    losses, variances = np.zeros((len(positions), ACTIONS), np.float32), []
    for row, (mask, by_move) in enumerate(zip(positions.action_masks(), margins, strict=True)):
        gaps = by_move[mask[: best[row]].sum()] - by_move
        losses[row, mask] = gaps.mean(axis=1)
        variances.append(gaps.var(axis=1, ddof=1).sum() / (len(gaps) - 1) / rollouts)
    moves = positions.moves_played(positions.all_rows)
    actions = sampled.actions[sampled.rows[chosen], : moves.max()]
    meta = {
        "analyst": ANALYST,
        "rollouts": rollouts,
        "error": float(np.mean(variances) ** 0.5),
        "decisions_per_round": sampled.decisions / games / frozen.RULES.players,
    }
    arrays = {
        "seeds": positions.seeds(positions.all_rows),
        "actions": actions * (np.arange(moves.max()) < moves[:, None]),
        "moves": moves,
        "best": best,
        "losses": losses,
    }
    write_archive(path, frozen.KIND, meta, arrays)
    print(
        f"{len(positions):,} positions. A loss has a standard error of {meta['error']:.2f} points."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, metavar="FILE")
    parser.add_argument("--games", type=int, default=10_000)
    parser.add_argument("--rollouts", type=int, default=384)
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_args()
    check_outputs({"suite": options.path})
    freeze(**vars(options))
