"""The figures and sentences that several reports of `Results` share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from ripple_env import Rules

from ..storage import migrations
from .tables import plus_minus, with_interval

if TYPE_CHECKING:
    from ..arena.findings import Gains
    from ..arena.results import Results

ALL_OPPONENTS = "all"  # the one group of opponents, in the gains of a tournament that is no suite


class FigureFormatter:
    """Formats a tournament's figures. One deal has no spread, so its figures get no interval."""

    def __init__(self, results: Results) -> None:
        self.has_intervals = all(
            pairing.games > results.rules["players"] for pairing in results.pairings
        )

    def with_interval(
        self, value: float | None, interval: Sequence[float] | None, spec: str
    ) -> str:
        return with_interval(value, interval if self.has_intervals else None, spec)

    def plus_minus(
        self, value: float | None, interval: Sequence[float] | None, spec: str = ".2f"
    ) -> str:
        return plus_minus(value, interval if self.has_intervals else None, spec)

    def gain(self, estimate: Sequence[float] | None) -> str:
        """Format a `[mean, low, high]`, or return a dash for one that is missing."""
        return "-" if estimate is None else self.plus_minus(estimate[0], estimate[1:], "+.1f")


def values_by_side(results: Results, field: str) -> list[tuple[str, str, Any]]:
    """Return (policy, opponent, value) for both sides of each match, for a field of `Pairing`.

    A mixed table is one match, however many pairs it compares. A value of None is left out.
    """
    is_one_table = results.mixed and len(results.pairings) > 1
    values = {}
    for pairing in results.pairings:
        for policy, opponent, name in (
            (pairing.policy, pairing.opponent, field),
            (pairing.opponent, pairing.policy, f"opponent_{field}"),
        ):
            values[policy, "the others" if is_one_table else opponent] = getattr(pairing, name)
    return [(*names, value) for names, value in values.items() if value is not None]


def describe_setting(results: Results) -> str:
    """Return a line with the suite, the table, any unusual rules, the games and the seed."""
    defaults = asdict(Rules())
    parts = [f"suite {results.suite}"] if results.suite else []
    table = " at a mixed table" if results.mixed else ""
    parts.append(f"{results.rules['players']} players{table}")
    for name, value in results.rules.items():
        if name != "players" and value != defaults.get(name):
            parts.append(f"{name}={value}")
    if results.pairings:
        parts.append(f"{results.pairings[0].games:,} games per pairing")
    return ", ".join([*parts, f"seed {results.seed}"])


def describe_replies(results: Results, policy: str, calls: int, share: float | None) -> str:
    """Say how many calls a text policy took, and what share of its moves were not its own."""
    return (
        f"{policy} took {calls:,} calls with prompt {results.versions['prompt']}, "
        f"and the random fallback made {share:.1%} of its moves."
    )


def describe_all_replies(results: Results) -> list[str]:
    """Return a sentence on the calls of each text policy in each of its matches."""
    calls, shares = values_by_side(results, "calls"), values_by_side(results, "invalid_replies")
    return [
        f"Against {opponent}, {describe_replies(results, policy, count, share)}"
        for (policy, opponent, count), (_, _, share) in zip(calls, shares, strict=True)
    ]


def gains_to_show(results: Results) -> list[Gains]:
    """Return the policies' gains. The baseline's are 0, so are shown only if it is the only one."""
    if not results.gains:
        return []
    baseline = migrations.baseline_label(results.baseline, results.policies)
    others = [gains for gains in results.gains if gains.policy != baseline]
    return others if others or results.policies[0]["policy"] != baseline else results.gains


def complete_gains(results: Results) -> list[Gains]:
    """Return the gains that can support a verdict: they cover every opponent, with intervals."""
    if not FigureFormatter(results).has_intervals:
        return []
    return [gains for gains in gains_to_show(results) if not gains.partial]
