"""The counters that are kept for each seat of each game, and the kernels that update them."""

from dataclasses import dataclass, field

import numpy as np

from ripple_env.core.actions import DRAW_STOCK
from ripple_env.core.cards import SLOTS
from ripple_env.core.types import Array
from ripple_env.engine import state as s
from ripple_env.engine.jit import kernel
from ripple_env.engine.scoring import (
    LOWEST_SCORE,
    MAX_MARGIN,
    score_parts,
)
from ripple_env.tasks import ADAPT

from ..analysis.mistakes import DECISIONS, MISTAKE_KINDS
from .findings import WorstMove

NAMES: list[str] = []  # saved work stores the counters by these names


def _counter(name: str) -> int:
    """Register a counter, and return its index."""
    NAMES.append(name)
    return len(NAMES) - 1


GAMES = _counter("games")
ROUNDS = _counter("rounds")
SCORE = _counter("score")
# The score with its luck removed. Only differences between seats are meaningful.
CORRECTED_SCORE = _counter("corrected_score")
WINS = _counter("wins")
MOVES = _counter("moves")
DRAWS = _counter("draws")
PILE_DRAWS = _counter("pile_draws")
RIPPLES = _counter("ripples")
PAIRS = _counter("pairs")
BLOCK_PARTIES = _counter("block_parties")
BONUS = _counter("bonus")
CARD_POINTS = _counter("card_points")
WENT_OUT = _counter("went_out")
LEFT_DOWN = _counter("left_down")
# Like the corrected score, with the luck that the champion's critic finds.
ANALYSED_SCORE = _counter("analysed_score")
LOST = [_counter(f"lost_{kind}") for kind in DECISIONS]  # points, by kind of decision
LOST_BY_MISTAKE = [_counter(f"mistake: {kind}") for kind in MISTAKE_KINDS]
CALLS = _counter("calls")  # the chats that a text policy was asked
FALLBACKS = _counter("fallbacks")
# The corrected score, after each of a game's first rounds.
AFTER_ROUND = [
    _counter(f"corrected_score_after_{number + 1}") for number in range(ADAPT.rules.rounds or 0)
]
COUNTERS = len(NAMES)

# The statistics of a policy's style. Each is the ratio of two counters.
STYLE = {
    "score": (SCORE, ROUNDS),
    "card_points": (CARD_POINTS, ROUNDS),
    "bonus": (BONUS, ROUNDS),
    "pairs": (PAIRS, ROUNDS),
    "block_parties": (BLOCK_PARTIES, ROUNDS),
    "ripples": (RIPPLES, ROUNDS),
    "went_out": (WENT_OUT, ROUNDS),
    "left_face_down": (LEFT_DOWN, ROUNDS),
    "pile_draws": (PILE_DRAWS, DRAWS),
}

SCORES = MAX_MARGIN + 1  # the size of a histogram of round scores


@kernel
def count_moves(states: Array, rows: Array, actions: Array, counts: Array) -> None:
    """Add moves that are about to be played to `counts`, of shape (games, seats, COUNTERS)."""
    for index in range(len(rows)):
        table, action = states[rows[index]]["table"], actions[index]
        count = counts[rows[index], table[s.MOVER]]
        count[MOVES] += 1
        count[DRAWS] += action >= DRAW_STOCK
        count[PILE_DRAWS] += action > DRAW_STOCK
        count[RIPPLES] += table[s.PHASE] == s.RIPPLE and action < SLOTS


@kernel
def count_rounds(
    states: Array, rows: Array, sides: Array, counts: Array, histograms: Array
) -> None:
    """Add rounds that have just ended. `sides` says which histogram each seat adds to."""
    for row in rows:
        state = states[row]
        table = state["table"]
        for seat in range(table[s.PLAYERS]):
            count, score = counts[row, seat], state["last_scores"][seat]
            card_points, bonus, pairs, parties = score_parts(table, state["last_grids"][seat])
            count[PAIRS] += pairs
            count[BLOCK_PARTIES] += parties
            for slot in range(SLOTS):
                count[LEFT_DOWN] += state["last_down"][seat] >> slot & 1
            count[ROUNDS] += 1
            count[SCORE] += score
            count[BONUS] += bonus
            count[CARD_POINTS] += card_points
            count[WENT_OUT] += state["last_closer"] == seat
            histograms[sides[row, seat], score - LOWEST_SCORE] += 1


@dataclass(frozen=True)
class ChunkResult:
    """Everything that was counted in one chunk of a match."""

    sides: Array  # (games, seats): the side in each seat
    counts: Array  # (games, seats, COUNTERS)
    histograms: Array  # (sides, SCORES): how many rounds had each score
    seconds: Array  # (sides,): the time spent in each policy
    actions: dict[int, bytes] = field(default_factory=dict)  # of the saved games, by row
    worst: list[WorstMove] = field(default_factory=list)  # each side's costliest moves

    def by_side(self) -> Array:
        """Return each side's mean counts over its seats, of shape (games, sides, COUNTERS)."""
        means = []
        for side in range(len(self.seconds)):
            is_seated = self.sides == side
            means.append((self.counts * is_seated[..., None]).sum(axis=1) / is_seated[0].sum())
        return np.stack(means, axis=1)

    def beats(self) -> Array:
        """Return how often each side had a lower total than each other, as (games, sides, sides).

        A tie counts as half. For sides with several seats, it is the mean over pairs of seats.
        """
        scores = self.counts[..., SCORE]
        beats = (1 + np.sign(scores[:, None] - scores[..., None])) / 2
        seated = self.sides[..., None] == np.arange(len(self.seconds))
        weights = seated / seated.sum(axis=1, keepdims=True)
        by_side: Array = np.einsum("gsa,gst,gtb->gab", weights, beats, weights)
        return by_side
