"""The gains on a suite of opponents, beside the references', in the terminal and on a page."""

import json
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ripple_env.core.files import write_atomically
from ripple_env.core.text import escape_unprintable

from ..policies import population
from ..policies.champions import WEIGHTS
from ..policies.habit_player import CHAMPION
from ..reports.pages import render
from ..reports.tables import plus_minus, text_table
from ..storage.json_files import from_json
from . import conclusions, habit_suite
from .findings import Findings, Gains
from .terminal import Figures, complete_gains, reply_sentences, setting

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


def references_file(suite: str) -> Path:
    return WEIGHTS / f"references-{suite}.json"


def _references(results: Findings) -> list[Gains]:
    stored = json.loads(references_file(str(results.suite)).read_bytes())
    return [from_json(Gains, gains) for gains in stored]


def _opponents(results: Findings) -> list[habit_suite.Opponent]:
    return habit_suite.OPPONENTS[str(results.suite)]()


def _noun(results: Findings) -> str:
    """The word after a group's name, as in "unseen habits"."""
    return "habits" if results.suite == population.NAME else "opponents"


def _warnings(results: Findings) -> list[str]:
    """The reasons not to cite these figures."""
    warnings, total = [], len(_opponents(results))
    if results.quick:
        warnings.append(
            "A quick run: not citable, since --games changed the suite's length. The references' "
            "figures are from the whole suite."
        )
    if results.interrupted:
        warnings.append("Interrupted: these results are partial, and not citable.")
    warnings += [
        f"Partial: {gains.policy} finished {len(gains.by_opponent)} of the {total} opponents."
        for gains in conclusions.measured_gains(results)
        if gains.partial
    ]
    return warnings


def _sentences(results: Findings) -> list[str]:
    sentences = [
        f"{setting(results).capitalize()}.",
        f"A gain is the margin less that of {CHAMPION} on the same deals, in points a round, with "
        "the luck removed; intervals are 95%.",
    ]
    if results.suite == population.NAME:
        sentences.append(
            f'"No memory" is a best response to the whole training population. {_SPECIALIST}'
        )
    else:
        sentences.append("A group's or a family's interval is over its opponents and the deals.")
        sentences.append(_SPECIALIST)
    return sentences + reply_sentences(results)


def _table(results: Findings) -> tuple[list[str], list[Row]]:
    """Return the columns' names, and a row for each group, family and finished opponent."""
    shown, figures = conclusions.measured_gains(results), Figures(results)
    references = _references(results)
    rows: dict[tuple[str, str], Row] = {}

    def cells_for(field: str, key: str) -> list[str]:
        cells = [figures.gain((getattr(gains, field) or {}).get(key)) for gains in shown]
        for reference in references:
            value, *ends = getattr(reference, field)[key]
            cells.append(plus_minus(value, ends, "+.1f"))
        return cells

    for name, _, description, group, family in _opponents(results):
        if not any(name in gains.by_opponent for gains in shown):
            continue
        if group is not None:
            rows["group", group] = Row("group", 0, f"all {group}", "", cells_for("gain", group))
        if family is not None:
            rows["family", family] = Row("family", 1, family, "", cells_for("by_family", family))
        depth = len(list(filter(None, [group, family])))
        cells = cells_for("by_opponent", name)
        rows["opponent", name] = Row("opponent", depth, name, description, cells)
    return [gains.policy for gains in shown + references], list(rows.values())


def _points_lost(results: Findings) -> list[list[str]]:
    """With analysis, a row for each policy and opponent: the loss, and its costliest kind."""
    policies = [gains.policy for gains in conclusions.measured_gains(results)]
    figures = Figures(results)
    rows = []
    for pairing in results.pairings:
        if pairing.policy in policies and pairing.points_lost and pairing.mistakes:
            lost, *ends = pairing.points_lost["total"]
            kind = next(iter(pairing.mistakes)) if lost > 0 else "-"
            cell = figures.plus_minus(lost, ends, ".1f")
            rows.append([pairing.policy, pairing.opponent, kind, cell])
    return rows


def _conclusion(results: Findings) -> list[str]:
    failed = [f"{failure.policy} failed, so it has no whole gain." for failure in results.failures]
    complete = complete_gains(results)
    sentences = conclusions.against_the_champion(complete, habit_suite.PLAIN)
    sentences += conclusions.of_groups(complete, CHAMPION, f"On {{}} {_noun(results)}")
    return [*dict.fromkeys(failed), *sentences]


def summary(results: Findings) -> str:
    lines = [*map(escape_unprintable, _sentences(results) + _warnings(results)), ""]
    columns, rows = _table(results)
    if rows:
        table = [["  " * row.depth + row.name, *row.cells] for row in rows]
        lines.append(text_table(["opponent", *columns], table, names=1))
    by_round = [
        [gains.policy, group, *(f"{value:+.1f}" for value, *_ in figures)]
        for gains in conclusions.measured_gains(results)
        for group, figures in gains.by_round.items()
    ]
    if by_round:
        rounds = [str(number + 1) for number in range(len(by_round[0]) - 2)]
        lines.append("The gain by round of the match:")
        lines.append(text_table(["policy", _noun(results), *rounds], by_round, names=2))
    if lost := _points_lost(results):
        lines.append(escape_unprintable(_ANALYSIS.format(results.analysis)))
        lines.append(text_table(["policy", "opponent", "costliest kind", "lost"], lost, names=3))
    lines += map(escape_unprintable, _conclusion(results) + _warnings(results)[-1:])
    return "\n".join(lines).rstrip()


def write_page(results: Findings, path: Path) -> None:
    complete = complete_gains(results)
    lines = [
        (gains, _COLOURS[number % len(_COLOURS)], "none") for number, gains in enumerate(complete)
    ]
    for reference, dashes in zip(_references(results), _REFERENCE_DASHES, strict=True):
        lines.append((reference, _REFERENCE_COLOUR, dashes))
    plotted = np.concatenate([rounds for gains, *_ in lines for rounds in gains.by_round.values()])
    columns, rows = _table(results)
    panel = habit_suite.panel_of(_opponents(results))
    page = render(
        "habits.html",
        results=results,
        warnings=_warnings(results),
        sentences=_sentences(results),
        columns=columns,
        rows=rows,
        suite_opponents=panel.names,
        lines=lines if complete else [],
        champion=CHAMPION,
        analysis=_ANALYSIS.format(results.analysis),
        points_lost=_points_lost(results),
        conclusion=_conclusion(results),
        groups=panel.groups,
        noun=_noun(results),
        lowest=math.floor(min(plotted.min(), 0)),
        highest=math.ceil(plotted.max()),
    )
    write_atomically(path, page)
