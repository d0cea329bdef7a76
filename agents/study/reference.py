"""A study with the shipped reference results beside it."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from .results import Comparison, Run, Study, Summary, algorithms_in, compare, summarise

REFERENCE_FILE = Path(__file__).with_name("reference.json")


class Beside(NamedTuple):
    """The reference rows cover the study's own tasks, so that the aggregates compare."""

    study: Study
    tasks: list[str]
    own: list[str]  # the names of the study's algorithms
    references: list[str]
    runs: list[Run]
    summary: dict[tuple[str, str], Summary]  # by algorithm and task
    comparisons: list[Comparison]  # of each of the study's algorithms with every other


def beside_references(study: Study) -> Beside:
    reference, tasks = Study.load(REFERENCE_FILE), list(study.tasks)
    mark = (
        "reference" if reference.steps == study.steps else f"reference, {reference.steps:,} steps"
    )
    shipped = [
        replace(run, algorithm=f"{run.algorithm} ({mark})")
        for run in reference.runs
        if run.task in tasks and study != reference
    ]
    own, runs = algorithms_in(study.runs), [*study.runs, *shipped]
    rows = [*study.summary, *summarise(shipped, tasks)]
    return Beside(
        study,
        tasks,
        own,
        algorithms_in(shipped),
        runs,
        {(row.algorithm, row.task): row for row in rows},
        compare(runs, tasks, own),
    )
