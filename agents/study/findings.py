"""The records that a `Study` is made of, and the functions that summarise its runs."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ripple_env.tasks import STUDY_TASKS, TASKS

from ..storage import json_files
from . import statistics

ALL_TASKS = "all"
MIN_BUDGET_SHARE = 0.8  # a result from less of the budget is shown, but not ranked
CLOSE_MARGINS = (10, 5, 2)  # points behind the champion, for `steps_to`


@dataclass(frozen=True)
class Run:
    """One algorithm on one task from one seed. A run that failed has an `error` and no score."""

    algorithm: str
    task: str
    seed: int
    score: float | None
    margin: float | None
    curve: list[dict[str, Any]]  # each has steps, margin, margin_ci, score, win_rate and games
    sha256: str | None  # of a user's source files
    policy: str | None = None  # its file, in the study's folder
    overran: bool = False  # it was ended for passing its budget
    error: str | None = None
    traceback: str | None = None  # without the error's message
    limit_passed: str | None = json_files.optional()  # as in "100,000 steps"
    simulated: int | None = json_files.optional()  # positions, as it learned
    simulated_per_move: float | None = json_files.optional()  # by its policy, in its last test
    settings: dict[str, Any] | None = json_files.optional()  # a partial's keywords
    # How a policy that it used broke the protocol.
    forbidden_policy: str | None = json_files.optional()
    details: str | None = json_files.unstored()  # the whole traceback, which may hold a key

    @property
    def breach(self) -> str | None:
        """How the run broke its track's protocol, as far as code can tell, or None."""
        if self.task in TASKS and (self.simulated or self.simulated_per_move):
            return "used the simulator"
        return self.forbidden_policy

    def is_short(self, budget: int) -> bool:
        """Return whether the run stopped so far short of its budget that it cannot be ranked."""
        return self.error is None and self.curve[-1]["steps"] < MIN_BUDGET_SHARE * budget


@dataclass(frozen=True)
class Summary:
    """One algorithm's mean over seeds on a task, or for "all" its interquartile mean over tasks."""

    algorithm: str
    task: str
    seeds: int  # that have a score; for "all", on the task with the fewest
    score: float | None
    score_ci: list[float] | None  # None with too few seeds
    margin: float | None = None
    margin_ci: list[float] | None = None
    win_rate: float | None = None
    win_rate_ci: list[float] | None = None
    failed: int = json_files.optional(0)
    short_steps: int | None = json_files.optional()  # the fewest, of runs far short of the budget
    breach: str | None = json_files.optional()  # of the protocol, by any of its runs
    simulated_per_step: float = json_files.optional(0.0)  # of the budget; the mean over the runs
    simulated_per_move: float = json_files.optional(0.0)
    # From these steps on, the mean curve stays within so many points of the champion, on each task.
    steps_to: dict[str, int | None] | None = json_files.optional()

    @property
    def is_ranked(self) -> bool:
        """Whether all its runs used their budget and kept to the protocol."""
        return self.short_steps is None and self.breach is None


@dataclass(frozen=True)
class Comparison:
    """The probability that a run of `algorithm` scores above one of `other`, on a random task."""

    algorithm: str
    other: str
    probability: float
    probability_ci: list[float] | None


def algorithms_in(runs: Sequence[Run]) -> list[str]:
    """Return the names of the runs' algorithms, in order of first appearance."""
    return list(dict.fromkeys(run.algorithm for run in runs))


def tasks_in(runs: Sequence[Run]) -> list[str]:
    """Return the runs' tasks, in the benchmark's order."""
    return [task for task in STUDY_TASKS if any(run.task == task for run in runs)]


def scored_runs(runs: Sequence[Run], algorithm: str, task: str) -> list[Run]:
    """Return an algorithm's runs on a task, without those that failed."""
    return [
        run for run in runs if (run.algorithm, run.task) == (algorithm, task) and run.error is None
    ]


def mean_curve(runs: Sequence[Run]) -> list[tuple[float, statistics.SeedEstimate]]:
    """Return (steps, mean margin) over seeds, wherever all the runs had been tested."""
    curves = [
        np.array([(point["steps"], point["margin"]) for point in run.curve]).T for run in runs
    ]
    start, stop = max(curve[0, 0] for curve in curves), min(curve[0, -1] for curve in curves)
    tested = np.unique(np.concatenate([curve[0] for curve in curves]))
    points = [
        (float(steps), statistics.mean([np.interp(steps, *curve) for curve in curves]))
        for steps in tested[(tested >= start) & (tested < stop)]
    ]
    steps, margins = np.array([curve[:, -1] for curve in curves]).T
    return [*points, (float(steps.mean()), statistics.mean(margins))]


def _steps_to(by_task: Sequence[Sequence[Run]]) -> dict[str, int | None]:
    """Return the steps after which every task's mean curve stays within each of `CLOSE_MARGINS`."""
    curves = [mean_curve(runs) if runs else [] for runs in by_task]
    steps_to: dict[str, int | None] = {}
    for points in CLOSE_MARGINS:
        starts = [_stays_above_from(curve, -points) for curve in curves]
        known = [start for start in starts if start is not None]
        steps_to[str(points)] = round(max(known)) if len(known) == len(starts) else None
    return steps_to


def _stays_above_from(
    curve: Sequence[tuple[float, statistics.SeedEstimate]], margin: float
) -> float | None:
    """Return the steps from which a curve never falls below `margin`, or None if it ends below."""
    start = None
    for steps, estimate in reversed(curve):
        if not estimate.value >= margin:
            break
        start = steps
    return start


def rankable_runs(runs: Sequence[Run], algorithm: str, task: str, budget: int) -> list[Run]:
    """Return the scored runs, or none if any of them broke the protocol or stopped far short."""
    candidates = scored_runs(runs, algorithm, task)
    return [] if any(run.is_short(budget) or run.breach for run in candidates) else candidates


def summarise(runs: Sequence[Run], tasks: Sequence[str], budget: int) -> list[Summary]:
    """Return, for each algorithm, a row for each task and then one for all of them."""
    rows = []
    for algorithm in algorithms_in(runs):
        own_runs = [run for run in runs if run.algorithm == algorithm and run.task in tasks]
        rows += [_summarise_task(own_runs, algorithm, task, budget) for task in tasks]
        by_task = [scored_runs(runs, algorithm, task) for task in tasks]
        score, interval = None, None
        if all(by_task):  # an aggregate that left out a task could not be compared with others
            score, interval = statistics.interquartile_mean(_final_scores(by_task))
        seeds = min(map(len, by_task))
        caveats = _caveats(own_runs, budget)
        caveats["steps_to"] = _steps_to(by_task)
        rows.append(Summary(algorithm, ALL_TASKS, seeds, score, interval, **caveats))
    return rows


def _summarise_task(runs: Sequence[Run], algorithm: str, task: str, budget: int) -> Summary:
    """Return the row for one task, given all the runs of one algorithm."""
    scored = scored_runs(runs, algorithm, task)
    caveats = _caveats([run for run in runs if run.task == task], budget)
    caveats["steps_to"] = _steps_to([scored])
    if not scored:
        return Summary(algorithm, task, 0, None, None, **caveats)
    score, margin, wins = (
        statistics.mean([run.curve[-1][name] for run in scored])
        for name in ("score", "margin", "win_rate")
    )
    return Summary(
        algorithm,
        task,
        len(scored),
        score=score.value,
        score_ci=score.interval,
        margin=margin.value,
        margin_ci=margin.interval,
        win_rate=wins.value,
        win_rate_ci=wins.interval and [min(max(end, 0), 1) for end in wins.interval],
        **caveats,
    )


def _caveats(runs: Sequence[Run], budget: int) -> dict[str, Any]:
    """Return the fields of a `Summary` that qualify its figures, such as failures and breaches."""
    short = [run.curve[-1]["steps"] for run in runs if run.is_short(budget)]
    failed = sum(run.error is not None for run in runs)
    scoring = [run for run in runs if run.error is None]
    per_step = sum(run.simulated or 0 for run in scoring) / budget
    per_move = sum(run.simulated_per_move or 0 for run in scoring)
    return {
        "failed": failed,
        "short_steps": min(short, default=None),
        "breach": next(filter(None, (run.breach for run in scoring)), None),
        "simulated_per_step": per_step / max(len(scoring), 1),
        "simulated_per_move": per_move / max(len(scoring), 1),
    }


def compare_algorithms(
    runs: Sequence[Run], tasks: Sequence[str], firsts: Sequence[str], budget: int
) -> list[Comparison]:
    """Compare each algorithm in `firsts` with every other, if both are rankable on every task."""
    scores = {
        algorithm: _final_scores([rankable_runs(runs, algorithm, task, budget) for task in tasks])
        for algorithm in algorithms_in(runs)
    }
    return [
        Comparison(
            ours, theirs, *statistics.probability_of_improvement(scores[ours], scores[theirs])
        )
        for ours, theirs in itertools.permutations(scores, 2)
        if ours in firsts and all(scores[ours]) and all(scores[theirs])
    ]


def _final_scores(by_task: Sequence[Sequence[Run]]) -> list[list[float]]:
    """Return the final score of each run, by task."""
    return [[run.curve[-1]["score"] for run in runs] for runs in by_task]
