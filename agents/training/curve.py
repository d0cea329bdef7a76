"""The picture of the learning curve."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure

_LOWEST_SHOWN = -20  # the first evaluations can be so poor that they would flatten the rest


def draw_curve(evaluations: Sequence[Mapping[str, Any]]) -> bytes:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    steps = [each["steps"] / 1e6 for each in evaluations]
    for opponent in evaluations[-1]["margins"]:
        margins, lows, highs = zip(
            *(each["margins"][opponent] for each in evaluations), strict=True
        )
        axes.plot(steps, margins, marker="o", markersize=3, label=f"against {opponent}")
        axes.fill_between(steps, lows, highs, alpha=0.2)
    axes.axhline(0, color="grey", linewidth=0.8)
    if min(margin for margin, *_ in evaluations[-1]["margins"].values()) > _LOWEST_SHOWN:
        axes.set_ylim(bottom=max(axes.get_ylim()[0], _LOWEST_SHOWN))
    axes.set_xlim(left=0)
    axes.set_xlabel("the learner's steps (millions)")
    axes.set_ylabel("margin (points a round)")
    axes.set_title("On deals not trained on: luck-corrected, with 95% intervals", fontsize=10)
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=110)
    return picture.getvalue()
