"""Running a schedule on a back end, and making results of what has finished."""

import itertools
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import asdict

from .. import luck as luck_correction
from ..analysis.values import ANALYST
from ..jobs.backends import Backend
from ..provenance import versions
from . import totals
from .audit import costliest
from .chunk import Chunk, Fault, Played
from .ledger import Ledger
from .match import ChunkJob
from .results import Failure, Pairing, Results
from .schedule import ANCHOR, Schedule

_QUEUED_PER_WORKER = 4


class Runner:
    def __init__(self, schedule: Schedule, ledgers: Sequence[Ledger]) -> None:
        self._schedule, self._ledgers = schedule, ledgers
        self._failures: dict[int, Failure] = {}
        self._started = time.monotonic()

    def run(self, backend: Backend, progress: Callable[[int, int], None]) -> None:
        """Take results in the chunks' order, so that sums never depend on who was quickest."""
        chunks = (
            (number, chunk)
            for number, ledger in enumerate(self._ledgers)
            for chunk in self._schedule.chunks(number, ledger.totals.played)
            if number not in self._failures
        )
        window = max(backend.workers * _QUEUED_PER_WORKER, 1)
        pending: deque[tuple[int, Chunk, Future[Played | Fault]]] = deque()
        while True:
            progress(*self._games_done())
            for number, chunk in itertools.islice(chunks, window - len(pending)):
                pending.append((number, chunk, backend.submit(ChunkJob(chunk))))
            if not pending:
                return
            number, chunk, future = pending.popleft()
            if number in self._failures:
                future.cancel()
                continue
            while not backend.wait([future]):
                pass
            if isinstance(result := future.result(), Fault):
                labels, details = [side.label for side in chunk.sides], asdict(result)
                self._failures[number] = Failure(labels.pop(details.pop("side")), labels, **details)
            else:
                self._ledgers[number].add(chunk, result)

    def _games_done(self) -> tuple[int, int]:
        games = len(self._schedule.template.games)
        done = [
            games if number in self._failures else ledger.totals.played
            for number, ledger in enumerate(self._ledgers)
        ]
        return sum(done), games * len(done)

    def results(self) -> Results:
        schedule, entrants = self._schedule, self._schedule.entrants
        asked_for, anchoring = (
            [ledger.totals for ledger in ledgers if ledger.finished]
            for ledgers in (
                self._ledgers[: schedule.asked_for],
                self._ledgers[schedule.asked_for :],
            )
        )
        finished, (done, games) = asked_for + anchoring, self._games_done()
        anchor = [entrant.version for entrant in entrants].index(ANCHOR)
        return Results(
            suite=schedule.suite,
            rules=asdict(schedule.template.rules),
            seed=schedule.template.seed,
            mixed=schedule.mixed,
            luck=luck_correction.VERSION if schedule.template.luck else None,
            versions=versions("numpy", "numba", "scipy"),
            policies=[
                {
                    "policy": entrant.label,
                    "version": entrant.version,
                    "sha256": entrant.sha256,
                    # The anchor's games would make one policy's row unlike the others'.
                    "style": totals.style(finished if number == anchor else asked_for, number),
                }
                for number, entrant in enumerate(entrants)
            ],
            pairings=self._pairings(asked_for),
            anchor_pairings=self._pairings(anchoring),
            ratings=totals.rate(finished, entrants, anchor),
            failures=list(self._failures.values()),
            interrupted=done < games,
            analysis=ANALYST if schedule.template.analyse else None,
            worst_moves=costliest(move for match in asked_for for move in match.worst)
            if schedule.template.analyse
            else None,
            timings={
                "seconds": time.monotonic() - self._started,
                "seconds_per_move": [
                    totals.seconds_per_move(finished, number) for number in range(len(entrants))
                ],
            },
        )

    def _pairings(self, matches: Sequence[totals.Totals]) -> list[Pairing]:
        return [
            match.pairing(side, other, self._schedule.entrants, self._schedule.template)
            for match in matches
            for side, other in itertools.combinations(range(len(match.entrants)), 2)
        ]
