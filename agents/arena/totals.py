"""A match's running sums, and the figures that come from them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from ripple_env.core.types import Array

from . import statistics, tally
from .entrants import Entrant
from .match import Chunk, Played
from .results import Pairing, Rating

# Deals are summed into at most this many groups, so memory does not grow with the games. Groups
# are as independent as the deals are, and this many estimate a variance to a few per cent.
GROUPS = 1000
_WIDEST_MARGIN = tally.HIGHEST_SCORE - tally.LOWEST_SCORE


def by_side(played: Played) -> Array:
    """(games, sides, COUNTERS): each side's mean over the seats that it holds."""
    sides = range(len(played.seconds))
    means = [
        (played.counts * (played.sides == side)[..., None]).sum(axis=1)
        / (played.sides[0] == side).sum()
        for side in sides
    ]
    return np.stack(means, axis=1)


class Totals:
    def __init__(self, entrants: tuple[int, ...], games: int, players: int) -> None:
        self.entrants = entrants  # the tournament's number for each side
        self.games, self.deals = games, -(-games // players)
        groups, sides = min(self.deals, GROUPS), len(entrants)
        self.sums = np.zeros((groups, sides, tally.COUNTERS))
        self.beats = np.zeros((groups, sides, sides))  # games with the lower total; a tie is half
        self.histograms = np.zeros((sides, tally.SCORES), np.int64)
        self.seconds, self.moves = np.zeros((2, sides))

    def add(self, chunk: Chunk, played: Played) -> None:
        groups = np.array(chunk.games) // chunk.rules.players % GROUPS
        np.add.at(self.sums, groups, by_side(played))
        scores = played.counts[..., tally.SCORE]
        beats = (1 + np.sign(scores[:, None] - scores[..., None])) / 2
        seated = played.sides[..., None] == np.arange(len(self.entrants))
        self.moves += np.einsum("gs,gsa->a", played.counts[..., tally.MOVES], seated)
        weights = seated / seated.sum(axis=1, keepdims=True)
        np.add.at(self.beats, groups, np.einsum("gsa,gst,gtb->gab", weights, beats, weights))
        self.histograms += played.histograms
        self.seconds += played.seconds

    def pairing(self, side: int, other: int, entrants: Sequence[Entrant], luck: bool) -> Pairing:
        ours, theirs = self.sums[:, side], self.sums[:, other]
        rounds = ours[:, tally.ROUNDS]
        plain, corrected = (
            statistics.ratio(theirs[:, score] - ours[:, score], rounds, _WIDEST_MARGIN)
            for score in (tally.SCORE, tally.CORRECTED_SCORE)
        )
        low, high = (corrected if luck else plain).interval
        return Pairing(
            entrants[self.entrants[side]].label,
            entrants[self.entrants[other]].label,
            self.games,
            round(rounds.sum()),
            *statistics.share(ours[:, tally.WINS], ours[:, tally.GAMES], self.deals),
            *plain,
            corrected.value if luck else None,
            corrected.interval if luck else None,
            "better" if low > 0 else "worse" if high < 0 else "cannot be told apart",
        )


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
        Rating(entrants[number].label, *each)
        for number, each in zip(linked.tolist(), estimates, strict=True)
    ]
    return sorted(rated, key=lambda each: -each.rating)


def _sides_of(matches: Sequence[Totals], number: int) -> list[tuple[Totals, int]]:
    return [(match, match.entrants.index(number)) for match in matches if number in match.entrants]


def style(matches: Sequence[Totals], number: int) -> dict[str, Any] | None:
    """How an entrant played, over all its matches."""
    if not (sides := _sides_of(matches, number)):
        return None
    sums = np.sum([match.sums[:, side] for match, side in sides], axis=0)
    figures: dict[str, Any] = {}
    for name, (count, per) in tally.STYLE.items():
        figures[name], figures[f"{name}_ci"] = statistics.ratio(
            sums[:, count], sums[:, per], _WIDEST_MARGIN
        )
    histogram = np.sum([match.histograms[side] for match, side in sides], axis=0).tolist()
    scores = enumerate(histogram, tally.LOWEST_SCORE)
    return figures | {"round_scores": {str(score): count for score, count in scores if count}}


def seconds_per_move(matches: Sequence[Totals], number: int) -> float | None:
    sides = _sides_of(matches, number)
    moves = sum(match.moves[side] for match, side in sides)
    return float(sum(match.seconds[side] for match, side in sides) / moves) if moves else None
