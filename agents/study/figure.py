"""A study's learning curves and its aggregate, drawn for a page or a paper."""

import io
import itertools
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from ripple_env.core.text import printable
from ripple_env.tasks import TASKS

from . import statistics
from .reference import Beside
from .results import ALL_TASKS, Run, scored
from .testing import TESTS, score_of

# Okabe and Ito's colours, which colour-blind readers can tell apart, and then more.
_OWN_COLOURS = ("#d55e00", "#000000", "#7b3fbf", "#8c564b", "#17becf", "#7f7f00")
_REFERENCE_COLOURS = ("#e69f00", "#56b4e9", "#cc79a7", "#009e73")
_TRUETYPE = 42  # the kind of font that publishers ask for in a PDF
_BASELINE = "#6b7280"
_PANEL = 3.9, 3.0  # inches
_NAME_WIDTH = 22  # characters
_LABEL_GAP = 0.055  # in score, between the labels of two baselines


def colours(shown: Beside) -> dict[str, str]:
    own = _OWN_COLOURS if shown.references else _REFERENCE_COLOURS + _OWN_COLOURS
    pairs = [
        *zip(shown.own, itertools.cycle(own)),
        *zip(shown.references, _REFERENCE_COLOURS, strict=False),
    ]
    return dict(pairs)


def whole_figure(shown: Beside, form: str) -> bytes:
    """A panel for each task, and one for the aggregate."""
    panels = [*shown.tasks, ALL_TASKS]
    across = min(len(panels), 3) if len(panels) != 4 else 2
    down = -(-len(panels) // across)
    figure = Figure(figsize=(_PANEL[0] * across, _PANEL[1] * down + 0.6), layout="constrained")
    for index, task in enumerate(panels, 1):
        _draw(figure.add_subplot(down, across, index), shown, task)
    lines = [Line2D([], [], **_line(shown, name)) for name in colours(shown)]
    labels = [printable(name) for name in colours(shown)]
    legend = figure.legend(
        lines, labels, loc="outside lower center", ncols=across + 1, frameon=False
    )
    for label in legend.get_texts():
        label.set_parse_math(False)
    return _saved(figure, form)


def one_panel(shown: Beside, task: str) -> bytes:
    figure = Figure(figsize=_PANEL, layout="constrained")
    _draw(figure.subplots(), shown, task)
    return _saved(figure, "svg")


def _saved(figure: Figure, form: str) -> bytes:
    file = io.BytesIO()
    with matplotlib.rc_context({"pdf.fonttype": _TRUETYPE}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # for a name in another script
        figure.savefig(file, format=form, dpi=130)
    return file.getvalue()


def _line(shown: Beside, algorithm: str) -> dict[str, Any]:
    own = algorithm in shown.own
    return {"color": colours(shown)[algorithm], "linewidth": 2 if own else 1.2, "zorder": 3 + own}


def _draw(axes: Axes, shown: Beside, task: str) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8)
    if task == ALL_TASKS:
        _draw_aggregate(axes, shown)
        return
    lowest = 0.0
    for algorithm in colours(shown):
        if runs := scored(shown.runs, algorithm, task):
            lowest = min(lowest, _draw_curve(axes, runs, _line(shown, algorithm)))
    label_height = np.inf
    for name, margin in reversed([*TESTS[task].baselines.items(), ("champion", 0.0)]):
        score = score_of(task, margin)
        label_height = min(score, label_height - _LABEL_GAP)
        axes.axhline(score, color=_BASELINE, linewidth=0.6, linestyle=":")
        place = axes.get_yaxis_transform()
        axes.text(1.01, label_height, name, color=_BASELINE, size=7, va="center", transform=place)
    axes.set_title(TASKS[task].id, size=10)
    axes.set_xlabel("the learner's steps", size=9)
    axes.set_ylabel("score", size=9)
    axes.set_xlim(left=0)
    axes.set_ylim(lowest - 0.08, 1.08)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _draw_curve(axes: Axes, runs: Sequence[Run], line: dict[str, Any]) -> float:
    """Draw the mean over seeds, with its band, where all were tested. Return its lowest value."""
    curves = [np.array([(each["steps"], each["score"]) for each in run.curve]).T for run in runs]
    start, stop = max(each[0, 0] for each in curves), min(each[0, -1] for each in curves)
    tested = np.unique(np.concatenate([each[0] for each in curves]))
    shared = tested[(tested >= start) & (tested < stop)]
    points = [statistics.mean([np.interp(at, *each) for each in curves]) for at in shared]
    points.append(statistics.mean([each[1, -1] for each in curves]))
    steps = [*shared, np.mean([each[0, -1] for each in curves])]
    means = [point.value for point in points]
    axes.plot(steps, means, marker="o", markersize=3.5, markevery=[-1], **line)
    if points[-1].interval is not None:
        lows, highs = np.array([point.interval for point in points]).T
        axes.fill_between(steps, lows, highs, color=line["color"], alpha=0.18, linewidth=0)
        axes.vlines(steps[-1], lows[-1], highs[-1], color=line["color"], linewidth=0.8)
    return min(means)


def _draw_aggregate(axes: Axes, shown: Beside) -> None:
    names = list(colours(shown))
    for height, algorithm in enumerate(names):
        row, colour = shown.summary[algorithm, ALL_TASKS], colours(shown)[algorithm]
        if row.score_ci is not None:
            axes.plot(
                row.score_ci,
                [height] * 2,
                color=colour,
                linewidth=9,
                alpha=0.35,
                solid_capstyle="butt",
            )
        if row.score is not None:
            axes.plot(row.score, height, "o", color=colour, markersize=5)
    labels = [
        textwrap.fill(printable(name), _NAME_WIDTH, max_lines=2, placeholder="...")
        for name in names
    ]
    axes.set_yticks(range(len(names)), labels, parse_math=False)
    axes.set_ylim(len(names) - 0.5, -0.5)
    for score in (0, 1):
        axes.axvline(score, color=_BASELINE, linewidth=0.6, linestyle=":")
    axes.set_title("All these tasks", size=10)
    axes.set_xlabel("interquartile mean score", size=9)
