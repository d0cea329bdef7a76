"""The picture of the attackers' training, which shows whether they were still improving."""

import textwrap
from typing import TYPE_CHECKING

from ..reports.plotting import picture
from .results import PLAIN, Exploit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHOWN_BELOW = 12  # points under the weakest attacker: the first evaluations would flatten the rest
_TITLE_WIDTH = 90


def draw_curve(found: Exploit) -> bytes:
    return picture(lambda figure: _draw(figure, found), (7, 4.8), "png")


def _draw(figure: "Figure", found: Exploit) -> None:
    axes = figure.subplots()
    for attacker in found.attackers:
        label = "the plain champion" if attacker.name == PLAIN else attacker.name
        label += " (chosen)" if attacker.name == found.attacker else ""
        if attacker.name == PLAIN:
            axes.axhline(attacker.margin, color="grey", linestyle="--", label=label)
            continue
        steps = [point["steps"] / 1e6 for point in attacker.curve]
        (line,) = axes.plot(steps, [point["margin"] for point in attacker.curve], ".-", label=label)
        lows, highs = zip(*(point["margin_ci"] for point in attacker.curve), strict=True)
        axes.fill_between(steps, lows, highs, color=line.get_color(), alpha=0.15, linewidth=0)
        low, high = attacker.margin_ci
        spread = [[attacker.margin - low], [high - attacker.margin]]
        axes.errorbar(
            attacker.steps / 1e6, attacker.margin, spread, fmt="D", color=line.get_color()
        )
    axes.plot([], [], "D", color="black", label="its best weights, on new games")
    floor = min(attacker.margin for attacker in found.attackers) - _SHOWN_BELOW
    axes.set_ylim(bottom=max(axes.get_ylim()[0], floor))
    axes.set_xlim(left=0)
    axes.set_xlabel("the attacker's steps (millions)")
    axes.set_ylabel("its margin (points a round, with 95% intervals)")
    axes.set_title(textwrap.fill(found.verdict(), _TITLE_WIDTH), fontsize=9, loc="left")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=4, frameon=False, fontsize=8)
