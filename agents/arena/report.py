"""Results as one self-contained HTML page."""

import os
from typing import Any

import numpy as np

from ripple_env.core.files import write_atomically

from ..reports.pages import render
from . import account, tally, terminal, worst
from .findings import sides
from .results import Results

_BIN = 10  # points
_MOST_COLUMNS = 4


def _head_to_head(results: Results) -> dict[tuple[str, str], dict[str, Any]]:
    """The matrix's cells, by (row, column). Each has the margin that its verdict rests on."""
    cells = {}
    for pairing in results.pairings:
        margin, (low, high) = surest = pairing.surest_margin()
        kinds = {
            "luck-corrected": (pairing.margin_corrected, pairing.margin_corrected_ci),
            "plain": (pairing.margin, pairing.margin_ci),
            "analysed": (pairing.margin_analysed, pairing.margin_analysed_ci),
        }
        kind = next(name for name, estimate in kinds.items() if estimate == surest)
        sign = (low > 0) - (high < 0)
        cell = {"margin": margin, "ci": [low, high], "sign": sign, "kind": kind}
        cell["form"] = terminal.margin_form(pairing)
        # One seat against copies is not the reverse of the copies against one seat.
        if results.rules["players"] == 2 or results.mixed:
            reverse = {"margin": -margin, "ci": [-high, -low], "sign": -sign}
            cells[pairing.opponent, pairing.policy] = cell | reverse
        cells[pairing.policy, pairing.opponent] = cell
    return cells


def _score_shares(round_scores: dict[str, int]) -> list[tuple[int, float]]:
    """The lower edge of each bin, and the share of rounds in it."""
    edges = np.arange(tally.LOWEST_SCORE, tally.HIGHEST_SCORE + 1, _BIN)
    scores, rounds = list(map(int, round_scores)), list(round_scores.values())
    counts, _ = np.histogram(scores, edges, weights=rounds)
    return list(zip(edges.tolist(), (counts / counts.sum()).tolist(), strict=False))


def _cause_tables(results: Results) -> list[tuple[list[str], list[str], list[Any]]]:
    """Each table's causes, largest first, its headings and its columns.

    Many columns are split by policy.
    """
    columns = [
        (
            policy,
            opponent,
            {kind: account.Figure(value, ends) for kind, (value, *ends) in lost.items()}
            | {account.UNEXPLAINED: account.unexplained_loss(results, policy, opponent)},
        )
        for policy, opponent, lost in sides(results, "mistakes")
    ]
    tables: dict[str, list[Any]] = {}
    for column in columns:
        tables.setdefault(column[0] if len(columns) > _MOST_COLUMNS else "", []).append(column)

    def largest_first(table: list[Any]) -> list[str]:
        return sorted(table[0][2], key=lambda kind: -max(abs(at[2][kind].value) for at in table))

    return [
        (
            largest_first(table),
            [f"{policy} against {opponent}" for policy, opponent, _ in table],
            [lost for _, _, lost in table],
        )
        for table in tables.values()
    ]


def write_report(results: Results, path: str | os.PathLike[str]) -> None:
    timed = zip(results.policies, results.timings["seconds_per_move"], strict=True)
    policies = [
        {**each, "seconds": seconds, "shares": _score_shares(each["style"]["round_scores"])}
        for each, seconds in timed
        if each["style"] and each["policy"] in terminal.playing(results)
    ]
    cells = _head_to_head(results)
    order = [rating.policy for rating in results.ratings] + [
        policy["policy"] for policy in policies
    ]
    policies.sort(key=lambda each: order.index(each["policy"]))
    ends = [0, *(end for rating in results.ratings for end in rating.rating_ci)]
    page = render(
        "tournament.html",
        results=results,
        setting=terminal.setting(results),
        policies=policies,
        rows=[name for name in dict.fromkeys(order) if any(name == row for row, _ in cells)],
        columns=[name for name in dict.fromkeys(order) if any(name == other for _, other in cells)],
        cells=cells,
        lowest=min(ends),
        span=max(ends) - min(ends) or 1,
        tallest=max((share for policy in policies for _, share in policy["shares"]), default=1),
        bin=_BIN,
        viewer=worst.for_viewer(results),
        how_to_read=terminal.how_to_read(results),
        reply_sentences=terminal.reply_sentences(results),
        win_heading=terminal.win_heading(results),
        kinds=list(dict.fromkeys(cell["kind"] for cell in cells.values())),
        losses=sides(results, "points_lost"),
        causes=_cause_tables(results),
        styles=sides(results, "style"),
        diagnoses=account.diagnoses(results),
        accounts=account.accounts(results),
        account_headings=account.HEADINGS,
        margin_form=terminal.margin_form,
        headings=terminal.STYLE_HEADINGS,
        gains_table=terminal.gains_table(results),
        conclusion=terminal.conclusion(results),
        figures=terminal.Figures(results),
    )
    write_atomically(path, page)
