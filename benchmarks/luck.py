"""What the luck correction gains and costs, and whether the intervals cover as they claim."""

import time
from typing import Any

import gymnasium
import numpy as np

import ripple_agents
from ripple_agents.arena import statistics, tally
from ripple_agents.arena.entrants import load_entrant
from ripple_agents.arena.match import play_chunk
from ripple_agents.arena.schedule import Chunk
from ripple_agents.arena.tally import ChunkResult
from ripple_env import Rules, View

from .timing import table

REPEAT_GAMES = 200


class _OneAtATime:
    """A policy without its batched path: about the quickest that a Python policy can be."""

    def __init__(self, spec: str) -> None:
        self._policy = ripple_agents.load(spec)

    def act(self, view: View) -> int:
        return int(self._policy.act(view))


def gain(quick: bool) -> str:
    """Measure how much variance the luck correction removes, and how much time it costs."""
    games, rows = 24 if quick else 4800, []
    for name, policy, opponent, count, players in (
        ("`heuristic` - `greedy`", "heuristic", "greedy", games, 2),
        ("`champion-v0` - `heuristic`", "champion-v0", "heuristic", games, 2),
        ("the same, 6 seats", "champion-v0", "heuristic", games // 2, 6),
        (
            "`heuristic` through `act` - `greedy`",
            _OneAtATime("heuristic"),
            "greedy",
            games // 12,
            2,
        ),
    ):
        ripple_agents.evaluate(policy, opponent, games=2)
        seconds = []
        for luck in (False, True):
            start = time.perf_counter()
            results = ripple_agents.evaluate(
                policy, opponent, games=count, luck=luck, players=players
            )
            seconds.append(time.perf_counter() - start)
        pairing = results.pairings[0]
        variance_ratio = (
            np.ptp(pairing.margin_ci) / np.ptp(pairing.margin_corrected_ci or [])
        ) ** 2
        cost = seconds[1] / seconds[0]
        rows.append(
            [
                name,
                f"{count:,}",
                f"{variance_ratio:.1f}x",
                f"{cost:.2f}x",
                f"{variance_ratio / cost:.1f}x",
            ]
        )
    return table(
        ("pairing", "games", "less variance", "time a game", "sooner to an interval"), rows
    )


def in_rewards(quick: bool) -> str:
    """Compare `heuristic`'s returns over a round, with and without `luck=True`."""
    games, heuristic, rows = 20 if quick else 10_000, ripple_agents.load("heuristic"), []
    for reward in ("margin", "score"):
        returns = np.zeros((2, games))
        for luck in (False, True):
            envs: Any = gymnasium.make_vec(
                "RippleRound-v0", games, encoding="cards", reward=reward, luck=luck
            )
            observations, playing = envs.reset(seed=10**9)[0], np.ones(games, np.bool_)
            while playing.any():
                observations, rewards, ended, *_ = envs.step(heuristic.act_batch(observations))
                returns[int(luck)] += rewards * playing
                playing &= ~ended
        means = [
            f"{values.mean():.3f} ±{1.96 * values.std() / games**0.5:.3f}" for values in returns
        ]
        rows.append([f'`"{reward}"`', *means, f"{returns[0].var() / returns[1].var():.1f}x"])
    return table(("reward", "mean return", "with `luck=True`", "less variance"), rows)


def coverage(quick: bool) -> str:
    """Measure how often the 95% intervals of many repeats contain the mean of them all."""
    repeats, sides = 5 if quick else 1000, (load_entrant("heuristic"), load_entrant("greedy"))
    deals = np.empty((repeats, REPEAT_GAMES // 2, 2, tally.COUNTERS))
    for seed in range(repeats):
        played = play_chunk(Chunk(sides, (0, 1), Rules(), seed, range(REPEAT_GAMES)))
        assert isinstance(played, ChunkResult)
        deals[seed] = played.by_side().reshape(-1, 2, 2, tally.COUNTERS).sum(axis=1)
    ours, ahead = deals[:, :, 0], deals[:, :, 1] - deals[:, :, 0]

    def estimate(name: str, repeat: int | slice) -> statistics.Estimate:
        sums = ours[repeat].reshape(-1, tally.COUNTERS)
        if name == "win rate":
            return statistics.win_rate(sums[:, tally.WINS], sums[:, tally.GAMES], len(sums))
        score = tally.SCORE if name == "plain margin" else tally.CORRECTED_SCORE
        return statistics.ratio_of_sums(
            ahead[repeat, :, score].ravel(), sums[:, tally.ROUNDS], np.inf
        )

    rows = []
    for name in ("plain margin", "corrected margin", "win rate"):
        value, (low, high) = estimate(name, slice(None))
        intervals = np.array([estimate(name, repeat).interval for repeat in range(repeats)])
        covered = np.mean((intervals[:, 0] <= value) & (value <= intervals[:, 1]))
        rows.append([name, f"{value:.3f} [{low:.3f}, {high:.3f}]", f"{covered:.1%}"])
    return table(("figure", "long-run value", f"coverage in {repeats:,} repeats"), rows)
