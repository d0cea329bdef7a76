"""A study's table, for the terminal and as CSV."""

import csv
import io
from collections.abc import Sequence

from ripple_env.core.text import printable

from ..tables import CSV_MARK, csv_text, plus_minus, text_table
from .reference import Beside, beside_references
from .results import ALL_TASKS, Study
from .statistics import FEWEST_SEEDS

_FIGURES = ("score", "margin", "win_rate")


def remarks(study: Study) -> list[str]:
    """What a reader must know before trusting the table."""
    notes = ["Interrupted: these are the runs that had finished."] * study.interrupted
    if any(row.score is not None and row.score_ci is None for row in study.summary):
        notes.append(f"Too few seeds: a figure from fewer than {FEWEST_SEEDS} has no interval.")
    if failed := sum(run.error is not None for run in study.runs):
        notes.append(f"{failed} of {len(study.runs)} runs failed, and are left out of the figures.")
    for algorithm in dict.fromkeys(run.algorithm for run in study.runs if run.overran):
        ended = sum(run.overran and run.algorithm == algorithm for run in study.runs)
        notes.append(
            f"{algorithm} ran past its budget of {study.steps:,} steps and was ended, in {ended} "
            "of its runs. Only what it had yielded by then counts."
        )
    for row in study.summary:
        if row.task == ALL_TASKS and row.score is None:
            notes.append(f"{row.algorithm} has no aggregate, since it lacks a score on some task.")
    return notes


def terminal_text(study: Study) -> str:
    lines = []
    if study.runs:
        shown = beside_references(study)
        lines = [
            f"Scores after {study.steps:,} steps: 0 is random, and 1 is level with the champion. "
            "Intervals are 95%, over seeds.",
            _table(shown, [*shown.tasks, ALL_TASKS], "score", ".2f"),
            "Margins against the champion, in points a round:",
            _table(shown, shown.tasks, "margin", "+.1f"),
        ]
    return "\n".join([*lines, *map(printable, remarks(study))]).rstrip()


def _table(shown: Beside, tasks: Sequence[str], figure: str, form: str) -> str:
    rows = []
    for algorithm in [*shown.own, *shown.references]:
        figures = [vars(shown.summary[algorithm, task]) for task in tasks]
        cells = [plus_minus(each[figure], each[f"{figure}_ci"], form) for each in figures]
        rows.append([algorithm, *cells])
    return text_table(["algorithm", *tasks], rows, names=1)


def csv_table(shown: Beside) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    ends = [f"{figure}{end}" for figure in _FIGURES for end in ("", "_low", "_high")]
    writer.writerow([f"{CSV_MARK}algorithm", "task", "seeds", *ends])
    for row in shown.summary.values():
        values = vars(row)
        figures = [(values[name], *(values[f"{name}_ci"] or (None, None))) for name in _FIGURES]
        writer.writerow([csv_text(row.algorithm), row.task, row.seeds, *sum(figures, ())])
    return text.getvalue()
