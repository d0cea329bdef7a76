"""A study as it is shown: best first, with the shipped reference results beside it."""

import functools
import gzip
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ripple_env.tasks import EVERY_TASK, SELF_PLAY_TASKS, TASKS

from ..storage.json_files import from_json
from ..storage.migrations import algorithm_name
from .findings import (
    ALL_TASKS,
    LISTS,
    Comparison,
    Run,
    StudyFindings,
    Summary,
    algorithms_in,
    compare,
    summarise,
)
from .task import STANDARD_STEPS

REFERENCE_FILE = Path(__file__).with_name("reference.json")  # the single-seat tasks, at 1M steps
_COMPRESSED = Path(__file__).with_name("references")  # the others, each a study.json in gzip


@functools.cache
def references() -> list[StudyFindings]:
    packed = sorted(_COMPRESSED.glob("*.json.gz"))
    files = [REFERENCE_FILE.read_bytes(), *(gzip.decompress(each.read_bytes()) for each in packed)]
    return [from_json(StudyFindings, json.loads(file), **LISTS) for file in files]


def reference_runs(tasks: Sequence[str], mark: str = "reference") -> dict[int, list[Run]]:
    """The shipped runs on these tasks, by budget, with a mark after their algorithms' names."""
    runs: dict[int, list[Run]] = {}
    for study in references():
        runs.setdefault(study.steps, []).extend(
            replace(run, algorithm=f"{algorithm_name(run.algorithm, version=0)} ({mark})")
            for run in study.runs
            if run.task in tasks
        )
    return runs


class StudyReport(NamedTuple):
    """The reference rows cover the study's own tasks, so that the aggregates compare."""

    study: StudyFindings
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
        tracks = TASKS, SELF_PLAY_TASKS, EVERY_TASK
        whole = next(len(track) for track in tracks if track.keys() >= set(self.tasks))
        if task != ALL_TASKS or len(self.tasks) == whole:
            return task
        return f"{len(self.tasks)} of {whole} tasks"

    def simulation(self, algorithm: str, task: str = ALL_TASKS) -> str:
        """How much an algorithm used the simulator, in positions; empty if it did not."""
        row = self.summary[algorithm, task]
        uses = {"a step": row.simulated_per_step, "a test move": row.simulated_per_move}
        return ", ".join(f"{_rounded(count)} {unit}" for unit, count in uses.items() if count)

    def caveat(self, algorithm: str, task: str) -> str:
        """What must stand beside a figure wherever it is shown."""
        row = self.summary[algorithm, task]
        short = [] if row.short_steps is None else [f"only {row.short_steps:,} steps"]
        return ", ".join([*([f"{row.failed} failed"] if row.failed else []), *short])


def with_references(study: StudyFindings) -> StudyReport:
    tasks = list(study.tasks)
    alike = any(reference.steps == study.steps for reference in references())
    steps = study.steps if alike else STANDARD_STEPS
    shipped = reference_runs(tasks, "reference" if alike else f"reference, {steps:,} steps")[steps]
    if study in references():
        shipped = []
    rows = [*summarise(study.runs, tasks, study.steps), *summarise(shipped, tasks, steps)]
    own, runs = algorithms_in(study.runs), [*study.runs, *(shipped if alike else [])]
    return StudyReport(
        study,
        tasks,
        own,
        _best_first(algorithms_in(runs), rows),
        [] if alike else _best_first(algorithms_in(shipped), rows),
        steps,
        runs,
        {(row.algorithm, row.task): row for row in rows},
        compare(runs, tasks, own),
    )


def _best_first(algorithms: Sequence[str], rows: Sequence[Summary]) -> list[str]:
    """By the aggregate. Those without one come last."""
    scores = {row.algorithm: row.score for row in rows if row.task == ALL_TASKS}
    return sorted(algorithms, key=lambda name: (scores[name] is None, -(scores[name] or 0)))


def _rounded(count: float) -> str:
    return f"{count:,.0f}" if count >= 10 else f"{count:.2g}"
