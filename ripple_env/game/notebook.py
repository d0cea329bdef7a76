"""Draw a view of the table as HTML, for notebooks. Styles are inline, so none can leak out."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..core import colours
from ..core.cards import NO_CARD, POINTS, RANK_NAMES
from .records import analyse_grid
from .words import seat_names, status_line

if TYPE_CHECKING:
    from .view import View

_TABLE_STYLE = (
    f"display: inline-block; padding: 8px; border-radius: 8px; background: {colours.FELT}; "
    f"color: {colours.CHALK}; font: 13px/1.5 sans-serif"
)
_SEAT_STYLE = (
    "display: inline-block; margin: 6px 6px 0 0; padding: 4px 8px; border-radius: 6px; "
    f"background: {colours.PANEL}"
)
_CARD_STYLE = (
    "display: block; width: 36px; margin: 3px; border-radius: 4px; line-height: 46px; "
    "text-align: center"
)


def table_html(view: View) -> str:
    """Return the status line, the stock, the held card and every seat."""
    names = seat_names(view.rules.players)
    held = "" if view.held is None else f" In hand: <b>{RANK_NAMES[view.held]}</b>."
    seats = "".join(_seat_html(view, seat, name) for seat, name in enumerate(names))
    return (
        f'<div style="{_TABLE_STYLE}"><b>{status_line(view, names)}</b><br>'
        f"The lowest total wins. Stock: {view.stock_size} cards.{held}<br>{seats}</div>"
    )


def _seat_html(view: View, seat: int, name: str) -> str:
    """Return a seat's scores, its grid with any pairs marked, and the top of its pile."""
    grid, pile = view.grids[seat], view.discards[seat]
    analysis = analyse_grid(grid, view.rules)
    columns = []
    for column, cards in enumerate(grid.T.tolist()):
        background = colours.PAIR if analysis.pairs[column] else "none"
        if analysis.is_in_block_party(column):
            background = colours.PARTY
        style = f"display: inline-block; border-radius: 6px; background: {background}"
        columns.append(f'<span style="{style}">{"".join(map(_card_html, cards))}</span>')
    went_out = " (went out)" if seat == view.closer else ""
    return (
        f'<div style="{_SEAT_STYLE}"><b>{name}</b>{went_out}<br>{"".join(columns)}<br>'
        f"Face-up score: {analysis.score}. Total: {view.totals[seat]}.<br>"
        f"Top of the pile: {RANK_NAMES[pile[-1]] if pile else 'none'}.</div>"
    )


def _card_html(rank: int) -> str:
    if rank == NO_CARD:
        return f'<span style="{_CARD_STYLE}; background: {colours.BACK}">?</span>'
    ink = colours.INK if POINTS[rank] else colours.FREE
    style = f"{_CARD_STYLE}; background: {colours.PAPER}; color: {ink}; font-weight: bold"
    return f'<span style="{style}">{RANK_NAMES[rank]}</span>'
