"""The sentences that end a suite's report. Each gives a paired difference and its verdict."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..analysis.frozen import CHAMPION as POSITIONS_CHAMPION
from ..policies.habit_player import CHAMPION as HABITS_CHAMPION
from ..policies.versions import CHAMPIONS
from .tables import with_interval

if TYPE_CHECKING:
    from ..arena.findings import Gains, PositionScore
    from ..arena.results import Results

_SMALL = 0.05  # points a round: an interval that ends this near to 0 is given with two decimals


def ladder_conclusions(results: Results) -> list[str]:
    """For the suite `v0`, say how each policy compares with the suite's champion."""
    sentences = []
    for pairing in results.pairings:
        if results.suite == "v0" and pairing.opponent.split()[0] in CHAMPIONS:
            margin, interval = pairing.narrowest_margin()
            sentences.append(_compare(pairing.policy, pairing.opponent, [margin, *interval]))
    return sentences


def position_conclusions(scores: Sequence[PositionScore]) -> list[str]:
    """Compare each policy with the next best, and with the baselines that matter to it."""
    sentences = []
    ranked = sorted(scores, key=lambda score: score.loss[0])
    for better, worse in itertools.pairwise(ranked):
        if better.lead_over is not None:
            sentences.append(_compare(better.policy, worse.policy, better.lead_over[worse.policy]))
    for score in ranked:
        leads = dict(score.lead_over_baselines or {})
        if not leads:
            continue
        over_champion = leads.pop(POSITIONS_CHAMPION)
        best_blind = min(leads, key=lambda name: leads[name][0])  # the best that ignores the cards
        if len(ranked) == 1 or leads[best_blind][1] <= 0:
            sentences.append(
                _compare(score.policy, f'the baseline "{best_blind}"', leads[best_blind])
            )
        if len(ranked) == 1:
            sentences.append(_compare(score.policy, POSITIONS_CHAMPION, over_champion))
    return sentences


def gain_conclusions(gains: Sequence[Gains], baseline: str, opening: str) -> list[str]:
    """Compare each policy with the baseline, and with the next best on the last group.

    `opening` starts each sentence, with `{}` for the group's name.
    """
    ranked = sorted(gains, key=lambda policy: -list(policy.gain.values())[-1][0])
    comparisons = [(policy.policy, baseline, policy.gain) for policy in ranked]
    for better, worse in itertools.pairwise(ranked):
        if better.lead_over is not None:
            comparisons.append((better.policy, worse.policy, better.lead_over[worse.policy]))
    return [
        f"{opening.format(group)}, {_compare(policy, other, lead)}"
        for policy, other, by_group in comparisons
        for group, lead in by_group.items()
    ]


def cost_of_adapting(gains: Sequence[Gains], name: str) -> list[str]:
    """Say how each policy compares with the champion against `name`, which has no habit."""
    return [
        f"Against {name}, {_compare(policy.policy, HABITS_CHAMPION, policy.by_opponent[name])}"
        for policy in gains
        if name in policy.by_opponent
    ]


def _compare(policy: str, other: str, lead: Sequence[float]) -> str:
    """Return a verdict on `lead`, which is how far `policy` is ahead, as `[mean, low, high]`."""
    mean, low, high = lead
    if low > 0:
        verdict = "is better than"
    elif high < 0:
        verdict = "is worse than"
    else:
        verdict = "cannot be told apart from"
    spec = "+.2f" if 0 < min(abs(low), abs(high)) < _SMALL else "+.1f"
    figure = with_interval(mean, [low, high], spec)
    return f"{policy} {verdict} {other}: the paired difference is {figure} points a round."
