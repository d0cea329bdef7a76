"""Results as plain text."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from rich.cells import cell_len

from ripple_env import Rules
from ripple_env.core.text import printable

if TYPE_CHECKING:
    from .results import Results

STYLE_HEADINGS = {
    "score": "score",
    "card_points": "card points",
    "bonus": "bonus",
    "pairs": "pairs",
    "block_parties": "Block Parties",
    "ripples": "ripples",
    "went_out": "went out",
    "left_face_down": "left face down",
    "pile_draws": "from a pile",
}
_BRIEF_STYLE = ("card_points", "bonus", "ripples", "went_out", "left_face_down")


def with_interval(value: float | None, interval: Sequence[float] | None, form: str) -> str:
    if value is None or interval is None:
        return "-"
    return f"{value:{form}} [{interval[0]:{form}}, {interval[1]:{form}}]"


def plus_minus(value: float, interval: Sequence[float]) -> str:
    return f"{value:.2f} ±{(interval[1] - interval[0]) / 2:.2f}"


def setting(results: "Results") -> str:
    usual = asdict(Rules())
    parts = [f"suite {results.suite}"] if results.suite else []
    parts.append(f"{results.rules['players']} players" + (" at a mixed table" * results.mixed))
    changed = {name: value for name, value in results.rules.items() if value != usual[name]}
    parts += [f"{name}={value}" for name, value in changed.items() if name != "players"]
    if results.pairings:
        parts.append(f"{results.pairings[0].games:,} games a pairing")
    return ", ".join([*parts, f"seed {results.seed}"])


def _table(rows: Sequence[Sequence[str]], names: int) -> list[str]:
    """Aligned rows. The first `names` columns are set left, and the figures right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        pairs = enumerate(zip(row, gaps, strict=True))
        lines.append(
            "  ".join(cell + gap if at < names else gap + cell for at, (cell, gap) in pairs)
        )
    return [*lines, ""]


def summary(results: "Results") -> str:
    lines = [
        setting(results),
        "Margins are points a round, higher is better; intervals are 95%.",
        "",
    ]
    if results.pairings:
        heading = ["policy", "opponent", "win rate", "margin", "luck-corrected"]
        rows = [
            [
                each.policy,
                each.opponent,
                with_interval(each.win_rate, each.win_rate_ci, ".1%"),
                with_interval(each.margin, each.margin_ci, "+.1f"),
                with_interval(each.margin_corrected, each.margin_corrected_ci, "+.1f"),
            ]
            for each in results.pairings
        ]
        lines += _table([heading, *rows], 2)
    close = [each for each in results.pairings if each.verdict not in ("better", "worse")]
    lines += [printable(f"{each.policy} and {each.opponent} {each.verdict}.") for each in close]
    lines += [""] * bool(close)

    styles = {each["policy"]: each["style"] for each in results.policies if each["style"]}
    rated = {
        each.policy: with_interval(each.rating, each.rating_ci, "+.0f") for each in results.ratings
    }
    if styles:
        heading = ["policy", "Elo", *(STYLE_HEADINGS[name] for name in _BRIEF_STYLE)]
        rows = [
            [label, rated.get(label, "-")]
            + [
                plus_minus(styles[label][name], styles[label][f"{name}_ci"])
                for name in _BRIEF_STYLE
            ]
            for label in {**rated, **styles}
        ]
        lines += ["Ratings, and each policy's mean round:", *_table([heading, *rows], 1)]
    if results.interrupted:
        lines.append("Interrupted: these are the pairings that had finished.")
    return "\n".join(lines).rstrip()
