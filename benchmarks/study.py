"""Measure what a study's scores rest on: the baselines' margins, and the intervals' coverage."""

import itertools
from typing import Any

import numpy as np
from scipy import stats

from ripple_agents import evaluate
from ripple_agents.reports.tables import with_interval
from ripple_agents.study import statistics
from ripple_agents.study.findings import algorithms_in, scored_runs
from ripple_agents.study.results import references
from ripple_env.core.types import Array
from ripple_env.tasks import STUDY_TASKS, TASKS

from .timing import table

_BASELINES = ("random", "greedy", "heuristic")
_GAMES = {"round": 5760, "win": 1440, "six": 1440, "same": 5760, "table": 5760}
_SEEDS, _LONG_RUN = 5, 200_000


def baselines(quick: bool) -> str:
    """Measure the margins of `random`, `greedy` and `heuristic` on each task."""
    rows = []
    for task, games in _GAMES.items():
        rules = STUDY_TASKS[task].rules
        results = evaluate(
            *_BASELINES, against="champion-v0", rules=rules, games=6 if quick else games, seed=303
        )
        margins = [
            (result.margin_corrected, result.margin_corrected_ci) for result in results.pairings
        ]
        rows.append([task, *(with_interval(*result, "+.1f") for result in margins)])
    return table(("task", *_BASELINES), rows)


def aggregate_coverage(quick: bool) -> str:
    """Measure the coverage of a study's intervals, on simulated algorithms.

    Each has a reference algorithm's mean and standard deviation on each task.
    """
    generator = np.random.default_rng(0)
    shapes: dict[str, Any] = {
        "normal": generator.standard_normal,
        "skewed low": lambda size: 1 - generator.standard_exponential(size),
        "skewed high": lambda size: generator.standard_exponential(size) - 1,
    }
    repeats, coverages = 2 if quick else 1000, {name: list[float]() for name in shapes}
    for study in references():
        for algorithm, (name, noise) in itertools.product(
            algorithms_in(study.runs), shapes.items()
        ):
            runs = [scored_runs(study.runs, algorithm, task) for task in study.tasks]
            scores = np.array([[run.score for run in each] for each in runs], float)
            coverages[name].append(_coverage(scores, noise, repeats, 100 if quick else _LONG_RUN))
    rows = [
        [name, *(f"{figure(each):.1%}" for figure in (min, np.mean, max))]
        for name, each in coverages.items()
    ]
    return f"{table(('noise', 'least', 'mean', 'most'), rows)}\n\n{_improvement_coverage(repeats)}"


def _coverage(scores: Array, noise: Any, repeats: int, long_run: int) -> float:
    """Return how often a simulated study's interval contains the true interquartile mean."""
    means, deviations = scores.mean(axis=1)[:, None], scores.std(axis=1, ddof=1)[:, None]
    truth = stats.trim_mean(means + deviations * noise((len(scores), long_run)), 0.25, None)
    studies = means + deviations * noise((repeats, len(scores), _SEEDS))
    lows, highs = np.array([statistics.interquartile_mean(each)[1] for each in studies]).T
    return float(np.mean((lows <= truth) & (truth <= highs)))


def _improvement_coverage(repeats: int) -> str:
    """Measure the coverage of the interval for the probability of improvement."""
    generator, rows = np.random.default_rng(0), []
    for tasks, truth in itertools.product((1, len(TASKS)), (0.5, 0.92)):
        rows.append([str(tasks), str(truth)])
        for spread in (1, 0.05):
            shift = stats.norm.ppf(truth) * np.hypot(1, spread)
            ours, theirs = generator.standard_normal((2, repeats, tasks, _SEEDS))
            studies = zip(ours + shift, theirs * spread, strict=True)
            lows, highs = np.array(
                [statistics.probability_of_improvement(*each)[1] for each in studies]
            ).T
            rows[-1].append(f"{np.mean((lows <= truth) & (truth <= highs)):.1%}")
    return table(("tasks", "true probability", "equal spreads", "unequal"), rows)
