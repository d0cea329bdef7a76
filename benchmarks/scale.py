"""The cost of a step by batch size and table size, and memory over a long run."""

import resource
import sys
from pathlib import Path

from matplotlib.figure import Figure

from ripple_env.engine.state import STATE

from . import ours
from .timing import one_core, steps_per_second, table

SIZES = (1, 10, 100, 1000, 10_000, 100_000, 1_000_000)
_SETTLING_STEPS = 20  # past the opening flips at any table size
_MAX_FEATURES_BATCH = 100_000  # a million rows of features would take 3 GB


def _peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**20 if sys.platform == "darwin" else 2**10)


def _nanoseconds(games: int, encoding: str, players: int, seconds: float) -> float:
    """Return the time of one game's step, in a batch of this size."""
    work = ours.batch(games, encoding, reuse=True, players=players)
    for _ in range(_SETTLING_STEPS):
        work()
    return 1e9 / steps_per_second(work, seconds)


def memory(quick: bool) -> str:
    """Report the process's peak memory as a batch plays more and more steps."""
    work, steps, rows = ours.batch(4096, "cards"), 0, []
    for mark in (10**4, 10**5) if quick else (10**6, 10**7, 10**8):
        while steps < mark:
            steps += work()
        rows.append([f"{mark:,}", f"{_peak_megabytes():.1f}"])
    return f"A game's state is {STATE.itemsize} bytes.\n\n" + table(
        ("steps", "peak memory (MiB)"), rows
    )


def run(quick: bool, plot: Path) -> str:
    """Tabulate and plot the cost of a step, by batch size, encoding and table size."""
    sizes = SIZES[:3] if quick else SIZES
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes, rows = figure.subplots(), []
    for encoding, style in (("cards", "-"), ("features", "--")):
        for players, colour in ((2, "C0"), (6, "C1")):
            fitting = [n for n in sizes if encoding == "cards" or n <= _MAX_FEATURES_BATCH]
            with one_core():
                costs = [
                    _nanoseconds(n, encoding, players, 0.01 if quick else 0.5) for n in fitting
                ]
            label = f"{encoding}, {players} players"
            axes.loglog(fitting, costs, style, color=colour, marker="o", markersize=4, label=label)
            rows.append(
                [label, *(f"{cost:,.0f}" for cost in costs), *["-"] * (len(sizes) - len(costs))]
            )
    axes.set(xlabel="games in the batch", ylabel="nanoseconds for one game's step")
    axes.grid(alpha=0.3)
    axes.legend()
    plot.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(plot, dpi=100)
    return table(("ns a step", *(f"{n:,}" for n in sizes)), rows) + f"\n\nThe plot is in {plot}."
