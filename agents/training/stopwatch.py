"""Measure how a run's time is divided among its parts."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager


class Stopwatch:
    """Adds up the seconds spent in named parts, as in `with stopwatch("update"): ...`.

    Time in a nested part counts only for the inner one.
    """

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._parts: list[str] = []

    @contextmanager
    def __call__(self, part: str) -> Iterator[None]:
        start = time.perf_counter()
        self._parts.append(part)
        try:
            yield
        finally:
            spent = time.perf_counter() - start
            self.seconds[self._parts.pop()] += spent
            if self._parts:
                self.seconds[self._parts[-1]] -= spent

    def shares(self) -> dict[str, float]:
        """Return each part's share of the total time, the largest first."""
        total = sum(self.seconds.values())
        parts = sorted(self.seconds, key=self.seconds.__getitem__, reverse=True)
        return {part: self.seconds[part] / total for part in parts}
