"""Paired gains: a policy's margin less a baseline's, against the same opponents and deals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ripple_env.core.types import Array

from . import statistics, tally
from .findings import Gains
from .totals import Totals

ALL = "all"  # the one group of a tournament that is no suite
_WIDEST_GAIN = 2 * (tally.HIGHEST_SCORE - tally.LOWEST_SCORE)


@dataclass(frozen=True)
class Panel:
    """The opponents against which gains are measured.

    Attributes:
        names: In the order in which they are played.
        groups: The names in each group that gets a headline figure.
        families: The names in each smaller group that gets a figure too. The members of a family
            stand for others like them, so with families, the interval of a mean allows for the
            choice of opponents as well as for the deals.
    """

    names: Sequence[str]
    groups: Mapping[str, Sequence[str]]
    families: Mapping[str, Sequence[str]] = field(default_factory=dict)


def gains_of_policies(
    matches: Mapping[str, Mapping[str, Totals]], baseline: str, panel: Panel, rounds: int | None
) -> list[Gains]:
    """Return the gains of each policy that shares a finished opponent with the baseline.

    Args:
        matches: The finished matches, by policy and then by opponent.
        baseline: The policy that the others are compared with.
        panel: The opponents.
        rounds: The length of a game, if that is fixed.
    """
    found = []
    for policy, ours in matches.items():
        gains = paired_gains(policy, ours, matches.get(baseline, {}), panel, rounds)
        lead_over = {
            other: paired_gains(policy, ours, theirs, panel).gain
            for other, theirs in matches.items()
            if other != policy
        }
        if gains.by_opponent:
            found.append(replace(gains, lead_over=lead_over))
    return found


def paired_gains(
    policy: str,
    ours: Mapping[str, Totals],
    baselines: Mapping[str, Totals],
    panel: Panel,
    rounds: int | None = None,
) -> Gains:
    """Compare two policies' matches, which are given by opponent.

    A group or a family gets a figure only if both policies have finished all of its opponents.
    """
    finished = [name for name in panel.names if name in ours and name in baselines]
    by_deal = {name: _margins(ours[name]) - _margins(baselines[name]) for name in finished}

    def complete(groups: Mapping[str, Sequence[str]]) -> dict[str, Sequence[str]]:
        return {group: names for group, names in groups.items() if set(names) <= set(finished)}

    def mean(gains: Sequence[Array]) -> list[float]:
        if panel.families and len(gains) > 1:
            value, interval = statistics.crossed_mean(np.array(gains), _WIDEST_GAIN)
        else:
            means = np.mean(gains, axis=0)
            value, interval = statistics.ratio(means, np.ones(len(means)), _WIDEST_GAIN)
        return [value, *interval]

    def means_of(groups: Mapping[str, Sequence[str]]) -> dict[str, list[float]]:
        return {
            group: mean([by_deal[name] for name in names])
            for group, names in complete(groups).items()
        }

    def in_round(number: int, name: str) -> Array:
        return _round_margins(ours[name], number) - _round_margins(baselines[name], number)

    by_round = {}
    if rounds is not None and rounds <= len(tally.AFTER_ROUND):
        for group, names in complete(panel.groups).items():
            by_round[group] = [
                mean([in_round(number, name) for name in names]) for number in range(rounds)
            ]
    return Gains(
        policy,
        gain=means_of(panel.groups),
        by_opponent={name: mean([by_deal[name]]) for name in finished},
        by_round=by_round,
        by_family=means_of(panel.families) if panel.families else None,
        partial=len(finished) < len(panel.names),
    )


def _margins(match: Totals) -> Array:
    """Return the luck-corrected margin of each group of deals, in points a round."""
    scores = match.sums[..., tally.CORRECTED_SCORE]
    return statistics.pseudovalues(scores[:, 1] - scores[:, 0], match.sums[:, 0, tally.ROUNDS])


def _round_margins(match: Totals, number: int) -> Array:
    """Return the same for one round of the game, counted from 0."""
    scores = np.diff(match.sums[..., tally.AFTER_ROUND], prepend=0)[..., number]
    return statistics.pseudovalues(scores[:, 1] - scores[:, 0], match.sums[:, 0, tally.GAMES])
