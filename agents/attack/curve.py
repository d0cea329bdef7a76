"""The picture of the attackers' training, which shows whether they were still improving."""

import textwrap
from typing import TYPE_CHECKING

import numpy as np

from ..reports.plotting import label_steps, render_figure
from .results import PLAIN, Exploit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The axis is linear within about this distance of the best margin, and logarithmic beyond it.
_NEAR_POINTS = 2.0
_TICK_OFFSETS = (-200, -100, -50, -20, -10, -5, -2, -1, 0, 1, 2, 5, 10, 20, 50)
_TITLE_WIDTH = 90


def draw_curve(result: Exploit) -> bytes:
    """Return a PNG of the attackers' learning curves."""
    return render_figure(lambda figure: _draw(figure, result), (7, 5.2), "png")


def _draw(figure: "Figure", result: Exploit) -> None:
    """Draw each attacker's curve, and the margin of its best weights on new games."""
    from matplotlib.ticker import FixedLocator

    axes = figure.subplots()
    for attacker in result.attackers:
        label = "the plain champion" if attacker.name == PLAIN else attacker.name
        label += " (chosen)" if attacker.name == result.attacker else ""
        if attacker.name == PLAIN:
            axes.axhline(attacker.margin, color="grey", linestyle="--", label=label)
            continue
        steps = [point["steps"] for point in attacker.curve]
        (line,) = axes.plot(steps, [point["margin"] for point in attacker.curve], ".-", label=label)
        lows, highs = zip(*(point["margin_ci"] for point in attacker.curve), strict=True)
        axes.fill_between(steps, lows, highs, color=line.get_color(), alpha=0.15, linewidth=0)
        low, high = attacker.margin_ci
        spread = [[attacker.margin - low], [high - attacker.margin]]
        axes.errorbar(
            attacker.measured_steps,
            attacker.margin,
            spread,
            fmt="D",
            color=line.get_color(),
            clip_on=False,
        )
    axes.plot([], [], "D", color="black", label="its best weights, on new games")
    centre = round(result.margin)
    axes.set_yscale(
        "function",
        functions=(
            lambda margin: np.arcsinh((margin - centre) / _NEAR_POINTS),
            lambda height: centre + np.sinh(height) * _NEAR_POINTS,
        ),
    )
    axes.yaxis.set_major_locator(FixedLocator([centre + offset for offset in _TICK_OFFSETS]))
    label_steps(axes, "the attacker's steps")
    axes.set_ylabel(
        "its margin (points a round, with 95% intervals)\non a scale that is finer near the best"
    )
    axes.set_title(textwrap.fill(result.verdict(), _TITLE_WIDTH), fontsize=9, loc="left")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=4, frameon=False, fontsize=8)
