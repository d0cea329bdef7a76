"""What a study found: its runs, and their summaries."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ripple_env.tasks import STUDY_TASKS, TASKS

from ..storage import json_files
from . import statistics

ALL_TASKS = "all"
FULL_SHARE = 0.8  # of the budget: a result from fewer steps is shown, and not ranked
WITHIN = (10, 5, 2)  # points of the champion, for `steps_to`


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
    # Ripple 0.2 kept none of these.
    limit_passed: str | None = json_files.optional()  # as in "100,000 steps"
    simulated: int | None = json_files.optional()  # positions, as it learned
    simulated_per_move: float | None = json_files.optional()  # by its policy, in its last test
    settings: dict[str, Any] | None = json_files.optional()  # a partial's keywords
    forbidden_policy: str | None = json_files.optional()  # that it loaded or yielded last
    details: str | None = json_files.unstored()  # the whole traceback, which may hold a key

    @property
    def breach(self) -> str | None:
        """How it broke its track's protocol, as far as code can tell."""
        if self.task in TASKS and (self.simulated or self.simulated_per_move):
            return "used the simulator"
        return self.forbidden_policy

    def is_short(self, budget: int) -> bool:
        return self.error is None and self.curve[-1]["steps"] < FULL_SHARE * budget


@dataclass(frozen=True)
class Summary:
    """The mean over seeds, or for the task "all" the interquartile mean over the study's tasks."""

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
        return self.short_steps is None and self.breach is None


@dataclass(frozen=True)
class Comparison:
    """The probability that a run of `algorithm` scores above one of `other`, on a random task."""

    algorithm: str
    other: str
    probability: float
    probability_ci: list[float] | None


LISTS: dict[str, type] = {"runs": Run, "summary": Summary, "comparisons": Comparison}


@dataclass(frozen=True)
class StudyFindings:
    """The fields of `Study`, which describes them. Its text is made from these."""

    steps: int
    tasks: dict[str, str]
    runs: list[Run]
    summary: list[Summary]
    comparisons: list[Comparison]
    versions: list[dict[str, str]]
    interrupted: bool
    timings: dict[str, Any]


def algorithms_in(runs: Sequence[Run]) -> list[str]:
    return list(dict.fromkeys(run.algorithm for run in runs))


def tasks_in(runs: Sequence[Run]) -> list[str]:
    return [task for task in STUDY_TASKS if any(run.task == task for run in runs)]


def scored(runs: Sequence[Run], algorithm: str, task: str) -> list[Run]:
    return [
        run for run in runs if (run.algorithm, run.task) == (algorithm, task) and run.error is None
    ]


def mean_curve(runs: Sequence[Run]) -> list[tuple[float, statistics.SeedEstimate]]:
    """The steps and the mean margin over seeds, wherever all the runs had been tested."""
    curves = [np.array([(at["steps"], at["margin"]) for at in run.curve]).T for run in runs]
    start, stop = max(curve[0, 0] for curve in curves), min(curve[0, -1] for curve in curves)
    tested = np.unique(np.concatenate([curve[0] for curve in curves]))
    points = [
        (float(steps), statistics.mean([np.interp(steps, *curve) for curve in curves]))
        for steps in tested[(tested >= start) & (tested < stop)]
    ]
    steps, margins = np.array([curve[:, -1] for curve in curves]).T
    return [*points, (float(steps.mean()), statistics.mean(margins))]


def _steps_to(by_task: Sequence[Sequence[Run]]) -> dict[str, int | None]:
    curves = [mean_curve(runs) if runs else [] for runs in by_task]
    found: dict[str, int | None] = {}
    for points in WITHIN:
        stays = [
            list(itertools.takewhile(lambda at: at[1].value >= -points, reversed(curve)))  # noqa: B023
            for curve in curves
        ]
        found[str(points)] = round(max(each[-1][0] for each in stays)) if all(stays) else None
    return found


def contending(runs: Sequence[Run], algorithm: str, task: str, budget: int) -> list[Run]:
    """The runs with a score, or none if any broke the protocol or stopped far short."""
    own = scored(runs, algorithm, task)
    return [] if any(run.is_short(budget) or run.breach for run in own) else own


def summarise(runs: Sequence[Run], tasks: Sequence[str], budget: int) -> list[Summary]:
    rows = []
    for algorithm in algorithms_in(runs):
        own = [run for run in runs if run.algorithm == algorithm and run.task in tasks]
        for task in tasks:
            results = [run.curve[-1] for run in scored(runs, algorithm, task)]
            figures: list[Any] = [None, None]
            if results:
                score, margin, wins = (
                    statistics.mean([result[name] for result in results])
                    for name in ("score", "margin", "win_rate")
                )
                shares = wins.interval and [min(max(end, 0), 1) for end in wins.interval]
                figures = [*score, *margin, wins.value, shares]
            caveats = _caveats([run for run in own if run.task == task], budget)
            caveats["steps_to"] = _steps_to([scored(runs, algorithm, task)])
            rows.append(Summary(algorithm, task, len(results), *figures, **caveats))
        by_task = [scored(runs, algorithm, task) for task in tasks]
        # An aggregate that left out a task could not be compared with the others.
        overall = statistics.interquartile_mean(_scores(by_task)) if all(by_task) else (None, None)
        seeds = min(map(len, by_task))
        caveats = _caveats(own, budget) | {"steps_to": _steps_to(by_task)}
        rows.append(Summary(algorithm, ALL_TASKS, seeds, *overall, **caveats))
    return rows


def _caveats(runs: Sequence[Run], budget: int) -> dict[str, Any]:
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


def compare(
    runs: Sequence[Run], tasks: Sequence[str], firsts: Sequence[str], budget: int
) -> list[Comparison]:
    """Each of the algorithms `firsts` with every other, where both contend on every task."""
    scores = {
        algorithm: _scores([contending(runs, algorithm, task, budget) for task in tasks])
        for algorithm in algorithms_in(runs)
    }
    return [
        Comparison(ours, theirs, *statistics.improvement(scores[ours], scores[theirs]))
        for ours, theirs in itertools.permutations(scores, 2)
        if ours in firsts and all(scores[ours]) and all(scores[theirs])
    ]


def _scores(by_task: Sequence[Sequence[Run]]) -> list[list[float]]:
    return [[run.curve[-1]["score"] for run in runs] for runs in by_task]
