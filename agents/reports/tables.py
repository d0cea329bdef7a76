"""Format figures and tables for terminals and spreadsheets, so that users' names stay text."""

import io
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import rich.table
from rich.console import Console
from rich.text import Text

from ripple_env.core.text import escape_unprintable

CSV_BOM = "\ufeff"  # tells Excel that a file is UTF-8
_UNLIMITED_WIDTH = 100_000


def text_table(heading: Sequence[str], rows: Sequence[Sequence[str]], names: int) -> str:
    """Format aligned rows. The first `names` columns are aligned left, and the others right."""
    columns = [
        rich.table.Column(
            Text(escape_unprintable(title)), justify="left" if index < names else "right"
        )
        for index, title in enumerate(heading)
    ]
    table = rich.table.Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(escape_unprintable(cell)) for cell in row))
    text = io.StringIO()
    Console(file=text, width=_UNLIMITED_WIDTH, color_system=None, force_jupyter=False).print(table)
    return text.getvalue()


class Table(NamedTuple):
    """A table in a summary. Its first `names` columns hold names, and the others figures."""

    heading: Sequence[str]
    rows: Sequence[Sequence[str]]
    names: int


Block: TypeAlias = str | Table  # a summary is a list of these: lines of text, and tables


def summary_text(blocks: Sequence[Block]) -> str:
    """Format a summary for a terminal."""
    lines = [
        text_table(*block) if isinstance(block, Table) else escape_unprintable(block)
        for block in blocks
    ]
    return "\n".join(lines).rstrip()


def summary_html(blocks: Sequence[Block]) -> str:
    """Format a summary for a notebook."""
    from .pages import render  # a terminal's tables need no templates

    return render("notebook.html", blocks=blocks)


def format_number(value: float, spec: str) -> str:
    """Format a number with a format spec. One that rounds to 0 gets no sign."""
    text = format(value, spec)
    return text if text.strip("+-0.%") else text.lstrip("+-")


def with_interval(value: float | None, interval: Sequence[float] | None, spec: str) -> str:
    """Format an estimate as in "+1.2 [+0.4, +2.0]", or as a dash if it is missing."""
    if value is None:
        return "-"
    ends = [format_number(end, spec) for end in interval or ()]
    is_fixed = not ends or ends[0] == ends[1] == format_number(0, spec)
    return format_number(value, spec) + ("" if is_fixed else f" [{ends[0]}, {ends[1]}]")


def plus_minus(value: float | None, interval: Sequence[float] | None, spec: str = ".2f") -> str:
    """Format an estimate as in "1.20 ±0.80", or as a dash if it is missing."""
    if value is None:
        return "-"
    spread = "" if interval is None else f" ±{(interval[1] - interval[0]) / 2:{spec.lstrip('+')}}"
    return format_number(value, spec) + spread


def escape_for_csv(name: str) -> str:
    """Escape text so that no spreadsheet takes the cell for a formula."""
    name = escape_unprintable(name)
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
