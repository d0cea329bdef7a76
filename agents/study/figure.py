"""A study's learning curves and its aggregate, drawn for a page or a paper."""

import math
import textwrap
import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ripple_env.core.text import escape_unprintable
from ripple_env.tasks import STUDY_TASKS

from ..reports.plotting import render_figure
from .findings import ALL_TASKS, CLOSE_MARGINS, Run, mean_curve, scored_runs
from .ranking import StudyReport
from .testing import TESTS

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which colour-blind readers can tell apart, and then more.
_OWN_COLOURS = (
    "#d55e00",
    "#000000",
    "#7b3fbf",
    "#8c564b",
    "#17becf",
    "#7f7f00",
    "#e7298a",
    "#1a237e",
)
_REFERENCE_COLOURS = {
    "dqn": "#e69f00",
    "maskable-ppo": "#56b4e9",
    "ppo": "#cc79a7",
    "ripple-ppo": "#009e73",
    "td": "#0072b2",
    "alphazero": "#b8a000",
}
TICKS = "A tick marks the steps from which a curve stays within 10, 5 or 2 points."
_DASHES = ("solid", "dashed", "dotted")
_BASELINE, _GUIDE, _WARNING = "#6b7280", "#e5e7eb", "#a32014"
_PANEL = 3.9, 3.0  # inches
_ROW, _LEGEND_LINE = 0.26, 0.2  # inches, for an algorithm in the aggregate and in the legend
_CHARACTERS_PER_INCH = 11  # in the legend, with room for wide ones
_NAME_WIDTH = 24  # characters
# The axes are linear within about this distance of the champion, and logarithmic beyond it.
_NEAR_POINTS, _NEAR_SCORE = 2.0, 0.025
_POINT_TICKS = (-20, -10, -5, -2, -1, 0, 1, 2, 5, 10, 20, 50, 100, 200)
_SCORE_TICKS = (0, 0.5, 0.8, 0.9, 0.95, 1)


def line_styles(shown: StudyReport) -> dict[str, dict[str, Any]]:
    """Return the Matplotlib keywords of each algorithm's line, with its label, best first."""
    styles = _own_styles(shown.own)
    for name in set(shown.ranked) - set(shown.own):
        styles[name] = _DASHES[0], _reference_colour(name)
    if shown.study in shown.references:
        styles = {name: (_DASHES[0], _reference_colour(name)) for name in shown.own}
    line_by_name = {}
    for place, name in enumerate(shown.ranked, 1):
        caveat, is_own = shown.caveat(name, ALL_TASKS), name in shown.own
        simulation = shown.simulation(name)
        time = shown.times.get(name)
        caveat = "; ".join(filter(None, [caveat, time, simulation and f"simulates {simulation}"]))
        number = f"{place}. " if len(escape_unprintable(name)) > _NAME_WIDTH else ""
        line_by_name[name] = {
            "label": number + escape_unprintable(name) + (f" ({caveat})" if caveat else ""),
            "linestyle": styles[name][0],
            "color": styles[name][1],
            "linewidth": 2 if is_own else 1.2,
            "marker": "D" if simulation else "o",
            "markersize": 4,
            "zorder": 4 if is_own else 3,
        }
    return line_by_name


def _reference_colour(name: str) -> str:
    return _REFERENCE_COLOURS[name.partition(" ")[0].partition("-v")[0]]


def _own_styles(names: Sequence[str]) -> dict[str, tuple[str, str]]:
    """Give each algorithm the colour that its name suggests, or else the next one that is free.

    Colours repeat, with other dashes, only once all of them are in use.
    """
    styles: dict[str, tuple[str, str]] = {}
    for number, name in enumerate(names):
        dashes = _DASHES[number // len(_OWN_COLOURS) % len(_DASHES)]
        first = zlib.crc32(ascii(name).encode()) % len(_OWN_COLOURS)
        choices = [(dashes, colour) for colour in _OWN_COLOURS[first:] + _OWN_COLOURS[:first]]
        styles[name] = next(
            (choice for choice in choices if choice not in styles.values()), choices[0]
        )
    return styles


def whole_figure(shown: StudyReport, file_format: str) -> bytes:
    """Return a figure's file, with a panel for each task and one for the aggregate."""
    panels = [*shown.tasks, ALL_TASKS]
    across = min(len(panels), 3) if len(panels) != 4 else 2
    down, width = math.ceil(len(panels) / across), _PANEL[0] * across
    room, styles = int(width * _CHARACTERS_PER_INCH), line_styles(shown).values()
    labels = [textwrap.fill(style["label"], room) for style in styles]
    columns = max(1, room // (max(map(len, labels)) + 4))
    legend_lines = math.ceil(sum(label.count("\n") + 1 for label in labels) / columns)

    def draw(figure: "Figure") -> None:
        from matplotlib.lines import Line2D

        for index, task in enumerate(panels, 1):
            _draw_panel(figure.add_subplot(down, across, index), shown, task)
        handles = [Line2D([], [], **style) for style in styles]
        figure.legend(
            handles,
            labels,
            loc="outside lower center",
            ncols=columns,
            frameon=False,
            fontsize=9,
            title=TICKS,
            title_fontsize=8,
        )

    height = _panel_height(shown) * down + _LEGEND_LINE * (legend_lines + 2)
    return render_figure(draw, (width, height), file_format)


def one_panel(shown: StudyReport, task: str) -> bytes:
    """Return the SVG of one task's panel, or of the aggregate's."""
    size = _PANEL[0], _panel_height(shown) if task == ALL_TASKS else _PANEL[1]
    return render_figure(lambda figure: _draw_panel(figure.subplots(), shown, task), size, "svg")


def _panel_height(shown: StudyReport) -> float:
    """Return a panel's height in inches, with room for a row for each algorithm."""
    return max(_PANEL[1], _ROW * len(shown.ranked) + 1)


def _draw_panel(axes: "Axes", shown: StudyReport, task: str) -> None:
    """Draw one task's learning curves and baselines, or the aggregate for the task "all"."""
    from matplotlib.ticker import EngFormatter, MaxNLocator

    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8)
    if task == ALL_TASKS:
        _draw_aggregate(axes, shown)
        return
    baselines, ends = TESTS[task].baselines, [0.0]
    for algorithm, line in line_styles(shown).items():
        runs = scored_runs(shown.runs, algorithm, task)
        if runs:
            ends += _draw_curve(axes, runs, line)
            for points, steps in (shown.summary[algorithm, task].steps_to or {}).items():
                if steps is not None:
                    axes.plot(steps, int(points), "|", color=line["color"], ms=9, mew=1.6, zorder=5)
    for within in CLOSE_MARGINS:
        axes.axhline(within, color=_GUIDE, linewidth=0.6, zorder=0)
    failed = sum(run.task == task and run.error is not None for run in shown.runs)
    if failed:
        axes.set_title(f"{failed} failed", loc="right", size=8, color=_WARNING)
    for name, margin in [*baselines.items(), ("champion-v0", 0.0)]:
        axes.axhline(-margin, color=_BASELINE, linewidth=0.6, linestyle=":")
        place = axes.get_yaxis_transform()
        axes.text(1.01, -margin, name, color=_BASELINE, size=7, va="center", transform=place)
    axes.set_title(STUDY_TASKS[task].id, size=10)
    axes.set_xlabel("steps", size=9)
    axes.set_ylabel("points behind champion-v0", size=9)
    axes.set_yscale("asinh", linear_width=_NEAR_POINTS)
    axes.set_yticks(_POINT_TICKS, map(str, _POINT_TICKS))
    axes.minorticks_off()
    axes.set_xlim(0, max(axes.get_xlim()[1], shown.study.steps))
    axes.set_ylim(1.25 * max(*ends, -baselines["random"]), 1.25 * min(ends) - 0.5)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _draw_curve(axes: "Axes", runs: Sequence[Run], line: dict[str, Any]) -> list[float]:
    """Draw the mean over seeds, with its band, where all were tested. Return the means."""
    steps, points = zip(*mean_curve(runs), strict=True)
    means = [-point.value for point in points]
    axes.plot(steps, means, markevery=[-1], **line)
    if points[-1].interval is not None:
        lows, highs = -np.array([point.interval for point in points]).T
        axes.fill_between(steps, lows, highs, color=line["color"], alpha=0.13, linewidth=0)
        axes.vlines(steps[-1], lows[-1], highs[-1], color=line["color"], linewidth=0.8)
    return means


def _draw_aggregate(axes: "Axes", shown: StudyReport) -> None:
    """Draw each algorithm's aggregate score and its interval, with the best at the top."""
    names, styles = shown.ranked, line_styles(shown)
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
            axes.plot(row.score, height, styles[algorithm]["marker"], color=colour, markersize=5)
    labels = []
    for place, name in enumerate(names, 1):
        text, caveat = escape_unprintable(name), shown.caveat(name, ALL_TASKS)
        if not shown.summary[name, ALL_TASKS].is_ranked:
            caveat = "not ranked"  # the legend has room to say why
        if len(text) > _NAME_WIDTH:
            text = f"{place}. ...{text[6 - _NAME_WIDTH :]}"
        labels.append(text + (f"\n({caveat})" if caveat else ""))
    axes.set_yticks(range(len(names)), labels)
    axes.set_ylim(len(names) - 0.5, -0.5)
    for score in (0, 1):
        axes.axvline(score, color=_BASELINE, linewidth=0.6, linestyle=":")
    axes.set_title(shown.heading(ALL_TASKS).replace(ALL_TASKS, "All tasks"), size=10)
    axes.set_xlabel("score, as the interquartile mean", size=9)
    axes.set_xscale(
        "function",
        functions=(
            lambda x: np.arcsinh((x - 1) / _NEAR_SCORE),
            lambda x: 1 + np.sinh(x) * _NEAR_SCORE,
        ),
    )
    scores = [shown.summary[name, ALL_TASKS].score or 0 for name in names]
    axes.set_xticks(_SCORE_TICKS, map(str, _SCORE_TICKS))
    axes.set_xlim(min(0, *scores) - 0.3, max(1, *scores) + 0.01)
