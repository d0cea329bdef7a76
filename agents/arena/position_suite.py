"""`--suite positions-v0`: one move in each of some frozen positions, and what the moves lose."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ripple_env.core.types import Array
from ripple_env.policies.seating import NO_POLICY

from ..analysis import frozen
from ..jobs import backends, stopping
from ..jobs.job import catch_interruptions
from ..storage.folder import ResumableFolder
from ..storage.resuming import ResumeOptions
from . import position_report, resume
from .chunk import FailedMove
from .entrants import Entrant, inputs_of
from .findings import Failure
from .journal import Journal, Journalled
from .outputs import Outputs
from .position_scores import PositionScorer
from .referee import JobAborted, JobReferee, RefereedJob
from .results import Results
from .runner import finish, in_order
from .schedule import versions_of

_BATCH = 50  # positions


class Answers(NamedTuple):
    actions: Array
    calls: int
    fallbacks: int
    seconds: float


@dataclass(frozen=True)
class PositionsJob(RefereedJob):
    entrant: Entrant
    positions: range
    move_timeout: float | None
    journal: Path | None

    def is_saved(self) -> bool:
        """Does the journal hold a move for each of the positions?"""
        return len(Journal(self.journal)) >= len(self.positions)

    def run(self, status: Array) -> Answers | FailedMove:
        suite, journal = frozen.frozen_positions(), Journal(self.journal)
        games = suite.games(self.positions)

        def actions_of(row: int) -> list[int]:
            return list(map(int, suite.actions[self.positions[row], : games.moves_played(row)]))

        sides = np.zeros((len(games), games.seats), np.int64)
        referee = JobReferee([self.entrant], games, sides, status, self.move_timeout, actions_of)
        seated = np.where(np.arange(games.seats) == games.movers[:, None], 0, NO_POLICY)
        actions = np.empty(len(games), np.int64)
        try:
            policy = referee.make(0, int(games.movers[0]))
            policy = Journalled(policy, journal) if self.entrant.is_text else policy
            for rows in [games.all_rows] if self.entrant.batched else games.all_rows[:, None]:
                referee.seating.start(games, rows, [policy], seated[rows])
                actions[rows] = referee.actions(rows)
        except JobAborted as failure:
            return failure.fault
        journal.save()
        return Answers(actions, journal.calls, journal.fallbacks, float(referee.seconds[0]))


class Request(NamedTuple):
    entrants: Sequence[Entrant]
    positions: int
    move_timeout: float | None
    journals: Path | None  # their folder

    def jobs(self, saved_labels: Sequence[str]) -> Iterator[tuple[int, PositionsJob]]:
        """A policy's journals are named by its place among the folder's labels."""
        for number, entrant in enumerate(self.entrants):
            name = f"policy{saved_labels.index(entrant.label)}" if self.journals else None
            for start in range(0, self.positions, _BATCH):
                journal = self.journals and self.journals / f"{name}-from{start}.npz"
                part = range(start, min(start + _BATCH, self.positions))
                yield number, PositionsJob(entrant, part, self.move_timeout, journal)


def carry_out(
    request: Request,
    backend: contextlib.AbstractContextManager[backends.Backend],
    outputs: Outputs,
    progress: Callable[[int, int], None],
    reuse: ResumeOptions,
) -> Results:
    """Only text policies' decisions are kept in `outputs.out`. Others are asked again."""
    entrants, count = request.entrants, request.positions
    outputs.check(inputs_of(entrants))
    started, errors, failures = time.monotonic(), list[Exception](), dict[int, Failure]()
    answers: list[list[Answers]] = [[] for _ in entrants]
    with contextlib.ExitStack() as stack:
        running = stack.enter_context(backend)
        kept = ResumableFolder(outputs.out, "tournament") if outputs.out else None
        if kept:
            stack.enter_context(kept.opened())
            entrants = _resume(request, kept, reuse)
        jobs = request._replace(entrants=entrants).jobs(kept.setup["policies"] if kept else [])
        with catch_interruptions(errors):
            for number, asked, result in in_order(jobs, running, failures):
                if isinstance(result, FailedMove):
                    failures[number] = result.as_failure([entrants[number].label])
                else:
                    answers[number].append(result)
                progress(number * count + asked.positions.stop, len(entrants) * count)
        with stopping.deferred():
            joined = {
                number: Answers(np.concatenate(actions), *map(sum, rest))
                for number, parts in enumerate(answers)
                if sum(len(part.actions) for part in parts) == count
                for actions, *rest in [zip(*parts, strict=True)]
            }
            seconds = time.monotonic() - started
            results = _results(entrants, joined, [*failures.values()], count, seconds, kept)
            moves = {entrants[number].label: each.actions for number, each in joined.items()}
            errors += outputs.write_files(
                results,
                [position_report.csv_rows(moves)],
                functools.partial(position_report.write_page, results),
            )
    return finish(results, errors, kept)


def _resume(request: Request, kept: ResumableFolder, reuse: ResumeOptions) -> list[Entrant]:
    """Check the policies that have saved moves, and add any new ones to the folder."""
    kept.check_setup({"suite": frozen.NAME}, defaults={})
    entrants = resume.with_saved_labels(request.entrants, kept)
    labels, begun = kept.setup.get("policies", []), resume.with_saved_work(kept)
    saved = [label for number, label in enumerate(labels) if f"policy{number}" in begun]
    labels = list(dict.fromkeys([*labels, *(entrant.label for entrant in entrants)]))
    prompt = {}
    if any(entrant.is_text for entrant in entrants):
        jobs = request._replace(entrants=entrants).jobs(labels)
        asks_more = any(job.entrant.is_text and not job.is_saved() for _, job in jobs)
        prompt["prompt"] = resume.prompt_version(kept, reuse, bool(saved), asks_more)
    resume.check_sources([entrant for entrant in entrants if entrant.label in saved], kept, reuse)
    kept.begin({"suite": frozen.NAME})
    kept.update_setup(policies=labels, **prompt)
    resume.record_sources(entrants, kept)
    return entrants


def _results(
    entrants: Sequence[Entrant],
    answers: dict[int, Answers],
    failures: list[Failure],
    count: int,
    seconds: float,
    kept: ResumableFolder | None,
) -> Results:
    scorer = PositionScorer(count)
    actions = {entrants[number].label: each.actions for number, each in answers.items()}
    scores = {}
    for number, each in answers.items():
        scores[number] = scorer.score(entrants[number].label, actions)
        if entrants[number].is_text:
            invalid = each.fallbacks / count
            scores[number] = replace(scores[number], invalid_replies=invalid, calls=each.calls)
    per_move = {number: each.seconds / len(each.actions) for number, each in answers.items()}
    return Results(
        suite=frozen.NAME,
        rules=asdict(frozen.RULES),
        seed=frozen.FIRST_SEED,
        mixed=False,
        luck=None,
        versions=versions_of(entrants, kept),
        policies=[
            {"policy": each.label, "version": each.version, "sha256": each.sha256, "style": None}
            for each in entrants
        ],
        pairings=[],
        anchor_pairings=[],
        ratings=[],
        failures=failures,
        interrupted=len(scores) + len(failures) < len(entrants),
        timings={
            "seconds": seconds,
            "seconds_per_move": [*map(per_move.get, range(len(entrants)))],
        },
        positions=count,
        position_baselines=scorer.baseline_losses(),
        position_loss=scores[0].loss if 0 in scores else None,
        position_scores=list(scores.values()),
    )
