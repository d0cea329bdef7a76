"""Plot a run's learning curve."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ripple_env.core.text import escape_unprintable

from ..reports.plotting import label_steps, render_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def draw_curve(evaluations: Sequence[Mapping[str, Any]]) -> bytes:
    """Return a PNG of the margin against each opponent, over a run's evaluations."""
    return render_figure(lambda figure: _draw(figure, evaluations), (7, 4), "png")


def _draw(figure: "Figure", evaluations: Sequence[Mapping[str, Any]]) -> None:
    axes = figure.subplots()
    for opponent in evaluations[-1]["margins"]:
        points = [evaluation for evaluation in evaluations if opponent in evaluation["margins"]]
        steps = [point["steps"] for point in points]
        margins, lows, highs = zip(*(point["margins"][opponent] for point in points), strict=True)
        axes.plot(
            steps,
            margins,
            marker="o",
            markersize=3,
            label=f"against {escape_unprintable(opponent)}",
        )
        axes.fill_between(steps, lows, highs, alpha=0.2)
    axes.axhline(0, color="grey", linewidth=0.8)
    label_steps(axes, "the learner's steps")
    axes.set_ylabel("margin (points a round)")
    axes.set_title("On deals not trained on: luck-corrected, with 95% intervals", fontsize=10)
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
