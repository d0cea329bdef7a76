"""Running a schedule on a back end, and making results of what has finished."""

import itertools
import time
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import asdict
from typing import Any, TypeVar

from .. import luck as luck_correction
from ..analysis.analyst import get_analyst
from ..jobs.backends import Backend
from ..jobs.job import Job, raise_with_results
from ..storage.folder import ResumableFolder
from . import habit_suite, totals
from .chunk import FailedMove
from .confirm import confirmed
from .findings import Failure, Gains, Pairing, WorstMove
from .gains import ALL, Panel, gains_of_policies
from .match import ChunkJob
from .match_record import MatchRecord
from .results import PolicyFailure, Results
from .schedule import ANCHOR, SUITES, Schedule, versions_of

_QUEUED_PER_WORKER = 4


Work = TypeVar("Work", bound=Job)


def in_order(
    jobs: Iterable[tuple[int, Work]], backend: Backend, failed: Container[int]
) -> Iterator[tuple[int, Work, Any]]:
    """Each numbered job with its result, in order, so that sums never depend on who was quickest.

    Once a number is in `failed`, its other jobs are dropped.
    """
    wanted = (each for each in jobs if each[0] not in failed)
    window = max(backend.workers * _QUEUED_PER_WORKER, 1)
    pending: deque[tuple[int, Work, Future[Any]]] = deque()
    while True:
        for number, job in itertools.islice(wanted, window - len(pending)):
            pending.append((number, job, backend.submit(job)))
        if not pending:
            return
        number, job, future = pending.popleft()
        if number in failed:
            future.cancel()
        else:
            yield number, job, backend.result(future)


def finish(results: Results, errors: Sequence[Exception], kept: ResumableFolder | None) -> Results:
    """Return the results. If anything went wrong, raise an error that holds them."""
    if kept is not None:
        for failure in results.failures:
            kept.log_error(str(failure), failure.details)
    raise_with_results(errors, results)
    if results.failures:
        raise PolicyFailure(results)
    return results


class MatchRunner:
    def __init__(
        self, schedule: Schedule, records: Sequence[MatchRecord], kept: ResumableFolder | None
    ) -> None:
        self._schedule, self._matches, self._kept = schedule, records, kept
        self._failures: dict[int, Failure] = {}
        self._started = time.monotonic()

    def run(self, backend: Backend, progress: Callable[[int, int], None]) -> None:
        jobs = (
            (number, ChunkJob(chunk))
            for number in self._schedule.order_of_play()
            for chunk in self._schedule.chunks(number, self._matches[number].totals.played)
        )
        progress(*self._games_done())
        for number, job, result in in_order(jobs, backend, self._failures):
            if isinstance(result, FailedMove):
                self._failures[number] = result.as_failure([side.label for side in job.chunk.sides])
            else:
                self._matches[number].add(job.chunk, result)
            progress(*self._games_done())

    def _games_done(self) -> tuple[int, int]:
        games = len(self._schedule.template.games)
        done = [
            games if number in self._failures else record.totals.played
            for number, record in enumerate(self._matches)
        ]
        return sum(done), games * len(done)

    def results(self) -> Results:
        schedule, entrants = self._schedule, self._schedule.entrants
        asked_for, anchoring = (
            [record.totals for record in records if record.finished]
            for records in (
                self._matches[: schedule.asked_for],
                self._matches[schedule.asked_for :],
            )
        )
        finished, (done, games) = asked_for + anchoring, self._games_done()
        reused = sum(record.reused for record in self._matches)
        played = sum(record.totals.played for record in self._matches)
        anchor = [entrant.version for entrant in entrants].index(ANCHOR)
        gains = self._gains(asked_for)
        has_gain = gains and gains[0].policy == entrants[0].label and not gains[0].partial
        suite = SUITES.get(schedule.suite or "")
        return Results(
            gain=gains[0].gain if gains and has_gain else None,
            gains=gains,
            baseline=None if schedule.baseline is None else entrants[schedule.baseline].label,
            quick=suite is not None and len(schedule.template.games) != suite.games,
            suite=schedule.suite,
            rules=asdict(schedule.template.rules),
            seed=schedule.template.seed,
            mixed=schedule.mixed,
            luck=luck_correction.VERSION if schedule.template.luck else None,
            versions=versions_of(schedule.entrants, self._kept),
            policies=[
                {
                    "policy": entrant.label,
                    "version": entrant.version,
                    "sha256": entrant.sha256,
                    # The anchor's games would make one policy's row unlike the others'.
                    "style": totals.style(asked_for, number),
                }
                for number, entrant in enumerate(entrants)
            ],
            pairings=self._pairings(asked_for),
            anchor_pairings=self._pairings(anchoring),
            ratings=totals.rate(finished, entrants, anchor),
            failures=list(self._failures.values()),
            interrupted=done < games,
            analysis=schedule.template.analyst,
            worst_moves=self._worst_moves(asked_for),
            timings={
                "seconds": time.monotonic() - self._started,
                "seconds_per_move": [
                    totals.seconds_per_move(finished, number) for number in range(len(entrants))
                ],
                **({"reused_games": reused, "new_games": played - reused} if self._kept else {}),
            },
        )

    def _gains(self, finished: Sequence[totals.Totals]) -> list[Gains] | None:
        schedule = self._schedule
        if schedule.baseline is None:
            return None
        labels = [entrant.label for entrant in schedule.entrants]
        opponents = sorted({opponent for _, opponent in schedule.matches[: schedule.asked_for]})
        if schedule.suite is None:
            names = [labels[opponent] for opponent in opponents]
            panel = Panel(names, {ALL: names})
        else:
            panel = habit_suite.panel_of(habit_suite.OPPONENTS[schedule.suite]())
        name_of = dict(zip(opponents, panel.names, strict=True))
        matches: dict[str, dict[str, totals.Totals]] = {}
        for match in finished:
            policy, opponent = match.entrants
            matches.setdefault(labels[policy], {})[name_of[opponent]] = match
        rounds = schedule.template.rules.rounds
        return gains_of_policies(matches, labels[schedule.baseline], panel, rounds)

    def _worst_moves(self, matches: Sequence[totals.Totals]) -> list[WorstMove] | None:
        if not (template := self._schedule.template).analyst:
            return None
        moves = (move for match in matches for move in match.worst)
        return confirmed(get_analyst(template.analyst), moves, template.rules)

    def _pairings(self, matches: Sequence[totals.Totals]) -> list[Pairing]:
        return [
            match.pairing(side, other, self._schedule.entrants, self._schedule.template)
            for match in matches
            for side, other in itertools.combinations(range(len(match.entrants)), 2)
        ]
