"""Learning curves: a run's `curve.png` and `progress.csv`, and several runs in one figure."""

import csv
import io
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from ripple_env.core.errors import RippleTypeError, RippleValueError
from ripple_env.core.files import expand_user, write_atomically
from ripple_env.core.text import escape_unprintable

from ..reports.plotting import label_steps, make_figure, render_figure
from ..reports.tables import Block, Table, escape_for_csv, plus_minus
from ..storage.paths import RUN_FILE
from ..user_code.errors import log_note_once
from .folder import RunFolder

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

Evaluations: TypeAlias = Sequence[Mapping[str, Any]]  # as in `TrainingRun.evaluations`

_TITLE = "On held-out deals, corrected for luck, with 95% intervals"
_PROGRESS_HEADER = re.compile(rb"steps(,margin/greedy,|\r\n$)")
_COLOURS = 10  # in Matplotlib's default cycle
_LINE_STYLES = ("-", "--", ":", "-.")


def plot_runs(runs: Any) -> "Figure":
    """Return a Matplotlib figure of learning curves, with one panel for each opponent.

    Margins are comparable only between runs that play under the same rules.

    Example:

        figure = plot_runs({"default": "runs/a", "wide": "runs/b"})
        figure.savefig("curves.png")

    Args:
        runs: A run, a list of runs, or a dict from labels to runs. A run is a run's folder, a
            `TrainingRun`, or the `EvaluationCallback` of your own SB3 model. A folder is only
            read, and none of its code is run.
    """
    curves = {label: _evaluations_of(label, run) for label, run in _label_runs(runs).items()}
    if not curves:
        raise RippleValueError("Cannot plot learning curves: `runs=` is empty.")
    opponents = _opponents([point for curve in curves.values() for point in curve])
    size = 1.5 + 4 * len(opponents), 4 + 0.25 * len(curves)
    return make_figure(lambda figure: _draw_runs(figure, curves, opponents), size)


def draw_curve(evaluations: Evaluations) -> bytes:
    """Return a PNG of the margin against each opponent, over one run's evaluations."""

    def draw(figure: "Figure") -> None:
        axes = figure.subplots()
        for opponent in _opponents(evaluations):
            _draw_line(axes, evaluations, opponent, label=f"against {escape_unprintable(opponent)}")
        _label_axes(axes, _TITLE)
        axes.legend(loc="lower right")

    return render_figure(draw, (7, 4), "png")


def summarise_evaluations(evaluations: Evaluations) -> list[Block]:
    """Return a caption and a table of the margins, or nothing before the first evaluation."""
    opponents = _opponents(evaluations)
    rows = []
    for evaluation in evaluations:
        margins = [evaluation["margins"].get(name, [None]) for name in opponents]
        cells = [plus_minus(margin, interval, "+.1f") for margin, *interval in margins]
        rows.append([f"{evaluation['steps']:,}", *cells])
    table = Table(["steps", *(f"against {name}" for name in opponents)], rows, names=0)
    return [f"Margins in points a round. {_TITLE}:", table] if rows else []


def write_progress(path: Path, evaluations: Evaluations) -> None:
    """Write `progress.csv`, unless the user has a file of that name, such as SB3's own log."""
    if path.exists() and not _PROGRESS_HEADER.match(path.read_bytes()):
        log_note_once(f"{path} was not written by Ripple, so it is left as it is.")
    else:
        write_atomically(path, _progress_csv(evaluations))


def _progress_csv(evaluations: Evaluations) -> str:
    """Return CSV with a row for each evaluation: its steps, its margins and its logged metrics."""
    rows = []
    for evaluation in evaluations:
        row = {"steps": evaluation["steps"]}
        for opponent, figures in evaluation["margins"].items():
            for suffix, value in zip(("", "_low", "_high"), figures, strict=True):
                row[f"margin/{opponent}{suffix}"] = value
        for name, value in evaluation["metrics"].items():
            row.setdefault(name, value)
        rows.append(row)
    columns = dict.fromkeys(["steps", *(column for row in rows for column in row)])
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(escape_for_csv, columns))
    writer.writerows([row.get(column) for column in columns] for row in rows)
    return text.getvalue()


def _label_runs(runs: Any) -> dict[str, Any]:
    """Return the runs by their labels. A run in a list is labelled with its folder or number."""
    if isinstance(runs, Mapping):
        labelled = [(str(label), run) for label, run in runs.items()]
    else:
        is_one_run = isinstance(runs, str) or not isinstance(runs, Iterable)
        labelled = []
        for number, run in enumerate([runs] if is_one_run else runs, 1):
            folder = run if isinstance(run, str | os.PathLike) else getattr(run, "folder", None)
            labelled.append((f"run {number}" if folder is None else str(folder), run))
    for label, count in Counter(label for label, _ in labelled).items():
        if count > 1:
            raise RippleValueError(f"Cannot plot {label!r} twice: give each run its own label.")
    return dict(labelled)


def _evaluations_of(label: str, run: Any) -> Evaluations:
    """Return a run's evaluations, from its object or from the checkpoint in its folder."""
    if isinstance(run, str | os.PathLike):
        evaluations = _read_evaluations(expand_user(run))
    elif hasattr(run, "evaluations"):
        evaluations = run.evaluations
    else:
        raise RippleTypeError(
            f"Cannot plot {run!r:.80}: give a run's folder, a TrainingRun or an EvaluationCallback."
        )
    if not evaluations:
        raise RippleValueError(f"Cannot plot {label!r}: it has not been evaluated yet.")
    return evaluations


def _read_evaluations(folder: Path) -> Evaluations:
    if not (folder / RUN_FILE).is_file():
        cause = f"it has no {RUN_FILE}" if folder.is_dir() else "there is no such folder"
        raise RippleValueError(f"Cannot plot {folder}, which is not a training run: {cause}.")
    checkpoint = RunFolder(folder).read_checkpoint()
    return [] if checkpoint is None else list(checkpoint.meta["evaluations"])


def _opponents(evaluations: Evaluations) -> list[str]:
    """Return the names of the opponents in these evaluations, in order of first appearance."""
    return list(dict.fromkeys(name for point in evaluations for name in point["margins"]))


def _draw_runs(figure: "Figure", curves: Mapping[str, Evaluations], opponents: list[str]) -> None:
    """Draw a panel for each opponent, in which each run keeps its colour and line style."""
    panels = figure.subplots(1, len(opponents), sharex=True, squeeze=False)[0]
    lines = {}
    for number, (label, evaluations) in enumerate(curves.items()):
        style = _LINE_STYLES[number // _COLOURS % len(_LINE_STYLES)]
        for opponent in _opponents(evaluations):
            axes = panels[opponents.index(opponent)]
            lines[label] = _draw_line(
                axes, evaluations, opponent, color=f"C{number}", linestyle=style
            )
    for axes, opponent in zip(panels, opponents, strict=True):
        _label_axes(axes, f"against {escape_unprintable(opponent)}")
    figure.suptitle(_TITLE, fontsize=10)
    labels = [escape_unprintable(label) for label in lines]
    figure.legend(list(lines.values()), labels, loc="outside lower center")


def _draw_line(axes: "Axes", evaluations: Evaluations, opponent: str, **style: Any) -> "Line2D":
    """Draw the margin against one opponent, with its interval."""
    points = [point for point in evaluations if opponent in point["margins"]]
    steps = [point["steps"] for point in points]
    margins, lows, highs = zip(*(point["margins"][opponent] for point in points), strict=True)
    (line,) = axes.plot(steps, margins, marker="o", markersize=3, **style)
    axes.fill_between(steps, lows, highs, color=line.get_color(), alpha=0.2, linewidth=0)
    return line


def _label_axes(axes: "Axes", title: str) -> None:
    axes.axhline(0, color="grey", linewidth=0.8)
    label_steps(axes, "the learner's steps")
    axes.set_ylabel("margin (points a round)")
    axes.set_title(title, fontsize=10)
    axes.grid(alpha=0.3)
