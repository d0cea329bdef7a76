"""Results as one self-contained HTML page."""

import os
from typing import Any

import numpy as np

from ripple_env.core.files import write_atomically

from ..pages import render
from ..tables import plus_minus, with_interval
from . import tally, terminal, worst
from .results import Results

_BIN = 10  # points


def _head_to_head(results: Results) -> dict[tuple[str, str], dict[str, Any]]:
    """The matrix's cells, by (row, column)."""
    cells = {}
    for each in results.pairings:
        margin, (low, high) = each.surest_margin()
        sign = {"better": 1, "worse": -1}.get(each.verdict, 0)
        # One seat against copies is not the reverse of the copies against one seat.
        if results.rules["players"] == 2 or results.mixed:
            cells[each.opponent, each.policy] = {
                "margin": -margin,
                "ci": [-high, -low],
                "sign": -sign,
            }
        cells[each.policy, each.opponent] = {"margin": margin, "ci": [low, high], "sign": sign}
    return cells


def _score_shares(round_scores: dict[str, int]) -> list[tuple[int, float]]:
    """The lower edge of each bin, and the share of rounds in it."""
    edges = np.arange(tally.LOWEST_SCORE, tally.HIGHEST_SCORE + 1, _BIN)
    scores, rounds = list(map(int, round_scores)), list(round_scores.values())
    counts, _ = np.histogram(scores, edges, weights=rounds)
    return list(zip(edges.tolist(), (counts / counts.sum()).tolist(), strict=False))


def write_report(results: Results, path: str | os.PathLike[str]) -> None:
    timed = zip(results.policies, results.timings["seconds_per_move"], strict=True)
    policies = [
        {**each, "seconds": seconds, "shares": _score_shares(each["style"]["round_scores"])}
        for each, seconds in timed
        if each["style"]
    ]
    cells = _head_to_head(results)
    order = [each.policy for each in results.ratings] + [each["policy"] for each in policies]
    policies.sort(key=lambda each: order.index(each["policy"]))
    ends = [0, *(end for each in results.ratings for end in each.rating_ci)]
    page = render(
        "tournament.html",
        results=results,
        setting=terminal.setting(results),
        policies=policies,
        names=[name for name in dict.fromkeys(order) if any(name in pair for pair in cells)],
        cells=cells,
        lowest=min(ends),
        span=max(ends) - min(ends) or 1,
        tallest=max((share for each in policies for _, share in each["shares"]), default=1),
        bin=_BIN,
        viewer=worst.for_viewer(results),
        losses=terminal.losses(results),
        diagnoses=terminal.diagnoses(results),
        headings=terminal.STYLE_HEADINGS,
        with_interval=with_interval,
        plus_minus=plus_minus,
    )
    write_atomically(path, page)
