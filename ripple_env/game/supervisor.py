"""How a benchmark task watches over games: what it allows, seeds and counts."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any


class Supervisor:
    """Watches over some games. This one allows everything; a task's is stricter."""

    # Is given the number of moves, of any seats, as they are played. A task's supervisor has its
    # own. All the others share this one, which `counting_other_moves` sets.
    count_moves: Callable[[int], None] | None = None

    def allow(self, what: str) -> None:
        """Raise if the games' user may not have this."""

    def allow_new_opponent(self) -> None:
        """Raise if an environment's opponent may not be changed."""
        self.allow("another opponent")

    def allow_opponents(self, policies: Iterable[Any]) -> None:
        """Raise if the learner may not meet these."""

    def seed_for(self, seed: int | None, row: int) -> int | None:
        """The seed to deal from, when a reset is given `seed` or is a game's first."""
        return seed

    def count_steps(self, steps: int) -> None:
        """The learner of a single-seat environment is about to take this many steps."""

    def for_copies(self) -> "Supervisor":
        """The supervisor of copies of these games."""
        return self


UNSUPERVISED = Supervisor()


@contextmanager
def counting_other_moves(count: Callable[[int], None]) -> Iterator[None]:
    """Within this, `count` is given the moves of all this process's games that no task counts."""
    before = vars(Supervisor)["count_moves"]
    Supervisor.count_moves = staticmethod(count)
    try:
        yield
    finally:
        Supervisor.count_moves = before
