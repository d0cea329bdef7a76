"""`--suite habits-v0`: what a policy gains over the champion, against opponents with habits."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ripple_env.core.types import Array

from ..policies.habit_player import CHAMPION
from ..policies.population import Member, frozen
from . import statistics, tally
from .entrants import Entrant, identified
from .findings import Gains
from .totals import Totals

GROUPS = ("seen", "unseen")
_WIDEST_GAIN = 2 * (tally.HIGHEST_SCORE - tally.LOWEST_SCORE)


def opponents() -> list[Member]:
    return [Member(each, name=name) for group in GROUPS for name, each in frozen()[group].items()]


def with_champion(policies: Sequence[Entrant]) -> list[Entrant]:
    is_there = any(each.version == CHAMPION for each in policies)
    return [*policies] if is_there else [*policies, identified(CHAMPION)]


def gains(matches: Sequence[Totals], entrants: Sequence[Entrant]) -> list[Gains]:
    """For each policy that has met every opponent, once the champion has too."""
    by_policy: dict[int, list[Totals]] = {}
    for match in matches:
        by_policy.setdefault(match.entrants[0], []).append(match)
    finished = {number: each for number, each in by_policy.items() if len(each) == len(opponents())}
    champions = finished.get([each.version for each in entrants].index(CHAMPION))
    if champions is None:
        return []
    found = []
    for number, ours in finished.items():
        lead_over = {
            entrants[other].label: gains_of("", ours, theirs).gain
            for other, theirs in finished.items()
            if other != number
        }
        found.append(
            replace(gains_of(entrants[number].label, ours, champions), lead_over=lead_over)
        )
    return found


def gains_of(label: str, ours: Sequence[Totals], champions: Sequence[Totals]) -> Gains:
    """From a match against each of the `opponents`. All have the same deals, which are the unit."""
    names, games = [each.name for each in opponents()], ours[0].sums[:, 0, tally.GAMES]
    ahead = dict(zip(names, map(_ahead_by_round, ours, champions), strict=True))
    means = {group: np.mean([ahead[name] for name in frozen()[group]], axis=0) for group in GROUPS}

    def gain(sums: Array) -> list[float]:
        value, ends = statistics.ratio(
            sums.reshape(len(games), -1).mean(axis=1), games, _WIDEST_GAIN
        )
        return [value, *ends]

    return Gains(
        label,
        {group: gain(means[group]) for group in GROUPS},
        {name: gain(ahead[name]) for name in names},
        {group: [gain(each) for each in means[group].T] for group in GROUPS},
    )


def _ahead_by_round(ours: Totals, champions: Totals) -> Array:
    """(groups of deals, rounds): our corrected margin less the champion's, summed over games."""
    ahead = (ours.sums - champions.sums)[..., tally.AFTER_ROUND]
    return np.diff(ahead[:, 1] - ahead[:, 0], axis=1, prepend=0)
