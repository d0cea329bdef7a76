"""A study as it is shown: best first, with the shipped reference results beside it."""

import functools
import gzip
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ripple_env.tasks import SELF_PLAY_TASKS, STUDY_TASKS, TASKS

from ..storage.json_files import from_json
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

ORDER = "Rows are best first by the aggregate. Those without one, or not ranked, come last."
_COMPRESSED = Path(__file__).with_name("references")  # each is a study.json in gzip


@functools.cache
def references() -> list[StudyFindings]:
    files = (gzip.decompress(path.read_bytes()) for path in sorted(_COMPRESSED.glob("*.json.gz")))
    return [from_json(StudyFindings, json.loads(file), **LISTS) for file in files]


def reference_runs(tasks: Sequence[str], mark: str = "reference") -> dict[int, list[Run]]:
    """The shipped runs on these tasks, by budget, with a mark after their algorithms' names."""
    runs: dict[int, list[Run]] = {}
    for study in references():
        runs.setdefault(study.steps, []).extend(
            replace(run, algorithm=_marked(run, mark)) for run in study.runs if run.task in tasks
        )
    return runs


def _marked(run: Run, mark: str) -> str:
    return f"{run.algorithm} ({mark})"


class StudyReport(NamedTuple):
    """The reference rows cover the study's own tasks, so that the aggregates compare."""

    study: StudyFindings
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
        """A column's name. The aggregate's says how much of the benchmark it covers."""
        tracks = TASKS, SELF_PLAY_TASKS, STUDY_TASKS
        whole = next(len(track) for track in tracks if track.keys() >= set(self.tasks))
        if task != ALL_TASKS or len(self.tasks) == whole:
            return task
        return f"{len(self.tasks)} of {whole} tasks"

    def simulation(self, algorithm: str, task: str = ALL_TASKS) -> str:
        """How much an algorithm used the simulator, in positions; empty if it did not."""
        row = self.summary[algorithm, task]
        uses = {"a step": row.simulated_per_step, "a test move": row.simulated_per_move}
        return ", ".join(f"{_rounded(count)} {unit}" for unit, count in uses.items() if count)

    def steps_to(self, algorithm: str, task: str) -> str:
        steps = (self.summary[algorithm, task].steps_to or {}).values()
        return " / ".join("-" if each is None else _brief(each) for each in steps)

    def caveat(self, algorithm: str, task: str) -> str:
        """What must stand beside a figure wherever it is shown."""
        row = self.summary[algorithm, task]
        caveats = (
            f"{row.failed} failed" if row.failed else None,
            None if row.short_steps is None else f"only {row.short_steps:,} steps",
            row.breach,
            None if row.is_ranked else "not ranked",
        )
        return ", ".join(filter(None, caveats))


def with_references(study: StudyFindings) -> StudyReport:
    tasks = list(study.tasks)
    alike = any(reference.steps == study.steps for reference in references())
    steps = study.steps if alike else STANDARD_STEPS
    mark = "reference" if alike else f"reference, {steps:,} steps"
    shipped = reference_runs(tasks, mark)[steps]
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
        compare(runs, tasks, own, study.steps),
        _times(study, tasks, steps, mark),
    )


def _best_first(algorithms: Sequence[str], rows: Sequence[Summary]) -> list[str]:
    places = {
        row.algorithm: (not row.is_ranked, row.score is None, -(row.score or 0))
        for row in rows
        if row.task == ALL_TASKS
    }
    return sorted(algorithms, key=places.__getitem__)


def _times(study: StudyFindings, tasks: Sequence[str], steps: int, mark: str) -> dict[str, str]:
    """Give CPU time if all of an algorithm's runs have it. Ripple 0.4 stored only wall time."""
    wall_times, cpu_times = defaultdict(list), defaultdict(list)
    for source in [study, *(each for each in references() if each.steps == steps)]:
        totals, tests = source.timings.get("seconds", ()), source.timings.get("test_seconds", ())
        cpus = source.timings.get("cpu_seconds", [None] * len(source.runs))
        for run, total, test, cpu in zip(source.runs, totals, tests, cpus, strict=False):
            if run.task in tasks and run.error is None:
                name = run.algorithm if source is study else _marked(run, mark)
                wall_times[name].append(total - test)
                cpu_times[name].append(cpu)
    times = {}
    for name, cpus in cpu_times.items():
        seconds, clock = (wall_times[name], "wall") if None in cpus else (cpus, "CPU")
        times[name] = f"{_rounded(sum(seconds) / len(seconds))} {clock} seconds"
    return times


def _rounded(count: float) -> str:
    return f"{count:,.0f}" if count >= 10 else f"{count:.2g}"


def _brief(steps: int) -> str:
    if steps < 1000:
        return str(steps)
    return f"{steps / 1e3:.3g}k" if steps < 999_500 else f"{steps / 1e6:.3g}M"
