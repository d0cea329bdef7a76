"""The files that a study writes when it ends, however it ends."""

import base64
from collections.abc import Callable
from pathlib import Path

from ripple_env.core.files import write_atomically

from ..pages import render
from . import figure, tables
from .reference import Beside, beside_references
from .results import ALL_TASKS, Study

STUDY_FILE, REPORT_FILE = "study.json", "report.html"


def write_outputs(study: Study, folder: Path) -> list[Exception]:
    """Write all that can be written, and return what went wrong."""
    contents: dict[str, Callable[[], str | bytes]] = {STUDY_FILE: study._as_json}
    if study.runs:
        shown = beside_references(study)
        contents |= {
            "table.csv": lambda: tables.csv_table(shown),
            REPORT_FILE: lambda: _page(shown),
            "figure.pdf": lambda: figure.whole_figure(shown, "pdf"),
            "figure.png": lambda: figure.whole_figure(shown, "png"),
        }
    errors: list[Exception] = []
    for name, content in contents.items():
        try:
            write_atomically(folder / name, content())
        except OSError as error:
            errors.append(error)
    return errors


def _page(shown: Beside) -> str:
    panels = {
        task: base64.b64encode(figure.one_panel(shown, task)).decode()
        for task in [*shown.tasks, ALL_TASKS]
    }
    return render(
        "study.html",
        shown=shown,
        panels=panels,
        colours=figure.colours(shown),
        remarks=tables.remarks(shown.study),
        comparisons={(each.algorithm, each.other): each for each in shown.comparisons},
        hashes=dict.fromkeys((run.algorithm, run.sha256) for run in shown.study.runs if run.sha256),
    )
