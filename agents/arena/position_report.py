"""The results of a suite of positions: in the terminal, on a page, and as CSV."""

import csv
import io
from collections.abc import Mapping
from pathlib import Path

from ripple_env.core.files import write_atomically
from ripple_env.core.text import printable
from ripple_env.core.types import Array

from ..analysis.frozen import frozen_positions
from ..reports.pages import render
from ..reports.tables import CSV_MARK, csv_text, text_table, with_interval
from .findings import Findings
from .terminal import reply_sentence

_SHOWN = 0.05  # points a round: a kind of mistake that costs every policy less has no row


def _sentences(results: Findings) -> list[str]:
    whole, scores = len(frozen_positions().seeds), results.position_scores or []
    count = scores[0].positions if scores else whole
    part = f"{whole:,}" if count == whole else f"only the first {count:,} of its {whole:,}"
    return [
        f"Suite {results.suite}: {part} positions, whose moves are valued by rollouts.",
        "Losses are points a round, lower is better; intervals are 95%.",
        *(
            reply_sentence(results, each.policy, each.calls, each.invalid_replies)
            for each in scores
            if each.calls is not None
        ),
        *(
            ["Interrupted: these are the policies that had finished."]
            if results.interrupted
            else []
        ),
    ]


def _rows(results: Findings) -> list[list[str]]:
    """The whole loss, and then its parts, with a column for each policy."""
    if not (scores := results.position_scores):
        return []
    largest = {
        kind: max(abs(each.mistakes[kind][0]) for each in scores) for kind in scores[0].mistakes
    }
    figures = {"loss": [each.loss for each in scores]} | {
        kind: [each.mistakes[kind] for each in scores]
        for kind in sorted(largest, key=lambda kind: -largest[kind])
        if largest[kind] >= _SHOWN
    }
    return [
        [name, *(with_interval(value, ends, ".1f") for value, *ends in row)]
        for name, row in figures.items()
    ]


def summary(results: Findings) -> str:
    heading = ["", *(each.policy for each in results.position_scores or ())]
    lines = [*map(printable, _sentences(results)), "", text_table(heading, _rows(results), names=1)]
    return "\n".join(lines).rstrip()


def write_page(results: Findings, path: Path) -> None:
    values = {"results": results, "sentences": _sentences(results), "rows": _rows(results)}
    write_atomically(path, render("positions.html", **values))


def csv_rows(actions: Mapping[str, Array]) -> bytes:
    """A row for each move of each policy. The loss is that of the one move, in points."""
    suite, text = frozen_positions(), io.StringIO()
    table = csv.writer(text)
    table.writerow(["policy", "position", "seed", "move", "action", "best", "loss"])
    for label, chosen in actions.items():
        for row, action in enumerate(chosen):
            where = row, suite.seeds[row], suite.moves[row] + 1
            loss = f"{suite.losses[row, action]:.3f}"
            table.writerow([csv_text(label), *where, action, suite.best[row], loss])
    return (CSV_MARK + text.getvalue()).encode()
