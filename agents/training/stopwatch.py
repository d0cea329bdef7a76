"""Where a run's time goes."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager


class Stopwatch:
    """Seconds spent, by part. Those of a part within another count for the inner one alone."""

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
        """Each part's share of the whole, the largest first."""
        total = sum(self.seconds.values())
        parts = sorted(self.seconds, key=self.seconds.__getitem__, reverse=True)
        return {part: self.seconds[part] / total for part in parts}
