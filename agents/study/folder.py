"""A study's folder: the runs that it keeps, and their policies."""

import hashlib
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ripple_env.core.errors import RippleValueError
from ripple_env.core.files import write_atomically

from ..policies.pickled import policy_file
from ..storage import migrations
from ..storage.folder import ResumableFolder, remove_temp_files, reporting_damage
from ..storage.json_files import from_json, to_json
from ..user_code.sources import redact_settings, settings_hashes
from .findings import Run
from .testing import score_of
from .trial import Trial, TrialResult

POLICY_FOLDER, FAILED_FOLDER = "policies", "failed"
_NAME_LENGTH = 40


@dataclass(frozen=True)
class Record:
    run: Run
    versions: dict[str, str]
    seconds: float  # of wall time, as `test_seconds` are
    test_seconds: float
    # Ripple 0.2 kept none of these.
    budget: int | None = None
    source: str | None = None  # the algorithm's file, from the study's folder
    # Ripple 0.3 kept none of these.
    generation: int = 0  # each command's runs have a higher one
    version: int = 0  # of a built-in algorithm
    sources: dict[str, str] = field(default_factory=dict)  # see `Sources.hashes`
    cpu_seconds: float | None = None  # of learning; Ripple 0.4 did not measure it

    @property
    def mark(self) -> str:
        """What the runs of one command have in common."""
        return f"{self.run.sha256}/{self.generation}" if self.generation else str(self.run.sha256)


def key_of(algorithm: str, task: str, seed: int) -> str:
    """A run's name, which any file system takes."""
    algorithm = migrations.algorithm_in_file_names(algorithm)
    readable = re.sub(r"[^a-z0-9_]+", "-", algorithm.lower()).strip("-")[-_NAME_LENGTH:]
    if readable != algorithm:
        readable += "-" + hashlib.sha256(ascii(algorithm).encode()).hexdigest()[:8]
    return f"{readable.lstrip('-')}-{task}-seed{seed}"


class StudyFolder:
    """A failure is kept apart from the scores, so that it never replaces one.

    `unwritten` has the error for each policy that could not be saved.
    """

    def __init__(self, kept: ResumableFolder) -> None:
        self.kept, self.path = kept, kept.folder
        self.unwritten: list[Exception] = []
        self.scored = {key: self._read(key, key) for key in kept.names()}
        failed = {
            key: self._read(f"{FAILED_FOLDER}/{key}", key) for key in kept.names(FAILED_FOLDER)
        }
        self.failed = {
            key: record
            for key, record in failed.items()  # a kill may come between a score and the tidying
            if (score := self.scored.get(key)) is None
            or (score.mark != record.mark and score.generation <= record.generation)
        }
        self.generation = max((record.generation + 1 for record in self.records), default=0)

    @property
    def records(self) -> list[Record]:
        return [*self.scored.values(), *self.failed.values()]

    def begin(self, steps: int) -> None:
        self.kept.begin({"steps": steps})
        remove_temp_files(self.path / POLICY_FOLDER)
        remove_temp_files(self.kept.path(FAILED_FOLDER))

    def add(self, trial: Trial, outcome: TrialResult) -> Run:
        """Keep a run. What it replaces is removed only once it is whole."""
        source = trial.entry.source
        run = Run(
            trial.entry.name,
            trial.task,
            trial.seed,
            None,
            None,
            outcome.curve,
            trial.entry.sha256,
            overran=outcome.overran is not None,
            error=outcome.error,
            traceback=outcome.traceback,
            details=outcome.details,
            limit_passed=outcome.overran,
            simulated=outcome.simulated,
            simulated_per_move=outcome.simulated_per_move,
            settings=trial.entry.settings,
            forbidden_policy=outcome.forbidden_policy,
        )
        record = Record(
            _scored(run),
            trial.entry.sources.versions | outcome.versions,
            outcome.seconds,
            outcome.test_seconds,
            trial.steps,
            source and self.path_to(source[0]),
            self.generation,
            migrations.ALGORITHM_VERSIONS.get(trial.entry.name, 0),
            trial.entry.sources.hashes,
            outcome.cpu_seconds,
        )
        if run.error is not None:
            heading = f"{run.algorithm} on {run.task}, seed {run.seed} failed: {run.error}"
            self.kept.log_error(heading, run.details)
        return self.store(record, outcome.policy and policy_file(outcome.policy))

    def path_to(self, file: Path) -> str:
        """The path from this folder to a file, so that the two can move together."""
        try:
            return os.path.relpath(file, self.path.resolve())
        except ValueError:  # on Windows, they are on different drives
            return str(file)

    def store(self, record: Record, policy: bytes | None) -> Run:
        """Keep a run's record, and the content of its policy's file."""
        key = key_of(record.run.algorithm, record.run.task, record.run.seed)
        if record.run.error is not None:
            self.keep(record)
            return record.run
        name, record = (
            f"{POLICY_FOLDER}/{key}.pkl",
            replace(record, run=replace(record.run, policy=None)),
        )
        if key in self.scored:
            self.keep(record)  # the score goes first, so that the old one never gets the new policy
            if policy is None:
                (self.path / name).unlink(missing_ok=True)
        if policy is not None and self._saved(name, policy):
            record = replace(record, run=replace(record.run, policy=name))
        self.keep(record)
        self.kept.path(f"{FAILED_FOLDER}/{key}.npz").unlink(missing_ok=True)
        self.failed.pop(key, None)
        return record.run

    def keep(self, record: Record) -> None:
        """Write a run's record, among the scores or the failures."""
        key = key_of(record.run.algorithm, record.run.task, record.run.seed)
        has_failed = record.run.error is not None
        self.kept.write(f"{FAILED_FOLDER}/{key}" if has_failed else key, to_json(record), {})
        (self.failed if has_failed else self.scored)[key] = record

    def _saved(self, name: str, content: bytes) -> bool:
        try:
            (self.path / POLICY_FOLDER).mkdir(exist_ok=True)
            write_atomically(self.path / name, content)
        except OSError as error:
            self.unwritten.append(error)
            return False
        return True

    def _read(self, name: str, key: str) -> Record:
        saved: Any = self.kept.read(name)
        with reporting_damage(f"{self.kept.path(name)}.npz"):
            meta = migrations.upgrade_study_record(saved.meta)
            run = _scored(from_json(Run, meta["run"]))
            run = replace(
                run,
                algorithm=migrations.versioned_algorithm_name(
                    run.algorithm, meta.get("version", 0)
                ),
                settings=redact_settings(run.settings),
            )
            if "sources" not in saved.meta:
                meta["sources"] |= settings_hashes(run.settings)
            record = from_json(Record, meta | {"run": run})
        budget = self.kept.setup.get("steps")
        if key_of(run.algorithm, run.task, run.seed) != key or record.budget not in (None, budget):
            raise self.kept.foreign_file_error(name)
        if run.policy not in (None, f"{POLICY_FOLDER}/{key}.pkl"):
            raise RippleValueError(
                f"{self.kept.path(name)}.npz is damaged: its policy is {run.policy!r}"
            )
        return record


def _scored(run: Run) -> Run:
    curve = [point | {"score": score_of(run.task, point["margin"])} for point in run.curve]
    if run.error is not None:
        return replace(run, curve=curve)
    return replace(run, curve=curve, score=curve[-1]["score"], margin=curve[-1]["margin"])
