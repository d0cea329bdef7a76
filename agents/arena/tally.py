"""What is counted for each seat of each game."""

from ripple_env.core.actions import DRAW_STOCK
from ripple_env.core.cards import POINTS, SLOTS
from ripple_env.core.types import Array
from ripple_env.engine import state as s
from ripple_env.engine.jit import kernel
from ripple_env.engine.scoring import (
    ALL_LINKS,
    LINK_BONUS,
    score_parts,
)
from ripple_env.tasks import ADAPT

from ..analysis.mistakes import DECISIONS, MISTAKE_KINDS

NAMES: list[str] = []  # of the counters, by which kept work stores them


def _counter(name: str) -> int:
    NAMES.append(name)
    return len(NAMES) - 1


GAMES = _counter("games")
ROUNDS = _counter("rounds")
SCORE = _counter("score")
# With its luck taken out. Only differences between seats mean anything.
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

# Each is one counter over another.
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
LOWEST_SCORE, HIGHEST_SCORE = -ALL_LINKS * LINK_BONUS, SLOTS * max(POINTS)
SCORES = HIGHEST_SCORE - LOWEST_SCORE + 1


@kernel
def count_moves(states: Array, rows: Array, actions: Array, counts: Array) -> None:
    """Count moves that are about to be played into `counts`, of shape (games, seats, COUNTERS)."""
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
    """Count rounds that have just ended. `sides` says which histogram each seat adds to."""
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
