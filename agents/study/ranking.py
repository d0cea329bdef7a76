"""Arrange a study for display: best first, with the shipped reference results beside it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from ripple_env.tasks import SELF_PLAY_TASKS, STUDY_TASKS, TASKS

from .findings import (
    ALL_TASKS,
    Comparison,
    Run,
    Summary,
    algorithms_in,
    compare_algorithms,
    summarise,
)
from .task import STANDARD_STEPS

if TYPE_CHECKING:
    from .results import Study

ORDER = "Rows are best first by the aggregate. Those without one, or not ranked, come last."


def reference_runs(
    references: Sequence[Study], tasks: Sequence[str], mark: str = "reference"
) -> dict[int, list[Run]]:
    """Return the shipped runs on these tasks by budget, with `mark` after their names."""
    runs: dict[int, list[Run]] = {}
    for study in references:
        runs.setdefault(study.steps, []).extend(
            replace(run, algorithm=_marked_name(run, mark))
            for run in study.runs
            if run.task in tasks
        )
    return runs


def _marked_name(run: Run, mark: str) -> str:
    return f"{run.algorithm} ({mark})"


class StudyReport(NamedTuple):
    """Everything that a study's tables and figures show.

    The references' rows cover only the study's own tasks, so that the aggregates are comparable.
    """

    study: Study
    references: Sequence[Study]  # all that are shipped
    tasks: list[str]
    own: list[str]  # the names of the study's algorithms
    ranked: list[str]  # those, and the references if they had the same budget; as `ORDER` says
    apart: list[str]  # the references if they had another, which nothing is compared with
    reference_steps: int
    runs: list[Run]  # of the ranked
    summary: dict[tuple[str, str], Summary]  # by algorithm and task
    comparisons: list[Comparison]  # of each of the study's algorithms with every other ranked one
    times: dict[str, str]  # of learning in an algorithm's mean run, in words, where that is known

    def heading(self, task: str) -> str:
        """Return a column's heading. The aggregate's says how much of the benchmark it covers."""
        tracks = TASKS, SELF_PLAY_TASKS, STUDY_TASKS
        whole = next(len(track) for track in tracks if track.keys() >= set(self.tasks))
        if task != ALL_TASKS or len(self.tasks) == whole:
            return task
        return f"{len(self.tasks)} of {whole} tasks"

    def simulation(self, algorithm: str, task: str = ALL_TASKS) -> str:
        """Describe how many positions an algorithm simulated, or return "" if it did not."""
        row = self.summary[algorithm, task]
        uses = {"a step": row.simulated_per_step, "a test move": row.simulated_per_move}
        return ", ".join(f"{_format_count(count)} {unit}" for unit, count in uses.items() if count)

    def steps_to(self, algorithm: str, task: str) -> str:
        """Format the steps that an algorithm took to come within each margin of the champion."""
        steps = (self.summary[algorithm, task].steps_to or {}).values()
        return " / ".join("-" if count is None else _format_steps(count) for count in steps)

    def caveat(self, algorithm: str, task: str) -> str:
        """Return what must be shown beside a figure, such as "1 failed", or "" if nothing must."""
        row = self.summary[algorithm, task]
        caveats = (
            f"{row.failed} failed" if row.failed else None,
            None if row.short_steps is None else f"only {row.short_steps:,} steps",
            row.breach,
            None if row.is_ranked else "not ranked",
        )
        return ", ".join(filter(None, caveats))


def rank_beside(study: Study, references: Sequence[Study]) -> StudyReport:
    """Rank a study's algorithms, together with the references if those had the same budget."""
    tasks = list(study.tasks)
    is_same_budget = any(reference.steps == study.steps for reference in references)
    steps = study.steps if is_same_budget else STANDARD_STEPS
    mark = "reference" if is_same_budget else f"reference, {steps:,} steps"
    shipped = [] if study in references else reference_runs(references, tasks, mark)[steps]
    rows = [*summarise(study.runs, tasks, study.steps), *summarise(shipped, tasks, steps)]
    own = algorithms_in(study.runs)
    runs = [*study.runs, *(shipped if is_same_budget else [])]
    return StudyReport(
        study=study,
        references=references,
        tasks=tasks,
        own=own,
        ranked=_best_first(algorithms_in(runs), rows),
        apart=[] if is_same_budget else _best_first(algorithms_in(shipped), rows),
        reference_steps=steps,
        runs=runs,
        summary={(row.algorithm, row.task): row for row in rows},
        comparisons=compare_algorithms(runs, tasks, own, study.steps),
        times=_describe_times(study, references, tasks, steps, mark),
    )


def _best_first(algorithms: Sequence[str], rows: Sequence[Summary]) -> list[str]:
    """Sort algorithms by their aggregate scores, with those that are not ranked last."""
    places = {
        row.algorithm: (not row.is_ranked, row.score is None, -(row.score or 0))
        for row in rows
        if row.task == ALL_TASKS
    }
    return sorted(algorithms, key=places.__getitem__)


def _describe_times(
    study: Study, references: Sequence[Study], tasks: Sequence[str], steps: int, mark: str
) -> dict[str, str]:
    """Describe each algorithm's mean learning time: in CPU time if known, or else wall time."""
    wall_times, cpu_times = defaultdict(list), defaultdict(list)
    for source in [study, *(other for other in references if other.steps == steps)]:
        totals, tests = source.timings.get("seconds", ()), source.timings.get("test_seconds", ())
        cpus = source.timings.get("cpu_seconds", [None] * len(source.runs))
        for run, total, test, cpu in zip(source.runs, totals, tests, cpus, strict=False):
            if run.task in tasks and run.error is None:
                name = run.algorithm if source is study else _marked_name(run, mark)
                wall_times[name].append(total - test)
                cpu_times[name].append(cpu)
    times = {}
    for name, cpus in cpu_times.items():
        seconds, clock = (wall_times[name], "wall") if None in cpus else (cpus, "CPU")
        times[name] = f"{_format_count(sum(seconds) / len(seconds))} {clock} seconds"
    return times


def _format_count(count: float) -> str:
    return f"{count:,.0f}" if count >= 10 else f"{count:.2g}"


def _format_steps(steps: int) -> str:
    """Format a number of steps briefly, as in 500, 20k or 2M."""
    if steps < 1000:
        return str(steps)
    return f"{steps / 1e3:.3g}k" if steps < 999_500 else f"{steps / 1e6:.3g}M"
