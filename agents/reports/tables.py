"""Tables for the terminal and for spreadsheets, in which users' names stay text."""

import io
from collections.abc import Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from ripple_env.core.text import escape_unprintable

CSV_MARK = "\ufeff"  # tells Excel that a file is UTF-8
_UNLIMITED_WIDTH = 100_000


def text_table(heading: Sequence[str], rows: Sequence[Sequence[str]], names: int) -> str:
    """Aligned rows. The first `names` columns are set left, and the figures right."""
    columns = [
        Column(Text(escape_unprintable(title)), justify="left" if index < names else "right")
        for index, title in enumerate(heading)
    ]
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(escape_unprintable(cell)) for cell in row))
    text = io.StringIO()
    Console(file=text, width=_UNLIMITED_WIDTH, color_system=None, force_jupyter=False).print(table)
    return text.getvalue()


def number(value: float, form: str) -> str:
    """A figure that rounds to 0 has no sign."""
    text = format(value, form)
    return text if text.strip("+-0.%") else text.lstrip("+-")


def with_interval(value: float | None, interval: Sequence[float] | None, form: str) -> str:
    if value is None:
        return "-"
    ends = [number(end, form) for end in interval or ()]
    is_fixed = not ends or ends[0] == ends[1] == number(0, form)
    return number(value, form) + ("" if is_fixed else f" [{ends[0]}, {ends[1]}]")


def plus_minus(value: float | None, interval: Sequence[float] | None, form: str = ".2f") -> str:
    if value is None:
        return "-"
    spread = "" if interval is None else f" ±{(interval[1] - interval[0]) / 2:{form.lstrip('+')}}"
    return number(value, form) + spread


def csv_text(name: str) -> str:
    """A cell that no spreadsheet takes for a formula."""
    name = escape_unprintable(name)
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
