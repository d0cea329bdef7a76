"""The table and the score sheet as plain text."""

from collections.abc import Sequence

from ..core.actions import Phase
from ..core.cards import COLUMNS, NO_CARD, RANK_NAMES
from ..core.rules import Rules
from ..core.types import Array
from ..game.game import RoundResult
from ..game.records import analyse_grid
from ..game.view import View
from ..game.words import seat_names, status_line

_CELL = 6
_FACES = ("Jkr", *RANK_NAMES[1:])


def grid_lines(grid: Array, rules: Rules) -> list[str]:
    """Format a grid as two rows, with each slot's number, and a line that marks the pairs.

    `---` marks a pair, and `===` joins the pairs of a Block Party.
    """
    cells = [
        f"{slot}:{'##' if card == NO_CARD else _FACES[card]}".ljust(_CELL)
        for slot, card in enumerate(grid.flat)
    ]
    analysis = analyse_grid(grid, rules)
    pairs, links = analysis.pairs, analysis.links
    marks = ""
    for column in range(COLUMNS):
        mark = "=" if analysis.is_in_block_party(column) else "-" if pairs[column] else " "
        marks += mark * (_CELL - 1) + ("=" if links[column : column + 1].any() else " ")
    if links.any():
        marks += " Block Party"
    lines = "".join(cells[:COLUMNS]), "".join(cells[COLUMNS:]), marks
    return [f"  {line}".rstrip() for line in lines if line.strip()]


def score_sheet(history: Sequence[RoundResult], totals: Sequence[int], names: Sequence[str]) -> str:
    """Format a table with a column for each player, a row for each round, and the totals."""
    rows: list[Sequence[object]] = [["Round", *names]]
    rows += [[number, *result.scores] for number, result in enumerate(history, 1)]
    rows.append(["Total", *totals])
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(str(cell).rjust(width) for cell, width in zip(row, widths, strict=True))
        for row in rows
    )


def seats_text(view: View, names: Sequence[str]) -> str:
    """Format the status line, the stock, the held card and every seat."""
    lines = [status_line(view, names), f"Stock: {view.stock_size} cards"]
    if view.held is not None:
        lines[-1] += f"    In hand: {RANK_NAMES[view.held]}"
    for seat, pile in enumerate(view.discards):
        mark = ">" if seat == view.current_player and view.phase != Phase.OVER else " "
        top = f"{RANK_NAMES[pile[-1]]} ({len(pile) - 1} beneath)" if pile else "empty"
        out = " (went out)" if seat == view.closer else ""
        lines += ["", f"{mark} {names[seat]}{out}    pile: {top}"]
        lines += grid_lines(view.grids[seat], view.rules)
    return "\n".join(lines)


def table_text(view: View, history: Sequence[RoundResult], names: Sequence[str] = ()) -> str:
    """Format the whole table and its score sheet, for the "ansi" render mode."""
    names = seat_names(view.rules.players, names)
    return f"{seats_text(view, names)}\n\n{score_sheet(history, view.totals, names)}\n"


def round_text(result: RoundResult, rules: Rules, names: Sequence[str]) -> str:
    """Format a finished round's grids and scores."""
    lines = [] if result.closer is not None else ["The turn limit ends the round."]
    for name, grid, score in zip(names, result.grids, result.scores, strict=True):
        lines += [f"{name} scores {score}", *grid_lines(grid, rules)]
    return "\n".join(lines)
