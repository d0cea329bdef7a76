"""The hooks through which a benchmark task restricts, seeds and counts its games."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any


class Supervisor:
    """The hooks that games call. This base class allows everything, and a task's is stricter."""

    # Called with the number of moves, of any seats, as they are played. A task's supervisor has its
    # own. All the others share this one, which `counting_other_moves` sets.
    count_moves: Callable[[int], None] | None = None

    def check_allowed(self, what: str) -> None:
        """Raise if the user may not use the feature that `what` describes."""

    def check_new_opponent_allowed(self) -> None:
        """Raise if an environment's opponent may not be changed."""
        self.check_allowed("another opponent")

    def check_opponents_allowed(self, policies: Iterable[Any]) -> None:
        """Raise if the learner may not play against these policies."""

    def seed_for(self, seed: int | None, row: int) -> int | None:
        """Return the seed to deal from, for a reset that is given `seed` or is a game's first."""
        return seed

    def count_steps(self, steps: int) -> None:
        """Record that a single-seat environment's learner is about to take this many steps."""

    def for_copies(self) -> "Supervisor":
        """Return the supervisor for copies of these games."""
        return self


UNSUPERVISED = Supervisor()


@contextmanager
def counting_other_moves(count: Callable[[int], None]) -> Iterator[None]:
    """Report to `count` the moves of every game in this process that no task counts."""
    before = vars(Supervisor)["count_moves"]
    Supervisor.count_moves = staticmethod(count)
    try:
        yield
    finally:
        Supervisor.count_moves = before
