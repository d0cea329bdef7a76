"""Each task's test, and the score that comes from it. Like the tasks, these never change."""

from typing import Any, NamedTuple

from ripple_env.core.seeds import derive_seed
from ripple_env.game.supervisor import counting_other_moves
from ripple_env.policies.protocol import built_in_version
from ripple_env.tasks import STUDY_TASKS

from ..arena.entrants import Entrant
from ..arena.findings import Pairing
from ..arena.match import quick_pairing_with_move_counts

TEST_OPPONENT = "champion-v0"


class TaskTest(NamedTuple):
    """The number of games that test a policy on one task, and that task's baselines."""

    final_games: int  # for a run's result
    curve_games: int  # for each earlier point of its curve
    baselines: dict[str, float]  # margins against the champion; `random`'s is the one that scores 0


# The margins are those of `python -m benchmarks baselines`.
_ONE_ROUND = TaskTest(1920, 192, {"random": -87.9, "greedy": -34.3, "heuristic": -9.4})
_DUEL = _ONE_ROUND._replace(final_games=3200, curve_games=128)
TESTS = {
    "round": _ONE_ROUND,
    "raw": _ONE_ROUND,
    "win": TaskTest(600, 60, {"random": -88.9, "greedy": -34.3, "heuristic": -9.5}),
    "six": TaskTest(600, 48, {"random": -89.9, "greedy": -24.6, "heuristic": -4.0}),
    "same": TaskTest(1920, 192, {"random": -45.4, "greedy": -11.9, "heuristic": -4.6}),
    "duel": _DUEL,
    "table": _DUEL._replace(baselines={"random": -85.2, "greedy": -26.9, "heuristic": -5.6}),
    "zero": _DUEL,
}


def score_of(task: str, margin: float) -> float:
    """Convert a margin against the champion to a score: 0 for `random`'s, and 1 for a tie."""
    return 1 - margin / TESTS[task].baselines["random"]


def find_protocol_breach(policy: Any, task: str) -> str | None:
    """Return how yielding this policy visibly breaks the task's protocol, or None."""
    if built_in_version(policy):
        return "yielded a built-in policy"
    is_raw = "features" not in STUDY_TASKS[task].encodings
    if is_raw and getattr(policy, "encoding", None) == "features":
        return "read the features"
    return None


def play_test(policy: Entrant, task: str, seed: int, games: int) -> tuple[Pairing, float]:
    """Test a policy. Return its pairing, and how many positions it simulated per move.

    Each seed has its own deals, so that an interval over seeds includes the test's noise.
    """
    counted = 0

    def count(moves: int) -> None:
        nonlocal counted
        counted += moves

    with counting_other_moves(count):
        rules, deals = STUDY_TASKS[task].rules, derive_seed(seed, "test")
        pairing, (own, others) = quick_pairing_with_move_counts(
            policy, TEST_OPPONENT, rules, games, deals
        )
    return pairing, (counted - own - others) / own
