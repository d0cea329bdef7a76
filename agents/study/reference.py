"""A study as it is shown: best first, with the shipped reference results beside it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ripple_env.tasks import TASKS

from .results import ALL_TASKS, Comparison, Run, Study, Summary, algorithms_in, compare, summarise

REFERENCE_FILE = Path(__file__).with_name("reference.json")


class Beside(NamedTuple):
    """The reference rows cover the study's own tasks, so that the aggregates compare."""

    study: Study
    tasks: list[str]
    own: list[str]  # the names of the study's algorithms
    ranked: list[str]  # those, and the references if they had the same budget; best first
    apart: list[str]  # the references if they had another, which nothing is compared with
    reference_steps: int
    runs: list[Run]  # of the ranked
    summary: dict[tuple[str, str], Summary]  # by algorithm and task
    comparisons: list[Comparison]  # of each of the study's algorithms with every other ranked one

    def heading(self, task: str) -> str:
        """A column's name. The aggregate's says how much of the benchmark it covers."""
        if task != ALL_TASKS or len(self.tasks) == len(TASKS):
            return task
        return f"{len(self.tasks)} of {len(TASKS)} tasks"

    def caveat(self, algorithm: str, task: str) -> str:
        """What must stand beside a figure wherever it is shown."""
        row = self.summary[algorithm, task]
        short = [] if row.short_steps is None else [f"only {row.short_steps:,} steps"]
        return ", ".join([*[f"{row.failed} failed"] * bool(row.failed), *short])


def beside_references(study: Study) -> Beside:
    reference, tasks = Study.load(REFERENCE_FILE), list(study.tasks)
    alike = reference.steps == study.steps
    mark = "reference" if alike else f"reference, {reference.steps:,} steps"
    shipped = [
        replace(run, algorithm=f"{run.algorithm} ({mark})")
        for run in reference.runs
        if run.task in tasks and study != reference
    ]
    rows = [*summarise(study.runs, tasks, study.steps), *summarise(shipped, tasks)]
    own, runs = algorithms_in(study.runs), [*study.runs, *shipped * alike]
    return Beside(
        study,
        tasks,
        own,
        _best_first(algorithms_in(runs), rows),
        [] if alike else _best_first(algorithms_in(shipped), rows),
        reference.steps,
        runs,
        {(row.algorithm, row.task): row for row in rows},
        compare(runs, tasks, own),
    )


def _best_first(algorithms: Sequence[str], rows: Sequence[Summary]) -> list[str]:
    """By the aggregate. Those without one come last."""
    scores = {row.algorithm: row.score for row in rows if row.task == ALL_TASKS}
    return sorted(algorithms, key=lambda name: (scores[name] is None, -(scores[name] or 0)))
