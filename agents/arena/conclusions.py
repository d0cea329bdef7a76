"""The sentences that end a suite's report. Each gives a paired difference and its verdict."""

import itertools
from collections.abc import Sequence

from ..analysis.frozen import CHAMPION as POSITIONS_CHAMPION
from ..policies.habit_player import CHAMPION as HABITS_CHAMPION
from ..policies.versions import CHAMPIONS
from ..reports.tables import with_interval
from .findings import Findings, Gains, PositionScore

_SMALL = 0.05  # points a round: an interval that ends this near to 0 is given with two decimals


def of_ladder(results: Findings) -> list[str]:
    """For the suite `v0`: how each policy stands against the suite's champion."""
    sentences = []
    for pairing in results.pairings:
        if results.suite == "v0" and pairing.opponent.split()[0] in CHAMPIONS:
            margin, ends = pairing.surest_margin()
            sentences.append(_sentence(pairing.policy, pairing.opponent, [margin, *ends]))
    return sentences


def of_positions(scores: Sequence[PositionScore]) -> list[str]:
    """Compare each policy with the next best, and with the baselines that matter to it."""
    sentences = []
    ranked = sorted(scores, key=lambda score: score.loss[0])
    for better, worse in itertools.pairwise(ranked):
        if better.lead_over is not None:  # Ripple 0.4 stored no differences
            sentences.append(_sentence(better.policy, worse.policy, better.lead_over[worse.policy]))
    for score in ranked:
        leads = dict(score.lead_over_baselines or {})
        if not leads:
            continue
        over_champion = leads.pop(POSITIONS_CHAMPION)
        blind = min(leads, key=lambda name: leads[name][0])  # the best that ignores the cards
        if len(ranked) == 1 or leads[blind][1] <= 0:
            sentences.append(_sentence(score.policy, f'the baseline "{blind}"', leads[blind]))
        if len(ranked) == 1:
            sentences.append(_sentence(score.policy, POSITIONS_CHAMPION, over_champion))
    return sentences


def measured_gains(results: Findings) -> list[Gains]:
    """The baseline's gains are 0, so they count only if it is the one policy that was asked for."""
    if not results.gains:
        return []
    baseline = results.baseline or next(  # Ripple 0.4 had only this one, and did not name it
        policy["policy"] for policy in results.policies if policy["version"] == HABITS_CHAMPION
    )
    others = [gains for gains in results.gains if gains.policy != baseline]
    return others if others or results.policies[0]["policy"] != baseline else results.gains


def of_groups(gains: Sequence[Gains], baseline: str, opening: str) -> list[str]:
    """Compare each policy with the baseline, and with the next best on the last group.

    `opening` starts each sentence, with `{}` for the group's name.
    """
    ranked = sorted(gains, key=lambda policy: -list(policy.gain.values())[-1][0])
    comparisons = [(policy.policy, baseline, policy.gain) for policy in ranked]
    for better, worse in itertools.pairwise(ranked):
        if better.lead_over is not None:
            comparisons.append((better.policy, worse.policy, better.lead_over[worse.policy]))
    return [
        f"{opening.format(group)}, {_sentence(policy, other, lead)}"
        for policy, other, by_group in comparisons
        for group, lead in by_group.items()
    ]


def against_the_champion(gains: Sequence[Gains], name: str) -> list[str]:
    """What adapting costs each policy when its opponent, which has this name, has no habit."""
    return [
        f"Against {name}, {_sentence(policy.policy, HABITS_CHAMPION, policy.by_opponent[name])}"
        for policy in gains
        if name in policy.by_opponent
    ]


def _sentence(policy: str, other: str, lead: Sequence[float]) -> str:
    """`lead` is how far `policy` is ahead of `other`, as `[mean, low, high]`."""
    mean, low, high = lead
    if low > 0:
        verdict = "is better than"
    elif high < 0:
        verdict = "is worse than"
    else:
        verdict = "cannot be told apart from"
    form = "+.2f" if 0 < min(abs(low), abs(high)) < _SMALL else "+.1f"
    figure = with_interval(mean, [low, high], form)
    return f"{policy} {verdict} {other}: the paired difference is {figure} points a round."
