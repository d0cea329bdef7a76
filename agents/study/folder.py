"""A study's folder: its saved runs, and their policies."""

import hashlib
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ripple_env.core.errors import RippleValueError
from ripple_env.core.files import write_atomically

from ..policies.pickled import add_trailer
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
    """A run as the folder saves it, with how and when it was made."""

    run: Run
    versions: dict[str, str]
    seconds: float  # of wall time, as `test_seconds` are
    test_seconds: float
    budget: int | None = None
    source: str | None = None  # the algorithm's file, from the study's folder
    generation: int = 0  # each command's runs have a higher one
    version: int = 0  # of a built-in algorithm
    sources: dict[str, str] = field(default_factory=dict)  # see `Sources.hashes`
    cpu_seconds: float | None = None  # of learning, without the tests

    @property
    def mark(self) -> str:
        """An identifier that is shared by the runs of one command, with one version of the code."""
        return f"{self.run.sha256}/{self.generation}" if self.generation else str(self.run.sha256)


def run_key(algorithm: str, task: str, seed: int) -> str:
    """Return a run's name, in a form that any file system accepts."""
    algorithm = migrations.algorithm_in_file_names(algorithm)
    readable = re.sub(r"[^a-z0-9_]+", "-", algorithm.lower()).strip("-")[-_NAME_LENGTH:]
    if readable != algorithm:
        readable += "-" + hashlib.sha256(ascii(algorithm).encode()).hexdigest()[:8]
    return f"{readable.lstrip('-')}-{task}-seed{seed}"


class StudyFolder:
    """The runs in a study's folder, by their keys.

    `scored` and `failed` are separate, so that a failure never replaces a score. `write_errors` has
    the error for each policy that could not be saved.
    """

    def __init__(self, storage: ResumableFolder) -> None:
        self.storage, self.path = storage, storage.folder
        self.write_errors: list[Exception] = []
        self.scored = {key: self._read_record(key, key) for key in storage.names()}
        failed = {
            key: self._read_record(f"{FAILED_FOLDER}/{key}", key)
            for key in storage.names(FAILED_FOLDER)
        }
        # A kill may come between saving a score and deleting the failure that it replaces.
        self.failed = {
            key: record for key, record in failed.items() if not self._is_superseded(key, record)
        }
        self.generation = max((record.generation + 1 for record in self.records), default=0)

    @property
    def records(self) -> list[Record]:
        return [*self.scored.values(), *self.failed.values()]

    def begin(self, steps: int) -> None:
        """Prepare the folder for writing, and record the budget if the folder is new."""
        self.storage.begin({"steps": steps})
        remove_temp_files(self.path / POLICY_FOLDER)
        remove_temp_files(self.storage.path(FAILED_FOLDER))

    def add(self, trial: Trial, result: TrialResult) -> Run:
        """Save the result of a trial, and return it as a run."""
        source = trial.entry.source
        run = Run(
            trial.entry.name,
            trial.task,
            trial.seed,
            None,
            None,
            result.curve,
            trial.entry.sha256,
            overran=result.overran is not None,
            error=result.error,
            traceback=result.traceback,
            details=result.details,
            limit_passed=result.overran,
            simulated=result.simulated,
            simulated_per_move=result.simulated_per_move,
            settings=trial.entry.settings,
            forbidden_policy=result.forbidden_policy,
        )
        record = Record(
            _with_scores(run),
            trial.entry.sources.versions | result.versions,
            result.seconds,
            result.test_seconds,
            trial.steps,
            source and self.path_to(source[0]),
            self.generation,
            migrations.ALGORITHM_VERSIONS.get(trial.entry.name, 0),
            trial.entry.sources.hashes,
            result.cpu_seconds,
        )
        if run.error is not None:
            heading = f"{run.algorithm} on {run.task}, seed {run.seed} failed: {run.error}"
            self.storage.log_error(heading, run.details)
        return self.store(record, result.policy and add_trailer(result.policy))

    def path_to(self, file: Path) -> str:
        """Return the path from this folder to a file, so that the two can move together."""
        try:
            return os.path.relpath(file, self.path.resolve())
        except ValueError:  # on Windows, they are on different drives
            return str(file)

    def store(self, record: Record, policy: bytes | None) -> Run:
        """Save a record and its policy's file. What they replace is removed only afterwards."""
        key = run_key(record.run.algorithm, record.run.task, record.run.seed)
        if record.run.error is not None:
            self.write_record(record)
            return record.run
        name, record = (
            f"{POLICY_FOLDER}/{key}.pkl",
            replace(record, run=replace(record.run, policy=None)),
        )
        if key in self.scored:
            self.write_record(record)  # first, so that the old score never gets the new policy
            if policy is None:
                (self.path / name).unlink(missing_ok=True)
        if policy is not None and self._write_policy(name, policy):
            record = replace(record, run=replace(record.run, policy=name))
        self.write_record(record)
        self.storage.path(f"{FAILED_FOLDER}/{key}.npz").unlink(missing_ok=True)
        self.failed.pop(key, None)
        return record.run

    def write_record(self, record: Record) -> None:
        """Write a run's record, among the scores or the failures."""
        key = run_key(record.run.algorithm, record.run.task, record.run.seed)
        has_failed = record.run.error is not None
        self.storage.write(f"{FAILED_FOLDER}/{key}" if has_failed else key, to_json(record), {})
        (self.failed if has_failed else self.scored)[key] = record

    def _write_policy(self, name: str, content: bytes) -> bool:
        """Write a policy's file, and return whether that worked."""
        try:
            (self.path / POLICY_FOLDER).mkdir(exist_ok=True)
            write_atomically(self.path / name, content)
        except OSError as error:
            self.write_errors.append(error)
            return False
        return True

    def _is_superseded(self, key: str, failure: Record) -> bool:
        """Return whether a failed run has been retried with success, by the same or later code."""
        score = self.scored.get(key)
        if score is None:
            return False
        return score.mark == failure.mark or score.generation > failure.generation

    def _read_record(self, name: str, key: str) -> Record:
        """Read a saved run, and check that it belongs to this folder under this key."""
        saved: Any = self.storage.read(name)
        with reporting_damage(f"{self.storage.path(name)}.npz"):
            meta = migrations.upgrade_study_record(saved.meta, _hash_settings)
            run = _with_scores(from_json(Run, meta["run"]))
            run = replace(
                run,
                algorithm=migrations.versioned_algorithm_name(
                    run.algorithm, meta.get("version", 0)
                ),
                settings=redact_settings(run.settings),
            )
            record = from_json(Record, meta | {"run": run})
        budget = self.storage.setup.get("steps")
        if run_key(run.algorithm, run.task, run.seed) != key or record.budget not in (None, budget):
            raise self.storage.foreign_file_error(name)
        if run.policy not in (None, f"{POLICY_FOLDER}/{key}.pkl"):
            raise RippleValueError(
                f"{self.storage.path(name)}.npz is damaged: its policy is {run.policy!r}"
            )
        return record


def _with_scores(run: Run) -> Run:
    """Return the run with a score at each point of its curve, and as its result."""
    curve = [point | {"score": score_of(run.task, point["margin"])} for point in run.curve]
    if run.error is not None:
        return replace(run, curve=curve)
    return replace(run, curve=curve, score=curve[-1]["score"], margin=curve[-1]["margin"])


def _hash_settings(settings: dict[str, Any] | None) -> dict[str, str]:
    return settings_hashes(redact_settings(settings))
