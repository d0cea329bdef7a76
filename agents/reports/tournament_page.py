"""A tournament's results as one self-contained HTML page."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ripple_env import Rules
from ripple_env.core.text import escape_unprintable
from ripple_env.engine.scoring import HIGHEST_SCORE, LOWEST_SCORE
from ripple_env.game.words import seat_names

from ..analysis.analyst import Analyst, get_analyst
from ..analysis.precision import RolloutLoss
from ..analysis.review import moves_of_round
from . import account, tournament, viewer
from .common import FigureFormatter, describe_all_replies, describe_setting, values_by_side
from .pages import render

if TYPE_CHECKING:
    from ..arena.findings import WorstMove
    from ..arena.results import Results

_BIN_POINTS = 10  # points
_MAX_COLUMNS = 4
_MOVES_SHOWN = 300  # at most, on each side of a worst move


def _head_to_head(results: Results) -> dict[tuple[str, str], dict[str, Any]]:
    """Return the matrix's cells by (row, column), each with the margin behind its verdict."""
    cells = {}
    for pairing in results.pairings:
        margin, (low, high) = narrowest = pairing.narrowest_margin()
        kinds = {
            "luck-corrected": (pairing.margin_corrected, pairing.margin_corrected_ci),
            "plain": (pairing.margin, pairing.margin_ci),
            "analysed": (pairing.margin_analysed, pairing.margin_analysed_ci),
        }
        kind = next(name for name, estimate in kinds.items() if estimate == narrowest)
        sign = 1 if low > 0 else -1 if high < 0 else 0
        cell = {"margin": margin, "ci": [low, high], "sign": sign, "kind": kind}
        cell["form"] = tournament.margin_format(pairing)
        # One seat against copies is not the reverse of the copies against one seat.
        if results.rules["players"] == 2 or results.mixed:
            reverse = {"margin": -margin, "ci": [-high, -low], "sign": -sign}
            cells[pairing.opponent, pairing.policy] = cell | reverse
        cells[pairing.policy, pairing.opponent] = cell
    return cells


def _score_shares(round_scores: dict[str, int]) -> list[tuple[int, float]]:
    """Return the lower edge of each bin of a histogram, and the share of rounds in it."""
    edges = np.arange(LOWEST_SCORE, HIGHEST_SCORE + 1, _BIN_POINTS)
    scores, rounds = list(map(int, round_scores)), list(round_scores.values())
    counts, _ = np.histogram(scores, edges, weights=rounds)
    return list(zip(edges.tolist(), (counts / counts.sum()).tolist(), strict=False))


def _cause_tables(results: Results) -> list[tuple[list[str], list[str], list[Any]]]:
    """Return the tables of points lost by cause, each as (causes, headings, columns).

    There is a column for each side of each match. If those are many, each policy gets a table.
    """
    sides = values_by_side(results, "mistakes")
    columns_by_table: dict[str, dict[str, dict[str, account.Figure]]] = {}
    for policy, opponent, mistakes in sides:
        column = {
            kind: account.Figure(lost, interval) for kind, (lost, *interval) in mistakes.items()
        }
        column[account.UNEXPLAINED] = account.unexplained_loss(results, policy, opponent)
        table = policy if len(sides) > _MAX_COLUMNS else ""
        columns_by_table.setdefault(table, {})[f"{policy} against {opponent}"] = column

    tables = []
    for by_heading in columns_by_table.values():
        columns = list(by_heading.values())
        largest = {kind: max(abs(column[kind].value) for column in columns) for kind in columns[0]}
        causes = sorted(largest, key=largest.__getitem__, reverse=True)
        tables.append((causes, list(by_heading), columns))
    return tables


def _worst_moves_viewer(results: Results) -> dict[str, Any] | None:
    """Return the viewer's data for the worst moves, by policy, or None if there are none."""
    order = [policy["policy"] for policy in results.policies]
    moves = sorted(results.worst_moves or (), key=lambda move: order.index(move.policy))
    if not moves:
        return None
    analyst, rules = get_analyst(results.analysis), Rules(**results.rules)
    return viewer.viewer_data(analyst, [_annotate_round(analyst, move, rules) for move in moves])


def _annotate_round(analyst: Analyst, move: WorstMove, rules: Rules) -> dict[str, Any]:
    """Return the viewer's frames for the round of a worst move, set to open at that move."""
    replay, index = move.replay(rules), move.move - 1
    moves = moves_of_round(replay, index)
    start, stop = max(moves.start, index - _MOVES_SHOWN), min(moves.stop, index + _MOVES_SHOWN)
    names = seat_names(rules.players, move.players)
    kind = move.mistake or move.kind
    title = f"{move.policy} loses {move.loss:.1f} points: {kind}, move {move.move}"
    confirmed = None
    if move.loss_in_rollouts:
        mean, low, high = move.loss_in_rollouts
        rollouts = RolloutLoss((mean, low, high), wins_more=False)
        confirmed = viewer.ConfirmedMove(move.move, move.loss, rollouts)
    game = viewer.annotate_game(analyst, replay, names, range(start, stop), confirmed)
    return game | {"title": escape_unprintable(title), "start": index - start}


def render_page(results: Results) -> str:
    """Return the HTML of a tournament's report."""
    policies = []
    for policy, seconds in zip(results.policies, results.timings["seconds_per_move"], strict=True):
        if policy["style"] and policy["policy"] in tournament.paired_policies(results):
            shares = _score_shares(policy["style"]["round_scores"])
            policies.append({**policy, "seconds": seconds, "shares": shares})
    # The rated policies come first, from the best down.
    rated = [rating.policy for rating in results.ratings]
    order = list(dict.fromkeys([*rated, *(policy["policy"] for policy in policies)]))
    policies.sort(key=lambda policy: order.index(policy["policy"]))
    cells = _head_to_head(results)
    rating_ends = [0, *(end for rating in results.ratings for end in rating.rating_ci)]
    return render(
        "tournament.html",
        results=results,
        setting=describe_setting(results),
        policies=policies,
        rows=[name for name in order if any(name == row for row, _ in cells)],
        columns=[name for name in order if any(name == column for _, column in cells)],
        cells=cells,
        lowest=min(rating_ends),
        span=max(rating_ends) - min(rating_ends) or 1,
        tallest=max((share for policy in policies for _, share in policy["shares"]), default=1),
        bin=_BIN_POINTS,
        viewer=_worst_moves_viewer(results),
        how_to_read=tournament.how_to_read(results),
        reply_sentences=describe_all_replies(results),
        win_heading=tournament.win_heading(results),
        kinds=list(dict.fromkeys(cell["kind"] for cell in cells.values())),
        losses=values_by_side(results, "points_lost"),
        causes=_cause_tables(results),
        styles=values_by_side(results, "style"),
        diagnoses=account.diagnoses(results),
        accounts=account.accounts(results),
        account_headings=account.HEADINGS,
        margin_form=tournament.margin_format,
        headings=tournament.STYLE_HEADINGS,
        gains_table=tournament.gains_table(results),
        conclusion=tournament.conclusion_sentences(results),
        figures=FigureFormatter(results),
    )
