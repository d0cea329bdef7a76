"""The suite `positions-v0`: ask for one move in each frozen position, and score what it loses."""

import csv
import io
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ripple_env.core.actions import ACTIONS
from ripple_env.core.types import Array
from ripple_env.policies.seating import NO_POLICY

from ..analysis import frozen
from ..analysis.mistakes import FOR_THE_WIN, MISTAKE_KINDS, classify_mistakes
from ..jobs.backends import Backend
from ..policies.journal import Journal, JournalledPolicy
from ..policies.loading import load
from ..reports.tables import CSV_BOM, escape_for_csv
from ..storage.resuming import ResumeOptions
from . import resume, statistics
from .entrants import Entrant
from .findings import PositionScore
from .outputs import Outputs
from .referee import FailedMove, JobAborted, JobReferee, RefereedJob
from .results import Results
from .runner import ProgressCallback, Runner, describe_entrant, run_in_order

_POSITIONS_PER_JOB = 50
_MAX_LOSS = 10**4  # it only keeps the interval of a single deal finite


class Answers(NamedTuple):
    """A policy's moves in some positions, and what they cost."""

    actions: Array
    calls: int
    fallbacks: int
    seconds: float


@dataclass(frozen=True)
class PositionsJob(RefereedJob):
    """The job of asking one policy for its moves in a range of the suite's positions."""

    entrant: Entrant
    positions: range
    move_timeout: float | None
    journal: Path | None

    def is_saved(self) -> bool:
        """Return whether the journal already holds a move for each of the positions."""
        return len(Journal(self.journal)) >= len(self.positions)

    def run(self, status: Array) -> Answers | FailedMove:
        suite, journal = frozen.frozen_positions(), Journal(self.journal)
        games = suite.games(self.positions)

        def actions_of(row: int) -> list[int]:
            return list(map(int, suite.actions[self.positions[row], : games.moves_played(row)]))

        sides = np.zeros((len(games), games.seats), np.int64)
        referee = JobReferee([self.entrant], games, sides, status, self.move_timeout, actions_of)
        seated = np.where(np.arange(games.seats) == games.movers[:, None], 0, NO_POLICY)
        batches = [games.all_rows] if self.entrant.is_batched else games.all_rows[:, None]
        actions = np.empty(len(games), np.int64)
        try:
            policy = referee.make(0, int(games.movers[0]))
            if self.entrant.is_text:
                policy = JournalledPolicy(policy, journal)
            for rows in batches:
                referee.seating.start(games, rows, [policy], seated[rows])
                actions[rows] = referee.actions(rows)
        except JobAborted as error:
            return error.failed_move
        journal.save()
        return Answers(actions, journal.calls, journal.fallbacks, float(referee.seconds[0]))


class PositionsRunner(Runner):
    """Asks each policy about the suite's first `count` positions.

    Only text policies' decisions are saved, in the folder `journals`. Others are asked again.
    """

    def __init__(
        self,
        entrants: Sequence[Entrant],
        outputs: Outputs,
        count: int,
        move_timeout: float | None,
        journals: Path | None,
    ) -> None:
        super().__init__(entrants, outputs)
        self._count = count
        self._move_timeout = move_timeout
        self._journals = journals
        self._labels: list[str] = []  # of all the policies that the folder has known
        self._answers: list[list[Answers]] = [[] for _ in entrants]
        self._started = time.monotonic()

    def prepare(self, backend: Backend, options: ResumeOptions, cleanup: ExitStack) -> None:
        """Check the policies that have saved moves, and add any new ones to the folder."""
        folder = self.folder
        if folder is None:
            return
        folder.check_setup({"suite": frozen.NAME}, defaults={})
        self.entrants = entrants = resume.with_saved_labels(self.entrants, folder)
        known, started = folder.setup.get("policies", []), resume.names_with_saved_work(folder)
        saved = [label for number, label in enumerate(known) if f"policy{number}" in started]
        self._labels = list(dict.fromkeys([*known, *(entrant.label for entrant in entrants)]))
        prompt = {}
        if any(entrant.is_text for entrant in entrants):
            asks_more = any(job.entrant.is_text and not job.is_saved() for _, job in self._jobs())
            prompt["prompt"] = resume.prompt_version(folder, options, bool(saved), asks_more)
        with_saved_moves = [entrant for entrant in entrants if entrant.label in saved]
        resume.check_sources(with_saved_moves, folder, options)
        folder.begin({"suite": frozen.NAME})
        folder.update_setup(policies=self._labels, **prompt)
        resume.record_sources(entrants, folder)

    def run(self, backend: Backend, progress: ProgressCallback) -> None:
        for number, job, result in run_in_order(self._jobs(), backend, self.failures):
            if isinstance(result, FailedMove):
                self.failures[number] = result.as_failure([job.entrant.label])
            else:
                self._answers[number].append(result)
            progress(number * self._count + job.positions.stop, len(self.entrants) * self._count)

    def results(self) -> Results:
        seconds = time.monotonic() - self._started
        scorer, answers = PositionScorer(self._count), self._complete_answers()
        actions = {label: answer.actions for label, answer in answers.items()}
        scores: list[PositionScore] = []
        seconds_per_move: list[float | None] = []
        for entrant in self.entrants:
            answer = answers.get(entrant.label)
            seconds_per_move.append(None if answer is None else answer.seconds / self._count)
            if answer is None:
                continue
            score = scorer.score(entrant.label, actions)
            if entrant.is_text:
                invalid = answer.fallbacks / self._count
                score = replace(score, invalid_replies=invalid, calls=answer.calls)
            scores.append(score)
        return Results(
            suite=frozen.NAME,
            rules=asdict(frozen.RULES),
            seed=frozen.FIRST_SEED,
            mixed=False,
            luck=None,
            versions=resume.result_versions(self.entrants, self.folder),
            policies=[describe_entrant(entrant) for entrant in self.entrants],
            pairings=[],
            anchor_pairings=[],
            ratings=[],
            failures=list(self.failures.values()),
            interrupted=len(scores) + len(self.failures) < len(self.entrants),
            timings={"seconds": seconds, "seconds_per_move": seconds_per_move},
            positions=self._count,
            position_baselines=scorer.baseline_losses(),
            position_loss=scores[0].loss if self.entrants[0].label in answers else None,
            position_scores=scores,
        )

    def csv_rows(self) -> list[bytes]:
        """Return a row for each move of each policy, with the points that this one move loses."""
        suite, text = frozen.frozen_positions(), io.StringIO()
        table = csv.writer(text)
        table.writerow(["policy", "position", "seed", "move", "action", "best", "loss"])
        for label, answers in self._complete_answers().items():
            for row, action in enumerate(answers.actions):
                position = row, suite.seeds[row], suite.moves[row] + 1
                loss = f"{suite.losses[row, action]:.3f}"
                table.writerow([escape_for_csv(label), *position, action, suite.best[row], loss])
        return [(CSV_BOM + text.getvalue()).encode()]

    def _jobs(self) -> Iterator[tuple[int, PositionsJob]]:
        """Yield each job, with the number of its policy."""
        for number, entrant in enumerate(self.entrants):
            for start in range(0, self._count, _POSITIONS_PER_JOB):
                journal = None
                if self._journals:
                    saved_number = self._labels.index(entrant.label)
                    journal = self._journals / f"policy{saved_number}-from{start}.npz"
                positions = range(start, min(start + _POSITIONS_PER_JOB, self._count))
                yield number, PositionsJob(entrant, positions, self._move_timeout, journal)

    def _complete_answers(self) -> dict[str, Answers]:
        """Return the joined answers of each policy that has finished every position, by label."""
        complete = {}
        for entrant, parts in zip(self.entrants, self._answers, strict=True):
            if sum(len(part.actions) for part in parts) == self._count:
                complete[entrant.label] = Answers(
                    np.concatenate([part.actions for part in parts]),
                    calls=sum(part.calls for part in parts),
                    fallbacks=sum(part.fallbacks for part in parts),
                    seconds=sum(part.seconds for part in parts),
                )
        return complete


class PositionScorer:
    """Scores moves on the suite's first `count` positions, in points per round."""

    def __init__(self, count: int) -> None:
        suite = frozen.frozen_positions()
        self._games, self._best = suite.games(range(count)), suite.best[:count]
        self._losses = suite.losses[:count] * suite.decisions_per_round
        self._deals = np.unique(suite.seeds[:count], return_inverse=True)[1]
        masks = self._games.action_masks()
        champions_moves = load(frozen.CHAMPION)._act_in_games(self._games, self._games.all_rows)
        # A prompt lists the moves in the order of their actions.
        self._baselines = {
            frozen.CHAMPION: self._losses_of(champions_moves),
            "first move": self._losses_of(masks.argmax(axis=1)),
            "last move": self._losses_of(ACTIONS - 1 - masks[:, ::-1].argmax(axis=1)),
            "random move": self._losses.mean(axis=1, where=masks.astype(bool)),
        }

    def baseline_losses(self) -> dict[str, list[float]]:
        """Return the loss of the champion, and of each baseline that ignores the cards."""
        return {name: self._mean(losses) for name, losses in self._baselines.items()}

    def score(self, policy: str, actions: Mapping[str, Array]) -> PositionScore:
        """Score one policy. `actions` has the moves of every policy, by label."""
        losses = self._losses_of(actions[policy])
        kinds = classify_mistakes(self._games, self._games.all_rows, actions[policy], self._best)
        mistakes = {
            kind: self._mean(losses * (kinds == index))
            for index, kind in enumerate(MISTAKE_KINDS)
            if kind != FOR_THE_WIN
        }
        return PositionScore(
            policy,
            len(losses),
            self._mean(losses),
            dict(sorted(mistakes.items(), key=lambda item: -item[1][0])),
            lead_over={
                other: self._mean(self._losses_of(moves) - losses)
                for other, moves in actions.items()
                if other != policy
            },
            lead_over_baselines={
                name: self._mean(baseline - losses) for name, baseline in self._baselines.items()
            },
        )

    def _losses_of(self, actions: Array) -> Array:
        losses: Array = self._losses[self._games.all_rows, actions]
        return losses

    def _mean(self, values: Array) -> list[float]:
        """Return the mean over positions, with an interval that counts each deal as one sample."""
        sums, counts = np.bincount(self._deals, values), np.bincount(self._deals)
        value, interval = statistics.ratio_of_sums(sums, counts, _MAX_LOSS)
        return [value, *interval]
