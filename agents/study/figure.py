"""A study's learning curves and its aggregate, drawn for a page or a paper."""

import itertools
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ripple_env.core.text import printable
from ripple_env.tasks import TASKS

from ..plotting import picture
from . import statistics
from .reference import Beside
from .results import ALL_TASKS, Run, scored
from .testing import TESTS, score_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which colour-blind readers can tell apart, and then more.
_OWN_COLOURS = ("#d55e00", "#000000", "#7b3fbf", "#8c564b", "#17becf", "#7f7f00")
_REFERENCE_COLOURS = ("#e69f00", "#56b4e9", "#cc79a7", "#009e73")
_DASHES = ("solid", "dashed", "dotted")  # for when the colours run out
_BASELINE, _WARNING = "#6b7280", "#a32014"
_PANEL = 3.9, 3.0  # inches
_ROW, _LEGEND_LINE = 0.26, 0.2  # inches, for an algorithm in the aggregate and in the legend
_CHARACTERS_AN_INCH = 11  # in the legend, with room for wide ones
_NAME_WIDTH = 24  # characters
_LABEL_GAP = 0.055  # in score, between the labels of two baselines


def lines(shown: Beside) -> dict[str, dict[str, Any]]:
    """How each algorithm is drawn and labelled, best first. A long name also gets a number."""
    references = sorted(set(shown.ranked) - set(shown.own))
    colours = _OWN_COLOURS if references or shown.apart else _REFERENCE_COLOURS + _OWN_COLOURS
    styles = dict(zip(shown.own, itertools.cycle(itertools.product(_DASHES, colours))))
    styles |= zip(references, itertools.product(_DASHES, _REFERENCE_COLOURS), strict=False)
    found = {}
    for place, name in enumerate(shown.ranked, 1):
        caveat, own = shown.caveat(name, ALL_TASKS), name in shown.own
        number = f"{place}. " * (len(printable(name)) > _NAME_WIDTH)
        found[name] = {
            "label": number + printable(name) + f" ({caveat})" * bool(caveat),
            "linestyle": styles[name][0],
            "color": styles[name][1],
            "linewidth": 2 if own else 1.2,
            "zorder": 3 + own,
        }
    return found


def whole_figure(shown: Beside, form: str) -> bytes:
    """A panel for each task, and one for the aggregate."""
    panels = [*shown.tasks, ALL_TASKS]
    across = min(len(panels), 3) if len(panels) != 4 else 2
    down, width = -(-len(panels) // across), _PANEL[0] * across
    room, styles = int(width * _CHARACTERS_AN_INCH), lines(shown).values()
    labels = [textwrap.fill(each["label"], room) for each in styles]
    columns = max(1, room // (max(map(len, labels)) + 4))
    legend_lines = -(-sum(label.count("\n") + 1 for label in labels) // columns)

    def draw(figure: "Figure") -> None:
        from matplotlib.lines import Line2D

        for index, task in enumerate(panels, 1):
            _draw(figure.add_subplot(down, across, index), shown, task)
        handles = [Line2D([], [], **each) for each in styles]
        figure.legend(
            handles, labels, loc="outside lower center", ncols=columns, frameon=False, fontsize=9
        )

    height = _height(shown) * down + _LEGEND_LINE * (legend_lines + 1)
    return picture(draw, (width, height), form)


def one_panel(shown: Beside, task: str) -> bytes:
    size = _PANEL[0], _height(shown) if task == ALL_TASKS else _PANEL[1]
    return picture(lambda figure: _draw(figure.subplots(), shown, task), size, "svg")


def _height(shown: Beside) -> float:
    return max(_PANEL[1], _ROW * len(shown.ranked) + 1)


def _draw(axes: "Axes", shown: Beside, task: str) -> None:
    from matplotlib.ticker import EngFormatter, MaxNLocator

    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8)
    if task == ALL_TASKS:
        _draw_aggregate(axes, shown)
        return
    lowest = 0.0
    for algorithm, line in lines(shown).items():
        if runs := scored(shown.runs, algorithm, task):
            lowest = min(lowest, _draw_curve(axes, runs, line))
    if failed := sum(run.task == task and run.error is not None for run in shown.runs):
        axes.set_title(f"{failed} failed", loc="right", size=8, color=_WARNING)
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
    axes.set_xlim(0, max(axes.get_xlim()[1], shown.study.steps))
    axes.set_ylim(lowest - 0.08, 1.08)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _draw_curve(axes: "Axes", runs: Sequence[Run], line: dict[str, Any]) -> float:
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


def _draw_aggregate(axes: "Axes", shown: Beside) -> None:
    names, styles = shown.ranked, lines(shown)
    for height, algorithm in enumerate(names):
        row, colour = shown.summary[algorithm, ALL_TASKS], styles[algorithm]["color"]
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
    labels = []
    for place, name in enumerate(names, 1):
        text, caveat = printable(name), shown.caveat(name, ALL_TASKS)
        if len(text) > _NAME_WIDTH:
            text = f"{place}. ...{text[6 - _NAME_WIDTH :]}"
        labels.append(text + f"\n({caveat})" * bool(caveat))
    axes.set_yticks(range(len(names)), labels)
    axes.set_ylim(len(names) - 0.5, -0.5)
    for score in (0, 1):
        axes.axvline(score, color=_BASELINE, linewidth=0.6, linestyle=":")
    axes.set_title(shown.heading(ALL_TASKS).replace(ALL_TASKS, "All tasks"), size=10)
    axes.set_xlabel("interquartile mean", size=9)
