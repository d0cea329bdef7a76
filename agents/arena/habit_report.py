"""The gains on `habits-v0`, beside the references', in the terminal and on a page."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from ripple_env.core.files import write_atomically
from ripple_env.core.text import printable

from ..policies import population
from ..policies.champions import WEIGHTS
from ..policies.habit_player import CHAMPION
from ..policies.habits import HABITS
from ..reports.pages import render
from ..reports.tables import plus_minus, text_table
from . import conclusions
from .findings import Findings, Gains
from .habit_suite import GROUPS
from .terminal import reply_sentences, setting

REFERENCES = WEIGHTS / f"references-{population.NAME}.json"
_COLOURS = ("#17548a", "#c2570c", "#1b7f4b", "#8a3a9c", "#b3246b")
_REFERENCE_COLOUR, _REFERENCE_DASHES = "#6b6b6b", ("2 3", "8 4")
_ANALYSIS = (
    "Points lost a round, in the opinion of {}. It knows nothing of habits, so a move that "
    "exploits one may count as a loss."
)


def _shown(results: Findings) -> list[Gains]:
    """The champion's gains are 0, so they are shown only if nothing else was measured."""
    champions = {
        each["policy"] for each in results.policies if each["version"] == CHAMPION
    }
    found = results.gains or []
    others = [each for each in found if each.policy not in champions]
    return others if others or results.gain is None else found


def _sentences(results: Findings) -> list[str]:
    return [
        f"{setting(results).capitalize()}.",
        f"A gain is the margin less that of {CHAMPION} on the same deals, in points a "
        "round, with the luck removed; intervals are 95%.",
        '"No memory" is a best response to the whole training population. A specialist was trained '
        "against that one opponent, and is told who it is.",
        *reply_sentences(results),
        *(
            ["Interrupted: these are the policies that had finished."]
            if results.interrupted
            else []
        ),
    ]


def _figure(estimate: list[float]) -> str:
    return plus_minus(estimate[0], estimate[1:], "+.1f")


def _references() -> list[Gains]:
    return [Gains(**each) for each in json.loads(REFERENCES.read_bytes())]


def _points_lost(results: Findings) -> list[list[str]]:
    """With analysis, a row for each policy and opponent: the loss, and its costliest kind."""
    policies = [each.policy for each in _shown(results)]
    rows = []
    for pairing in results.pairings:
        if pairing.policy in policies and pairing.points_lost and pairing.mistakes:
            lost, *ends = pairing.points_lost["total"]
            kind = next(iter(pairing.mistakes)) if lost > 0 else "-"
            rows.append([pairing.policy, pairing.opponent, kind, plus_minus(lost, ends, ".1f")])
    return rows


def _conclusion(results: Findings) -> list[str]:
    """The champion is only the baseline, unless it is the policy that was asked for."""
    failed = [f"{each.policy} failed, so it has no gain." for each in results.failures]
    measured = [
        each
        for each in _shown(results)
        if results.gain is not None or each.policy != CHAMPION
    ]
    return [*dict.fromkeys(failed), *conclusions.of_habits(measured)]


def _by_opponent(results: Findings) -> tuple[list[str], list[list[str]]]:
    columns = _shown(results) + _references()
    rows = []
    for group in GROUPS:
        rows.append([f"all {group}", *(_figure(each.gain[group]) for each in columns)])
        for name in population.frozen()[group]:
            rows.append([f"  {name}", *(_figure(each.by_opponent[name]) for each in columns)])
    return ["opponent", *(each.policy for each in columns)], rows


def summary(results: Findings) -> str:
    lines = [*map(printable, _sentences(results)), ""]
    if shown := _shown(results):
        rows = [
            [each.policy, group, *(f"{value:+.1f}" for value, *_ in each.by_round[group])]
            for each in shown
            for group in GROUPS
        ]
        rounds = [str(number + 1) for number in range(len(rows[0]) - 2)]
        lines += [text_table(*_by_opponent(results), names=1), "The gain by round of the match:"]
        lines.append(text_table(["policy", "habits", *rounds], rows, names=2))
    if lost := _points_lost(results):
        lines.append(printable(_ANALYSIS.format(results.analysis)))
        lines.append(text_table(["policy", "opponent", "costliest kind", "lost"], lost, names=3))
    lines += map(printable, _conclusion(results))
    return "\n".join(lines).rstrip()


def write_page(results: Findings, path: Path) -> None:
    shown = _shown(results)
    heading, rows = _by_opponent(results) if shown else ([], [])
    lines = [(each, _COLOURS[number % len(_COLOURS)], "none") for number, each in enumerate(shown)]
    for reference, dashes in zip(_references(), _REFERENCE_DASHES, strict=True):
        lines.append((reference, _REFERENCE_COLOUR, dashes))
    plotted = np.concatenate([each.by_round[group] for each, *_ in lines for group in GROUPS])
    habits: dict[str, Any] = {
        name: ", and ".join(HABITS[habit] for habit in member) or "has no habit"
        for group in GROUPS
        for name, member in population.frozen()[group].items()
    }
    page = render(
        "habits.html",
        results=results,
        sentences=_sentences(results),
        heading=heading,
        rows=rows,
        habits=habits,
        lines=lines,
        champion=CHAMPION,
        analysis=_ANALYSIS.format(results.analysis),
        points_lost=_points_lost(results),
        conclusion=_conclusion(results),
        groups=GROUPS,
        lowest=math.floor(min(plotted.min(), 0)),
        highest=math.ceil(plotted.max()),
    )
    write_atomically(path, page)
