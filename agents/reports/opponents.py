"""The gains on a suite of opponents, beside the references', as text and as a page."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..policies import population
from . import conclusions
from .common import (
    FigureFormatter,
    complete_gains,
    describe_all_replies,
    describe_setting,
    gains_to_show,
)
from .pages import render
from .tables import Block, Table, plus_minus

if TYPE_CHECKING:
    from ..arena.results import Results
    from ..arena.suites import OpponentSuite

_COLOURS = ("#17548a", "#c2570c", "#1b7f4b", "#8a3a9c", "#b3246b")
_REFERENCE_COLOUR, _REFERENCE_DASHES = "#6b6b6b", ("2 3", "8 4")
_ANALYSIS = (
    "Points lost a round, in the opinion of {}. It knows nothing of habits, so a move that "
    "exploits one may count as a loss."
)
_SPECIALIST = "A specialist was trained against that one opponent, and is told who it is."


class Row(NamedTuple):
    """A row of the table of gains."""

    kind: str  # "group", "family" or "opponent"
    depth: int  # how many groups and families it lies within
    name: str
    description: str
    cells: list[str]


def summarise(results: Results, suite: OpponentSuite) -> list[Block]:
    """Return the results as a summary: the gains by opponent and by round, and the conclusions."""
    warnings = _warnings(results, suite)
    blocks: list[Block] = [*_introduction(results, suite), *warnings, ""]
    columns, rows = _gains_table(results, suite)
    if rows:
        table = [["  " * row.depth + row.name, *row.cells] for row in rows]
        blocks.append(Table(["opponent", *columns], table, names=1))
    by_round = [
        [gains.policy, group, *(f"{value:+.1f}" for value, *_ in figures)]
        for gains in gains_to_show(results)
        for group, figures in gains.by_round.items()
    ]
    if by_round:
        rounds = [str(number + 1) for number in range(len(by_round[0]) - 2)]
        blocks.append("The gain by round of the match:")
        blocks.append(Table(["policy", _group_noun(results), *rounds], by_round, names=2))
    lost = _points_lost(results)
    if lost:
        blocks.append(_ANALYSIS.format(results.analysis))
        blocks.append(Table(["policy", "opponent", "costliest kind", "lost"], lost, names=3))
    blocks += _conclusion(results, suite) + warnings[-1:]
    return blocks


def render_page(results: Results, suite: OpponentSuite) -> str:
    """Return the HTML of the suite's report, with a chart of the gain by round."""
    complete = complete_gains(results)
    lines = [
        (gains, _COLOURS[number % len(_COLOURS)], "none") for number, gains in enumerate(complete)
    ]
    for reference, dashes in zip(suite.references, _REFERENCE_DASHES, strict=True):
        lines.append((reference, _REFERENCE_COLOUR, dashes))
    plotted = np.concatenate([rounds for gains, *_ in lines for rounds in gains.by_round.values()])
    columns, rows = _gains_table(results, suite)
    return render(
        "habits.html",
        results=results,
        warnings=_warnings(results, suite),
        sentences=_introduction(results, suite),
        columns=columns,
        rows=rows,
        suite_opponents=suite.panel.names,
        lines=lines if complete else [],
        champion=suite.baseline,
        analysis=_ANALYSIS.format(results.analysis),
        points_lost=_points_lost(results),
        conclusion=_conclusion(results, suite),
        groups=suite.panel.groups,
        noun=_group_noun(results),
        lowest=math.floor(min(plotted.min(), 0)),
        highest=math.ceil(plotted.max()),
    )


def _group_noun(results: Results) -> str:
    """Return the word that follows a group's name, as in "unseen habits"."""
    return "habits" if results.suite == population.NAME else "opponents"


def _warnings(results: Results, suite: OpponentSuite) -> list[str]:
    """Return the reasons, if any, not to cite these figures."""
    warnings = []
    if results.quick:
        warnings.append(
            "A quick run: not citable, since its number of games is not the suite's. The "
            "references' figures are from the whole suite."
        )
    if results.interrupted:
        warnings.append("Interrupted: these results are partial, and not citable.")
    for gains in gains_to_show(results):
        if gains.partial:
            done, total = len(gains.by_opponent), len(suite.opponents)
            warnings.append(f"Partial: {gains.policy} finished {done} of the {total} opponents.")
    return warnings


def _introduction(results: Results, suite: OpponentSuite) -> list[str]:
    """Return the sentences that say what was played, and how to read the table."""
    sentences = [
        f"{describe_setting(results).capitalize()}.",
        f"A gain is the margin minus that of {suite.baseline} on the same deals, in points a "
        "round, with the luck removed; intervals are 95%.",
    ]
    if results.suite == population.NAME:
        sentences.append(
            f'"No memory" is a best response to the whole training population. {_SPECIALIST}'
        )
    else:
        sentences.append("A group's or a family's interval is over its opponents and the deals.")
        sentences.append(_SPECIALIST)
    return sentences + describe_all_replies(results)


def _gains_table(results: Results, suite: OpponentSuite) -> tuple[list[str], list[Row]]:
    """Return the columns' names, and a row for each group, family and finished opponent."""
    shown, figures = gains_to_show(results), FigureFormatter(results)
    rows: dict[tuple[str, str], Row] = {}

    def cells_for(field: str, key: str) -> list[str]:
        cells = [figures.gain((getattr(gains, field) or {}).get(key)) for gains in shown]
        for reference in suite.references:
            value, *interval = getattr(reference, field)[key]
            cells.append(plus_minus(value, interval, "+.1f"))
        return cells

    for name, _, description, group, family in suite.opponents:
        if not any(name in gains.by_opponent for gains in shown):
            continue
        if group is not None:
            rows["group", group] = Row("group", 0, f"all {group}", "", cells_for("gain", group))
        if family is not None:
            rows["family", family] = Row("family", 1, family, "", cells_for("by_family", family))
        depth = len(list(filter(None, [group, family])))
        cells = cells_for("by_opponent", name)
        rows["opponent", name] = Row("opponent", depth, name, description, cells)
    return [gains.policy for gains in shown + suite.references], list(rows.values())


def _points_lost(results: Results) -> list[list[str]]:
    """With analysis, return a row for each policy and opponent: its costliest kind and its loss."""
    policies = [gains.policy for gains in gains_to_show(results)]
    figures = FigureFormatter(results)
    rows = []
    for pairing in results.pairings:
        if pairing.policy in policies and pairing.points_lost and pairing.mistakes:
            lost, *interval = pairing.points_lost["total"]
            kind = next(iter(pairing.mistakes)) if lost > 0 else "-"
            cell = figures.plus_minus(lost, interval, ".1f")
            rows.append([pairing.policy, pairing.opponent, kind, cell])
    return rows


def _conclusion(results: Results, suite: OpponentSuite) -> list[str]:
    """Return the sentences that end the report: any failures, and a verdict for each group."""
    failed = [
        f"{failure.policy} failed, so its gain is incomplete." for failure in results.failures
    ]
    complete = complete_gains(results)
    sentences = conclusions.cost_of_adapting(complete, suite.plain_opponent)
    opening = f"On {{}} {_group_noun(results)}"
    sentences += conclusions.gain_conclusions(complete, suite.baseline, opening)
    return [*dict.fromkeys(failed), *sentences]
