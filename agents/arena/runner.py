"""The driver that every evaluation shares, and the runner of a tournament's matches."""

import itertools
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack
from dataclasses import asdict, replace
from typing import Any, TypeAlias, TypeVar

from ripple_env import Replay, Rules

from .. import luck
from ..analysis.analyst import get_analyst
from ..jobs import stopping
from ..jobs.backends import Backend
from ..jobs.job import Job, catch_interruptions, raise_with_results
from ..policies.versions import NEWEST_CHAMPION
from ..reports.common import ALL_OPPONENTS
from ..storage import migrations
from ..storage.folder import ResumableFolder
from ..storage.resuming import ResumeOptions
from . import resume, suites, totals
from .audit import confirm_worst_moves
from .entrants import Entrant, input_files
from .findings import Failure, Gains, Pairing, WorstMove
from .match import ChunkJob
from .match_record import CSV_HEADER, MatchRecord
from .outputs import Outputs
from .referee import FailedMove
from .results import PolicyFailure, Results
from .schedule import ANCHOR, Schedule
from .totals import Panel, Totals

ProgressCallback: TypeAlias = Callable[[int, int], None]  # the work done, and the work in all
AnyJob = TypeVar("AnyJob", bound=Job)

_QUEUED_PER_WORKER = 4


class Runner(ABC):
    """One kind of evaluation. `run_evaluation` calls these methods in the order below."""

    def __init__(self, entrants: Sequence[Entrant], outputs: Outputs) -> None:
        self.entrants = entrants
        self.outputs = outputs
        self.folder = ResumableFolder(outputs.out, "tournament") if outputs.out else None
        self.failures: dict[int, Failure] = {}  # by the number of the match or the policy

    @abstractmethod
    def prepare(self, backend: Backend, options: ResumeOptions, cleanup: ExitStack) -> None:
        """Load and check any saved work. The folder, if there is one, is locked by now."""

    @abstractmethod
    def run(self, backend: Backend, progress: ProgressCallback) -> None:
        """Do the remaining work. It may be interrupted at any point."""

    @abstractmethod
    def results(self) -> Results:
        """Return the results of all that has finished."""

    @abstractmethod
    def csv_rows(self) -> Iterable[bytes]:
        """Return the CSV of all that has finished, with its header."""

    def replays(self) -> Iterable[tuple[str, Replay]]:
        """Return a file name and a replay for each game that should be saved."""
        return ()


def run_evaluation(
    runner: Runner,
    backend: AbstractContextManager[Backend],
    progress: ProgressCallback,
    options: ResumeOptions,
) -> Results:
    """Run an evaluation, and write its outputs even if it is interrupted.

    If a policy failed, or an output could not be written, the error that is raised holds the
    results.
    """
    runner.outputs.check(input_files(runner.entrants))
    errors: list[Exception] = []
    with ExitStack() as cleanup, ExitStack() as workers:
        running = workers.enter_context(backend)
        if runner.folder:
            cleanup.enter_context(runner.folder.opened())
        runner.prepare(running, options, cleanup)
        with catch_interruptions(errors):
            runner.run(running, progress)
        with stopping.deferred():
            results = runner.results()
            errors += runner.outputs.write(results, runner.csv_rows(), runner.replays())
            workers.close()
    if runner.folder:
        for failure in results.failures:
            runner.folder.log_error(str(failure), failure.details)
    raise_with_results(errors, results)
    if results.failures:
        raise PolicyFailure(results)
    return results


def run_in_order(
    jobs: Iterable[tuple[int, AnyJob]], backend: Backend, failed: Container[int]
) -> Iterator[tuple[int, AnyJob, Any]]:
    """Run numbered jobs, and yield each with its result, in the order in which they were given.

    So sums never depend on which worker was quickest. Once a number is in `failed`, its remaining
    jobs are dropped.
    """
    wanted = ((number, job) for number, job in jobs if number not in failed)
    window = max(backend.workers * _QUEUED_PER_WORKER, 1)
    pending: deque[tuple[int, AnyJob, Future[Any]]] = deque()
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


def describe_entrant(entrant: Entrant, style: dict[str, Any] | None = None) -> dict[str, Any]:
    """Return an entrant's entry in `Results.policies`."""
    return {
        "policy": entrant.label,
        "version": entrant.version,
        "sha256": entrant.sha256,
        "style": style,
    }


class TournamentRunner(Runner):
    """Plays the matches of a schedule."""

    def __init__(self, schedule: Schedule, outputs: Outputs) -> None:
        super().__init__(schedule.entrants, outputs)
        self._schedule = schedule
        self._match_records: list[MatchRecord] = []

    def prepare(self, backend: Backend, options: ResumeOptions, cleanup: ExitStack) -> None:
        if self.folder:
            self._check_setup(self.folder)
        schedule, rules = self._schedule, self._schedule.template.rules
        for number, match in enumerate(schedule.matches):
            record = MatchRecord(
                f"match{number}",
                Totals(match, len(schedule.template.games), rules.players),
                next(schedule.chunks(number, first_game=0)),
                self.folder,
                self.outputs.spool_folder,
            )
            cleanup.callback(record.close)
            self._match_records.append(record)
        self.outputs.check_replays(self._match_records, rules)
        if self.folder:
            self._resume(self.folder, backend, options)
        self.outputs.prepare()
        self._started = time.monotonic()

    def run(self, backend: Backend, progress: ProgressCallback) -> None:
        jobs = (
            (number, ChunkJob(chunk))
            for number in self._schedule.order_of_play()
            for chunk in self._schedule.chunks(number, self._match_records[number].totals.played)
        )
        progress(*self._count_games())
        for number, job, result in run_in_order(jobs, backend, self.failures):
            if isinstance(result, FailedMove):
                self.failures[number] = result.as_failure([side.label for side in job.chunk.sides])
            else:
                self._match_records[number].add(job.chunk, result)
            progress(*self._count_games())

    def results(self) -> Results:
        schedule, template, entrants = self._schedule, self._schedule.template, self.entrants
        requested = [record.totals for record in self._finished_requested_records()]
        anchor_records = self._match_records[schedule.n_requested :]
        anchoring = [record.totals for record in anchor_records if record.finished]
        anchor = [entrant.version for entrant in entrants].index(ANCHOR)
        games_done, games_in_all = self._count_games()
        gains = self._gains(requested)
        has_gain = gains and gains[0].policy == entrants[0].label and not gains[0].partial
        suite = suites.SUITES.get(schedule.suite or "")
        return Results(
            suite=schedule.suite,
            rules=asdict(template.rules),
            seed=template.seed,
            mixed=schedule.mixed,
            luck=luck.VERSION if template.luck else None,
            versions=resume.result_versions(entrants, self.folder),
            # The anchor's games are left out of the style, or one policy's would be unlike the
            # rest.
            policies=[
                describe_entrant(entrant, totals.overall_style(requested, index))
                for index, entrant in enumerate(entrants)
            ],
            pairings=self._pairings(requested),
            anchor_pairings=self._pairings(anchoring),
            ratings=totals.compute_ratings(requested + anchoring, entrants, anchor),
            failures=list(self.failures.values()),
            interrupted=games_done < games_in_all,
            analysis=template.analyst,
            worst_moves=self._worst_moves(requested),
            timings=self._timings(requested + anchoring),
            gain=gains[0].gain if gains and has_gain else None,
            gains=gains,
            baseline=None if schedule.baseline is None else entrants[schedule.baseline].label,
            quick=suite is not None and len(template.games) != suite.games,
        )

    def csv_rows(self) -> Iterator[bytes]:
        yield CSV_HEADER
        for record in self._finished_requested_records():
            yield from record.csv_rows()

    def replays(self) -> Iterator[tuple[str, Replay]]:
        for record in self._finished_requested_records():
            yield from record.replays(self._schedule.template.rules)

    def _check_setup(self, folder: ResumableFolder) -> None:
        """Adopt the folder's labels for the entrants, and check that it holds this tournament."""
        entrants = resume.with_saved_labels(self.entrants, folder)
        self.entrants, self._schedule = entrants, replace(self._schedule, entrants=entrants)
        setup = self._schedule.setup()
        del setup["hashes"]  # `check_tournament` compares the policies, and can say what changed
        folder.check_setup(setup, {"rules": asdict(Rules()), "analyst": migrations.FIRST_CHAMPION})

    def _resume(self, folder: ResumableFolder, backend: Backend, options: ResumeOptions) -> None:
        """Check that the saved games may be reused, and then record this command's setup."""
        schedule = self._schedule
        prompt = resume.tournament_prompt(schedule, self._match_records, folder, options)
        resume.check_tournament(schedule, self._match_records, folder, backend, options)
        versions = resume.library_versions(self.entrants)
        resume.note_version_changes(folder, versions)
        folder.begin(schedule.setup() | {"versions": versions, "champion": NEWEST_CHAMPION})
        folder.update_setup(**prompt)
        resume.record_sources(self.entrants, folder)

    def _finished_requested_records(self) -> list[MatchRecord]:
        return [
            record
            for record in self._match_records[: self._schedule.n_requested]
            if record.finished
        ]

    def _count_games(self) -> tuple[int, int]:
        """Return the games done and the games in all. A failed match counts as done."""
        games = len(self._schedule.template.games)
        done = [
            games if number in self.failures else record.totals.played
            for number, record in enumerate(self._match_records)
        ]
        return sum(done), games * len(done)

    def _timings(self, matches: Sequence[Totals]) -> dict[str, Any]:
        """Return `Results.timings`. With a folder, it also counts the reused and the new games."""
        indices = range(len(self.entrants))
        timings = {
            "seconds": time.monotonic() - self._started,
            "seconds_per_move": [totals.seconds_per_move(matches, index) for index in indices],
        }
        if self.folder:
            reused = sum(record.reused for record in self._match_records)
            played = sum(record.totals.played for record in self._match_records)
            timings |= {"reused_games": reused, "new_games": played - reused}
        return timings

    def _pairings(self, matches: Sequence[Totals]) -> list[Pairing]:
        """Return a pairing for each pair of sides in each of these matches."""
        return [
            match.pairing(side, other, self.entrants, self._schedule.template)
            for match in matches
            for side, other in itertools.combinations(range(len(match.entrants)), 2)
        ]

    def _gains(self, matches: Sequence[Totals]) -> list[Gains] | None:
        """Return each policy's gains over the baseline, or None if there is no baseline."""
        schedule = self._schedule
        if schedule.baseline is None:
            return None
        labels = [entrant.label for entrant in self.entrants]
        opponents = sorted({opponent for _, opponent in schedule.matches[: schedule.n_requested]})
        if schedule.suite is None:
            names = [labels[opponent] for opponent in opponents]
            panel = Panel(names, {ALL_OPPONENTS: names})
        else:
            panel = suites.panel_of(suites.OPPONENTS[schedule.suite]())
        name_of = dict(zip(opponents, panel.names, strict=True))
        by_policy: dict[str, dict[str, Totals]] = {}
        for match in matches:
            policy, opponent = match.entrants
            by_policy.setdefault(labels[policy], {})[name_of[opponent]] = match
        rounds = schedule.template.rules.rounds
        return totals.gains_of_policies(by_policy, labels[schedule.baseline], panel, rounds)

    def _worst_moves(self, matches: Sequence[Totals]) -> list[WorstMove] | None:
        """Return the worst moves that rollouts confirm, or None if there is no analysis."""
        template = self._schedule.template
        if not template.analyst:
            return None
        moves = (move for match in matches for move in match.worst)
        return confirm_worst_moves(get_analyst(template.analyst), moves, template.rules)
