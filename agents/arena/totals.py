"""A match's running sums, and the figures that come from them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from ripple_env.core.types import Array

from ..analysis.mistakes import DECISIONS, MISTAKE_KINDS
from . import statistics, tally
from .audit import costliest
from .chunk import Chunk, Played
from .entrants import Entrant
from .findings import Pairing, Rating, WorstMove

# Deals are summed into at most this many groups, so memory does not grow with the games. Groups
# are as independent as the deals are, and this many estimate a variance to a few per cent.
GROUPS = 1000
_WIDEST_MARGIN = tally.HIGHEST_SCORE - tally.LOWEST_SCORE
_TOO_CLOSE = "cannot be told apart"
_MOST_LOST = 10**6  # it only keeps the interval of a single deal finite


class Totals:
    """`played` of a match's `games` have been added so far."""

    ARRAYS = ("sums", "beats", "histograms", "seconds", "moves")

    def __init__(self, entrants: tuple[int, ...], games: int, players: int) -> None:
        self.entrants = entrants  # the tournament's number for each side
        self.games, self.deals, self.played = games, -(-games // players), 0
        groups, sides = min(self.deals, GROUPS), len(entrants)
        self.sums = np.zeros((groups, sides, tally.COUNTERS))
        self.beats = np.zeros((groups, sides, sides))  # games with the lower total; a tie is half
        self.histograms = np.zeros((sides, tally.SCORES), np.int64)
        self.seconds, self.moves = np.zeros((2, sides))
        self.worst: list[WorstMove] = []

    def add(self, chunk: Chunk, played: Played) -> None:
        groups = np.array(chunk.games) // chunk.rules.players % GROUPS
        np.add.at(self.sums, groups, played.by_side())
        np.add.at(self.beats, groups, played.beats())
        seated = played.sides[..., None] == np.arange(len(self.entrants))
        self.moves += np.einsum("gs,gsa->a", played.counts[..., tally.MOVES], seated)
        self.histograms += played.histograms
        self.seconds += played.seconds
        self.worst = costliest([*self.worst, *played.worst])
        self.played = chunk.games.stop

    def margin(self, side: int, other: int, score: int) -> statistics.Estimate:
        ahead = self.sums[:, other, score] - self.sums[:, side, score]
        return statistics.ratio(ahead, self.sums[:, side, tally.ROUNDS], _WIDEST_MARGIN)

    def pairing(
        self, side: int, other: int, entrants: Sequence[Entrant], template: Chunk
    ) -> Pairing:
        ours = self.sums[:, side]
        plain = self.margin(side, other, tally.SCORE)
        corrected = self.margin(side, other, tally.CORRECTED_SCORE) if template.luck else None
        # At a table of three sides or more, who won says little about any one pair.
        wins = self.beats[:, side, other] if len(self.entrants) > 2 else ours[:, tally.WINS]
        won = statistics.share(wins, ours[:, tally.GAMES], self.deals)
        pairing = Pairing(
            entrants[self.entrants[side]].label,
            entrants[self.entrants[other]].label,
            self.games,
            round(ours[:, tally.ROUNDS].sum()),
            win_rate=won.value,
            win_rate_ci=won.interval,
            margin=plain.value,
            margin_ci=plain.interval,
            margin_corrected=corrected.value if corrected else None,
            margin_corrected_ci=corrected.interval if corrected else None,
            verdict="",
            style=_style_figures(ours),
            opponent_style=_style_figures(self.sums[:, other]),
        )
        if template.analyst:
            analysed = self.margin(side, other, tally.ANALYSED_SCORE)
            pairing = replace(
                pairing,
                margin_analysed=analysed.value,
                margin_analysed_ci=analysed.interval,
                points_lost=_points_lost(ours),
                opponent_points_lost=_points_lost(self.sums[:, other]),
                mistakes=_mistakes(ours),
                opponent_mistakes=_mistakes(self.sums[:, other]),
                unexplained=_unexplained(ours, self.sums[:, other]),
            )
        for prefix, each in (("", side), ("opponent_", other)):
            if entrants[self.entrants[each]].is_text:
                calls, fallbacks = self.sums[:, each, [tally.CALLS, tally.FALLBACKS]].sum(axis=0)
                figures: dict[str, Any] = {
                    f"{prefix}calls": round(calls),
                    f"{prefix}invalid_replies": float(round(fallbacks) / self.moves[each]),
                }
                pairing = replace(pairing, **figures)
        even = 1 / 2 if len(self.entrants) > 2 else 1 / template.rules.players
        verdict, by_wins = _verdict(pairing.surest_margin()[1], 0), _verdict(won.interval, even)
        if by_wins not in (verdict, _TOO_CLOSE):
            verdict = f"{verdict} by margin, {by_wins} by wins"
        return replace(pairing, verdict=verdict)


def _verdict(interval: Sequence[float], even: float) -> str:
    return "better" if interval[0] > even else "worse" if interval[1] < even else _TOO_CLOSE


def _unexplained(ours: Array, theirs: Array) -> list[float]:
    ahead = theirs - ours
    left = ahead[:, tally.ANALYSED_SCORE] - ahead[:, tally.LOST].sum(axis=1)
    return _per_round(ours, {"left": left})["left"]


def _points_lost(sums: Array) -> dict[str, list[float]]:
    by_kind = dict(zip(DECISIONS, sums[:, tally.LOST].T, strict=True))
    return _per_round(sums, by_kind | {"total": sums[:, tally.LOST].sum(axis=1)})


def _mistakes(sums: Array) -> dict[str, list[float]] | None:
    """Costliest first. None if some kept games are older than these counters."""
    if np.isnan(lost := sums[:, tally.LOST_BY_MISTAKE]).any():
        return None
    figures = _per_round(sums, dict(zip(MISTAKE_KINDS, lost.T, strict=True)))
    return dict(sorted(figures.items(), key=lambda each: -each[1][0]))


def _per_round(sums: Array, by_kind: dict[str, Array]) -> dict[str, list[float]]:
    figures, rounds = {}, sums[:, tally.ROUNDS]
    for kind, lost in by_kind.items():
        # A policy that stalls loses the same points on every turn, and so far more than any margin.
        stalls = (abs(lost) > _WIDEST_MARGIN * rounds).any()
        value, interval = statistics.ratio(lost, rounds, _MOST_LOST if stalls else _WIDEST_MARGIN)
        figures[kind] = [value, *interval]
    return figures


def _style_figures(sums: Array) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    for name, (count, per) in tally.STYLE.items():
        estimate = statistics.ratio(sums[:, count], sums[:, per], _WIDEST_MARGIN)
        counted = not np.isnan(estimate.value)  # kept games may be older than a counter
        figures[name], figures[f"{name}_ci"] = estimate if counted else (None, None)
    return figures


def rate(matches: Sequence[Totals], entrants: Sequence[Entrant], anchor: int) -> list[Rating]:
    """Ratings, best first, for the entrants that finished matches link to the anchor."""
    if not matches:
        return []
    wins = np.zeros((len(matches[0].sums), len(entrants), len(entrants)))
    for match in matches:
        numbers = np.array(match.entrants)
        wins[:, numbers[:, None], numbers] += match.beats * (1 - np.eye(len(numbers)))
    component = connected_components(wins.sum(axis=0), directed=False)[1]
    linked = np.flatnonzero(component == component[anchor])
    if len(linked) < 2:
        return []
    estimates = statistics.ratings(wins[:, linked[:, None], linked], linked.tolist().index(anchor))
    rated = [
        Rating(entrants[number].label, *estimate)
        for number, estimate in zip(linked.tolist(), estimates, strict=True)
    ]
    return sorted(rated, key=lambda each: -each.rating)


def _sides_of(matches: Sequence[Totals], number: int) -> list[tuple[Totals, int]]:
    return [(match, match.entrants.index(number)) for match in matches if number in match.entrants]


def style(matches: Sequence[Totals], number: int) -> dict[str, Any] | None:
    """How an entrant played, over these matches."""
    if not (sides := _sides_of(matches, number)):
        return None
    figures = _style_figures(np.sum([match.sums[:, side] for match, side in sides], axis=0))
    histogram = np.sum([match.histograms[side] for match, side in sides], axis=0).tolist()
    scores = enumerate(histogram, tally.LOWEST_SCORE)
    return figures | {"round_scores": {str(score): count for score, count in scores if count}}


def seconds_per_move(matches: Sequence[Totals], number: int) -> float | None:
    sides = _sides_of(matches, number)
    moves = sum(match.moves[side] for match, side in sides)
    return float(sum(match.seconds[side] for match, side in sides) / moves) if moves else None
