"""What analysis costs, how well it finds lost points, and how much noise it removes."""

import tempfile
import time
from pathlib import Path

import numpy as np

import ripple_agents
from ripple_agents.arena import statistics, tally
from ripple_agents.arena.entrants import load_entrant
from ripple_agents.arena.match import play_chunk
from ripple_agents.arena.schedule import Chunk
from ripple_agents.arena.tally import ChunkResult
from ripple_agents.cli import train
from ripple_agents.policies.versions import NEWEST_CHAMPION
from ripple_agents.reports.tables import with_interval
from ripple_env import Rules

from .timing import one_core, table

_REPEAT_DEALS = 12
_ROUNDS = {2: 3840, 4: 1920, 6: 1920}  # by the number of seats


def run(quick: bool, trained: Path | None) -> str:
    """Measure the analysis of several policies. `trained` is a run; without one, it trains one."""
    rows = []
    with tempfile.TemporaryDirectory() as folder, one_core():
        policies = {f"`{name}`": name for name in ("greedy", "heuristic", "champion-v0")}
        if not quick:
            policies["a one-minute run"] = str(trained or folder)
            if trained is None:
                train.main(["--minutes=1", "--seed=201", "--out", folder])
        ripple_agents.evaluate("greedy", "champion", games=2, rounds=1, analyse=True)
        for players, rounds in ({2: 4} if quick else _ROUNDS).items():
            for name, policy in policies.items():
                rows.append([str(players), name, *_measure(policy, players, rounds)])
    heading = ("analysed margin", "points lost", "unexplained", "less variance", "coverage")
    return table(("seats", "against `champion`", *heading, "ms a round"), rows)


def _measure(policy: str, players: int, rounds: int) -> list[str]:
    """Analyse a policy's rounds against the champion, and return the table's figures for it."""
    sides, played, seconds = (load_entrant(policy), load_entrant("champion")), [], []
    lineup = (0, *[1] * (players - 1))
    for analyst in (None, NEWEST_CHAMPION):
        start = time.process_time()
        for first in range(0, rounds, 960):
            games = range(first, min(first + 960, rounds))
            chunk = play_chunk(
                Chunk(sides, lineup, Rules(players, rounds=1), 202, games, analyst=analyst)
            )
            assert isinstance(chunk, ChunkResult)
            if analyst:
                played.append(chunk.by_side())
        seconds.append(time.process_time() - start)
    deals = np.concatenate(played).reshape(-1, players, 2, tally.COUNTERS).mean(axis=1)
    ahead = deals[:, 1] - deals[:, 0]
    plain, analysed = ahead[:, tally.SCORE], ahead[:, tally.ANALYSED_SCORE]

    def estimate(values: np.ndarray) -> statistics.Estimate:
        return statistics.ratio_of_sums(values, np.ones(len(values)), np.inf)

    # Coverage: how often a few deals' interval holds the mean of them all.
    repeats = np.array_split(analysed, max(len(analysed) // _REPEAT_DEALS, 1))
    lows, highs = np.array([estimate(repeat).interval for repeat in repeats]).T
    return [
        with_interval(*estimate(analysed), "+.2f"),
        with_interval(*estimate(deals[:, 0, tally.LOST].sum(axis=1)), ".2f"),
        with_interval(*estimate(analysed - ahead[:, tally.LOST].sum(axis=1)), "+.2f"),
        f"{plain.var() / analysed.var():.0f}x",
        f"{np.mean((lows <= analysed.mean()) & (analysed.mean() <= highs)):.0%} of {len(repeats)}",
        f"{(seconds[1] - seconds[0]) / rounds * 1000:.1f}",
    ]
