"""A match's running sums, and the figures that come from them: margins, ratings and gains."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from ripple_env.core.types import Array
from ripple_env.engine.scoring import LOWEST_SCORE, MAX_MARGIN

from ..analysis.mistakes import DECISIONS, MISTAKE_KINDS
from . import statistics, tally
from .audit import costliest_moves
from .entrants import Entrant
from .findings import Gains, Pairing, Rating, WorstMove
from .schedule import Chunk
from .tally import ChunkResult

# Deals are summed into at most this many groups, so memory does not grow with the games. Groups
# are as independent as the deals are, and this many estimate a variance to a few per cent.
GROUPS = 1000
_TOO_CLOSE = "cannot be told apart"
_MAX_GAIN = 2 * MAX_MARGIN
_MAX_LOSS = 10**6  # it only keeps the interval of a single deal finite


class Totals:
    """The sums over the games of one match. `played` of its `games` have been added so far."""

    ARRAYS = ("sums", "beats", "histograms", "seconds", "moves")

    def __init__(self, entrants: tuple[int, ...], games: int, players: int) -> None:
        self.entrants = entrants  # each side's index among the tournament's entrants
        self.games = games
        self.deals = math.ceil(games / players)
        self.played = 0
        groups, sides = min(self.deals, GROUPS), len(entrants)
        self.sums = np.zeros((groups, sides, tally.COUNTERS))
        self.beats = np.zeros((groups, sides, sides))  # games with the lower total; a tie is half
        self.histograms = np.zeros((sides, tally.SCORES), np.int64)
        self.seconds = np.zeros(sides)
        self.moves = np.zeros(sides)
        self.worst: list[WorstMove] = []

    def add(self, chunk: Chunk, result: ChunkResult) -> None:
        """Add the match's next chunk."""
        groups = np.array(chunk.games) // chunk.rules.players % GROUPS
        np.add.at(self.sums, groups, result.by_side())
        np.add.at(self.beats, groups, result.beats())
        seated = result.sides[..., None] == np.arange(len(self.entrants))
        self.moves += np.einsum("gs,gsa->a", result.counts[..., tally.MOVES], seated)
        self.histograms += result.histograms
        self.seconds += result.seconds
        self.worst = costliest_moves([*self.worst, *result.worst])
        self.played = chunk.games.stop

    def margin(self, side: int, other: int, counter: int) -> statistics.Estimate:
        """Return a side's lead per round over another, by one of the counters of the score."""
        lead = self.sums[:, other, counter] - self.sums[:, side, counter]
        return statistics.ratio_of_sums(lead, self.sums[:, side, tally.ROUNDS], MAX_MARGIN)

    def pairing(
        self, side: int, other: int, entrants: Sequence[Entrant], template: Chunk
    ) -> Pairing:
        """Return all the figures of one side of the match against another."""
        policy, opponent = entrants[self.entrants[side]], entrants[self.entrants[other]]
        sums = self.sums[:, side]
        plain = self.margin(side, other, tally.SCORE)
        corrected = self.margin(side, other, tally.CORRECTED_SCORE) if template.luck else None
        if len(self.entrants) > 2:  # who won then says little about any one pair of sides
            wins, even_win_rate = self.beats[:, side, other], 1 / 2
        else:
            wins, even_win_rate = sums[:, tally.WINS], 1 / template.rules.players
        win_rate = statistics.win_rate(wins, sums[:, tally.GAMES], self.deals)
        pairing = Pairing(
            policy.label,
            opponent.label,
            self.games,
            round(sums[:, tally.ROUNDS].sum()),
            win_rate=win_rate.value,
            win_rate_ci=win_rate.interval,
            margin=plain.value,
            margin_ci=plain.interval,
            margin_corrected=corrected.value if corrected else None,
            margin_corrected_ci=corrected.interval if corrected else None,
            verdict="",
            style=_style_figures(sums),
            opponent_style=_style_figures(self.sums[:, other]),
        )
        if template.analyst:
            pairing = self._add_analysis(pairing, side, other)
        if policy.is_text:
            calls, invalid = self._reply_figures(side)
            pairing = replace(pairing, calls=calls, invalid_replies=invalid)
        if opponent.is_text:
            calls, invalid = self._reply_figures(other)
            pairing = replace(pairing, opponent_calls=calls, opponent_invalid_replies=invalid)
        return replace(pairing, verdict=_verdict(pairing, even_win_rate))

    def _add_analysis(self, pairing: Pairing, side: int, other: int) -> Pairing:
        """Return the pairing with the analysed margin, and both sides' points lost."""
        analysed = self.margin(side, other, tally.ANALYSED_SCORE)
        sums, opponent_sums = self.sums[:, side], self.sums[:, other]
        return replace(
            pairing,
            margin_analysed=analysed.value,
            margin_analysed_ci=analysed.interval,
            points_lost=_points_lost(sums),
            opponent_points_lost=_points_lost(opponent_sums),
            mistakes=_mistakes(sums),
            opponent_mistakes=_mistakes(opponent_sums),
            unexplained=_unexplained(sums, opponent_sums),
        )

    def _reply_figures(self, side: int) -> tuple[int, float]:
        """Return a text policy's number of calls, and the share of its moves by the fallback."""
        calls, fallbacks = self.sums[:, side, [tally.CALLS, tally.FALLBACKS]].sum(axis=0)
        return round(calls), float(round(fallbacks) / self.moves[side])


def _verdict(pairing: Pairing, even_win_rate: float) -> str:
    """Return the verdict by margin, followed by that by wins if the two disagree."""

    def compare(interval: Sequence[float], even: float) -> str:
        if interval[0] > even:
            return "better"
        return "worse" if interval[1] < even else _TOO_CLOSE

    by_margin = compare(pairing.narrowest_margin()[1], 0)
    by_wins = compare(pairing.win_rate_ci, even_win_rate)
    if by_wins in (by_margin, _TOO_CLOSE):
        return by_margin
    return f"{by_margin} by margin, {by_wins} by wins"


def _unexplained(sums: Array, opponent_sums: Array) -> list[float]:
    """Return the part of the analysed margin that the two sides' points lost do not explain."""
    lead = opponent_sums - sums
    return _per_round(sums, lead[:, tally.ANALYSED_SCORE] - lead[:, tally.LOST].sum(axis=1))


def _points_lost(sums: Array) -> dict[str, list[float]]:
    """Return a side's points lost per round, by kind of decision and in total."""
    by_kind = dict(zip(DECISIONS, sums[:, tally.LOST].T, strict=True))
    by_kind["total"] = sums[:, tally.LOST].sum(axis=1)
    return {kind: _per_round(sums, lost) for kind, lost in by_kind.items()}


def _mistakes(sums: Array) -> dict[str, list[float]] | None:
    """Return the points lost by kind of mistake, costliest first, or None if they are uncounted."""
    lost = sums[:, tally.LOST_BY_MISTAKE]
    if np.isnan(lost).any():
        return None
    figures = {kind: _per_round(sums, lost[:, index]) for index, kind in enumerate(MISTAKE_KINDS)}
    return dict(sorted(figures.items(), key=lambda item: -item[1][0]))


def _per_round(sums: Array, points: Array) -> list[float]:
    """Return some points per round of a side's games, as `[mean, low, high]`."""
    rounds = sums[:, tally.ROUNDS]
    # A policy that stalls loses the same points on every turn, and so far more than any margin.
    stalls = (abs(points) > MAX_MARGIN * rounds).any()
    value, interval = statistics.ratio_of_sums(points, rounds, _MAX_LOSS if stalls else MAX_MARGIN)
    return [value, *interval]


def _style_figures(sums: Array) -> dict[str, Any]:
    """Return each statistic of a side's style with its interval, or None if it is uncounted."""
    figures: dict[str, Any] = {}
    for name, (numerator, denominator) in tally.STYLE.items():
        estimate = statistics.ratio_of_sums(sums[:, numerator], sums[:, denominator], MAX_MARGIN)
        figures[name], figures[f"{name}_ci"] = (
            (None, None) if np.isnan(estimate.value) else estimate
        )
    return figures


def compute_ratings(
    matches: Sequence[Totals], entrants: Sequence[Entrant], anchor: int
) -> list[Rating]:
    """Return ratings, best first, for the entrants that these matches link to the anchor."""
    if not matches:
        return []
    wins = np.zeros((len(matches[0].sums), len(entrants), len(entrants)))
    for match in matches:
        indices = np.array(match.entrants)
        wins[:, indices[:, None], indices] += match.beats * (1 - np.eye(len(indices)))
    component = connected_components(wins.sum(axis=0), directed=False)[1]
    linked = np.flatnonzero(component == component[anchor])
    if len(linked) < 2:
        return []
    estimates = statistics.ratings(wins[:, linked[:, None], linked], linked.tolist().index(anchor))
    ratings = [
        Rating(entrants[index].label, *estimate)
        for index, estimate in zip(linked.tolist(), estimates, strict=True)
    ]
    return sorted(ratings, key=lambda rating: -rating.rating)


def _sides_of(matches: Sequence[Totals], entrant: int) -> list[tuple[Totals, int]]:
    """Return each match that an entrant played in, with its side there."""
    return [
        (match, match.entrants.index(entrant)) for match in matches if entrant in match.entrants
    ]


def overall_style(matches: Sequence[Totals], entrant: int) -> dict[str, Any] | None:
    """Return how an entrant played over these matches, or None if it was in none of them."""
    sides = _sides_of(matches, entrant)
    if not sides:
        return None
    figures = _style_figures(np.sum([match.sums[:, side] for match, side in sides], axis=0))
    histogram = np.sum([match.histograms[side] for match, side in sides], axis=0).tolist()
    scores = enumerate(histogram, LOWEST_SCORE)
    return figures | {"round_scores": {str(score): count for score, count in scores if count}}


def seconds_per_move(matches: Sequence[Totals], entrant: int) -> float | None:
    """Return an entrant's mean time for a move over these matches, or None if it made none."""
    sides = _sides_of(matches, entrant)
    moves = sum(match.moves[side] for match, side in sides)
    return float(sum(match.seconds[side] for match, side in sides) / moves) if moves else None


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
    all_gains = []
    for policy, own_matches in matches.items():
        gains = paired_gains(policy, own_matches, matches.get(baseline, {}), panel, rounds)
        lead_over = {
            other: paired_gains(policy, own_matches, other_matches, panel).gain
            for other, other_matches in matches.items()
            if other != policy
        }
        if gains.by_opponent:
            all_gains.append(replace(gains, lead_over=lead_over))
    return all_gains


def paired_gains(
    policy: str,
    matches: Mapping[str, Totals],
    baseline_matches: Mapping[str, Totals],
    panel: Panel,
    rounds: int | None = None,
) -> Gains:
    """Return a policy's margins minus a baseline's, on the same deals. Matches go by opponent.

    A group or a family gets a figure only if both policies have finished all of its opponents.
    """
    finished = [name for name in panel.names if name in matches and name in baseline_matches]
    by_deal = {
        name: _margins(matches[name]) - _margins(baseline_matches[name]) for name in finished
    }

    def complete(groups: Mapping[str, Sequence[str]]) -> dict[str, Sequence[str]]:
        return {group: names for group, names in groups.items() if set(names) <= set(finished)}

    def mean(gains: Sequence[Array]) -> list[float]:
        if panel.families and len(gains) > 1:
            value, interval = statistics.crossed_mean(np.array(gains), _MAX_GAIN)
        else:
            means = np.mean(gains, axis=0)
            value, interval = statistics.ratio_of_sums(means, np.ones(len(means)), _MAX_GAIN)
        return [value, *interval]

    def means_of(groups: Mapping[str, Sequence[str]]) -> dict[str, list[float]]:
        return {
            group: mean([by_deal[name] for name in names])
            for group, names in complete(groups).items()
        }

    def in_round(number: int, name: str) -> Array:
        return _round_margins(matches[name], number) - _round_margins(
            baseline_matches[name], number
        )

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
    """Return the luck-corrected margin of each group of deals, in points per round."""
    scores = match.sums[..., tally.CORRECTED_SCORE]
    return statistics.pseudovalues(scores[:, 1] - scores[:, 0], match.sums[:, 0, tally.ROUNDS])


def _round_margins(match: Totals, number: int) -> Array:
    """Return the luck-corrected margin of each group of deals in one round, counted from 0."""
    scores = np.diff(match.sums[..., tally.AFTER_ROUND], prepend=0)[..., number]
    return statistics.pseudovalues(scores[:, 1] - scores[:, 0], match.sums[:, 0, tally.GAMES])
