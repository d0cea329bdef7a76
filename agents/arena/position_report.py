"""The results of a suite of positions: in the terminal, on a page, and as CSV."""

import csv
import io
from collections.abc import Mapping
from pathlib import Path

from ripple_env.core.files import write_atomically
from ripple_env.core.text import escape_unprintable
from ripple_env.core.types import Array

from ..analysis.frozen import frozen_positions
from ..reports.pages import render
from ..reports.tables import CSV_BOM, escape_for_csv, text_table, with_interval
from . import conclusions
from .findings import Findings
from .terminal import reply_sentence

_SHOWN = 0.05  # points a round: a kind of mistake that costs every policy less has no row


def _sentences(results: Findings) -> list[str]:
    whole, scores = len(frozen_positions().seeds), results.position_scores or []
    count = results.positions or (scores[0].positions if scores else whole)
    part = f"{whole:,}" if count == whole else f"only the first {count:,} of its {whole:,}"
    return [
        f"Suite {results.suite}: {part} positions, whose moves are valued by rollouts.",
        "Each position stands alone: a policy gets no opponents' moves, and no memory of the game.",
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


def _baseline_rows(results: Findings) -> list[list[str]]:
    baselines = (results.position_baselines or {}).items()
    return [[name, with_interval(loss, ends, ".1f")] for name, (loss, *ends) in baselines]


def summary(results: Findings) -> str:
    lines = [*map(escape_unprintable, _sentences(results)), ""]
    if scores := results.position_scores:
        lines.append(text_table(["", *(each.policy for each in scores)], _rows(results), names=1))
        if baselines := _baseline_rows(results):
            lines.append(text_table(["baseline", "loss"], baselines, names=1))
    lines += [
        escape_unprintable(f"{each.policy} failed, so it has no score.")
        for each in results.failures
    ]
    lines += map(escape_unprintable, conclusions.of_positions(scores or []))
    return "\n".join(lines).rstrip()


def write_page(results: Findings, path: Path) -> None:
    page = render(
        "positions.html",
        results=results,
        sentences=_sentences(results),
        rows=_rows(results),
        baselines=_baseline_rows(results),
        conclusion=conclusions.of_positions(results.position_scores or []),
    )
    write_atomically(path, page)


def csv_rows(actions: Mapping[str, Array]) -> bytes:
    """A row for each move of each policy. The loss is that of the one move, in points."""
    suite, text = frozen_positions(), io.StringIO()
    table = csv.writer(text)
    table.writerow(["policy", "position", "seed", "move", "action", "best", "loss"])
    for label, chosen in actions.items():
        for row, action in enumerate(chosen):
            where = row, suite.seeds[row], suite.moves[row] + 1
            loss = f"{suite.losses[row, action]:.3f}"
            table.writerow([escape_for_csv(label), *where, action, suite.best[row], loss])
    return (CSV_BOM + text.getvalue()).encode()
