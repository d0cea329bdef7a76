"""The results of the suite of positions, as text and as a page."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..analysis.frozen import frozen_positions
from .common import describe_replies
from .conclusions import position_conclusions
from .pages import render
from .tables import Block, Table, with_interval

if TYPE_CHECKING:
    from ..arena.results import Results

_MIN_LOSS_SHOWN = (
    0.05  # points per round: a kind of mistake that costs every policy less has no row
)


def summarise(results: Results) -> list[Block]:
    """Summarise the results: each policy's losses, the baselines', and the conclusions."""
    blocks: list[Block] = [*_introduction(results), ""]
    scores = results.position_scores or []
    if scores:
        heading = ["", *(score.policy for score in scores)]
        blocks.append(Table(heading, _loss_rows(results), names=1))
        if results.position_baselines:
            blocks.append(Table(["baseline", "loss"], _baseline_rows(results), names=1))
    for failure in results.failures:
        blocks.append(f"{failure.policy} failed, so it has no score.")
    blocks += position_conclusions(scores)
    return blocks


def render_page(results: Results) -> str:
    """Return the HTML of the suite's report."""
    return render(
        "positions.html",
        results=results,
        sentences=_introduction(results),
        rows=_loss_rows(results),
        baselines=_baseline_rows(results),
        conclusion=position_conclusions(results.position_scores or []),
    )


def _introduction(results: Results) -> list[str]:
    """Return the sentences that say what was asked, and how to read the table."""
    total, scores = len(frozen_positions().seeds), results.position_scores or []
    count = results.positions or (scores[0].positions if scores else total)
    part = f"{total:,}" if count == total else f"only the first {count:,} of its {total:,}"
    sentences = [
        f"Suite {results.suite}: {part} positions, whose moves are valued by rollouts.",
        "Each position stands alone: a policy gets no opponents' moves, and no memory of the game.",
        "Losses are points a round, lower is better; intervals are 95%.",
    ]
    for score in scores:
        if score.calls is not None:
            sentences.append(
                describe_replies(results, score.policy, score.calls, score.invalid_replies)
            )
    if results.interrupted:
        sentences.append("Interrupted: these are the policies that had finished.")
    return sentences


def _loss_rows(results: Results) -> list[list[str]]:
    """Return a row for the whole loss and for each kind of mistake, with a column per policy."""
    scores = results.position_scores
    if not scores:
        return []
    largest = {
        kind: max(abs(score.mistakes[kind][0]) for score in scores) for kind in scores[0].mistakes
    }
    figures = {"loss": [score.loss for score in scores]}
    for kind in sorted(largest, key=lambda kind: -largest[kind]):
        if largest[kind] >= _MIN_LOSS_SHOWN:
            figures[kind] = [score.mistakes[kind] for score in scores]
    return [
        [name, *(with_interval(value, interval, ".1f") for value, *interval in row)]
        for name, row in figures.items()
    ]


def _baseline_rows(results: Results) -> list[list[str]]:
    """Return a row with the loss of each baseline."""
    baselines = (results.position_baselines or {}).items()
    return [[name, with_interval(loss, interval, ".1f")] for name, (loss, *interval) in baselines]
