"""The files that a study writes when it ends, however it ends."""

import base64
from collections.abc import Callable
from pathlib import Path

from ripple_env.core.files import write_atomically
from ripple_env.tasks import SELF_PLAY_TASKS

from ..reports.pages import render
from ..reports.tables import format_number
from . import figure, tables
from .findings import ALL_TASKS
from .ranking import ORDER, StudyReport
from .results import Study, with_references

STUDY_FILE, REPORT_FILE = "study.json", "report.html"


def write_outputs(study: Study, folder: Path) -> list[Exception]:
    """Write each of a study's files that can be written, and return the errors of the rest."""
    writers: dict[str, Callable[[Path], None]] = {STUDY_FILE: study.save}
    if study.runs:
        shown = with_references(study)
        writers |= {
            "table.csv": lambda path: write_atomically(path, tables.csv_table(shown)),
            "curves.csv": lambda path: write_atomically(path, tables.curves_table(shown)),
            REPORT_FILE: lambda path: write_atomically(path, _render_page(shown)),
            "figure.pdf": lambda path: write_atomically(path, figure.whole_figure(shown, "pdf")),
            "figure.png": lambda path: write_atomically(path, figure.whole_figure(shown, "png")),
        }
    errors: list[Exception] = []
    for name, write in writers.items():
        try:
            write(folder / name)
        except OSError as error:
            errors.append(error)
    return errors


def _render_page(shown: StudyReport) -> str:
    """Return the HTML of a study's report, with its figures embedded."""
    panels = {
        task: base64.b64encode(figure.one_panel(shown, task)).decode()
        for task in [*shown.tasks, ALL_TASKS]
    }
    return render(
        "study.html",
        shown=shown,
        panels=panels,
        lines=figure.line_styles(shown),
        remarks=tables.remarks(shown),
        verdicts=tables.verdicts(shown),
        number=format_number,
        comparisons={
            (comparison.algorithm, comparison.other): comparison for comparison in shown.comparisons
        },
        rivals=[name + tables.caveat_suffix(shown, name, ALL_TASKS) for name in shown.ranked],
        simulators=list(filter(shown.simulation, [*shown.ranked, *shown.apart])),
        order=ORDER,
        ticks=figure.TICKS,
        steps_to_heading=tables.STEPS_TO,
        steps_to=tables.steps_to_rows(shown),
        self_play=[task for task in shown.tasks if task in SELF_PLAY_TASKS],
        settings={run.algorithm: run.settings for run in shown.study.runs if run.settings},
        hashes=dict.fromkeys((run.algorithm, run.sha256) for run in shown.study.runs if run.sha256),
    )
