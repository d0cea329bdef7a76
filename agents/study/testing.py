"""Each task's test, and the score that comes of it. Like the tasks, these never change."""

from typing import NamedTuple

from ripple_env.core.seeds import derive_seed
from ripple_env.tasks import TASKS

from ..arena.entrants import Entrant
from ..arena.quick import quick_pairing
from ..arena.results import Pairing

TEST_OPPONENT = "champion-v0"


class TaskTest(NamedTuple):
    final_games: int  # for a run's result
    curve_games: int  # for each earlier point of its curve
    baselines: dict[str, float]  # margins against the champion; `random`'s is the one that scores 0


# The margins are those of `python -m benchmarks baselines`.
_ONE_ROUND = TaskTest(1920, 192, {"random": -87.9, "greedy": -34.3, "heuristic": -9.4})
TESTS = {
    "round": _ONE_ROUND,
    "raw": _ONE_ROUND,
    "win": TaskTest(600, 60, {"random": -88.9, "greedy": -34.3, "heuristic": -9.5}),
    "six": TaskTest(600, 48, {"random": -89.9, "greedy": -24.6, "heuristic": -4.0}),
    "same": TaskTest(1920, 192, {"random": -45.4, "greedy": -11.9, "heuristic": -4.6}),
}


def score_of(task: str, margin: float) -> float:
    """0 at `random`'s margin against the champion, and 1 at a margin of 0."""
    return 1 - margin / TESTS[task].baselines["random"]


def play_test(policy: Entrant, task: str, seed: int, games: int) -> Pairing:
    """Each seed has its own deals, so that an interval over seeds includes the test's noise."""
    return quick_pairing(policy, TEST_OPPONENT, TASKS[task].rules, games, derive_seed(seed, "test"))
