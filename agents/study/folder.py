"""A study's folder: the runs that it keeps, and their policies."""

import hashlib
import re
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from ripple_env.core.errors import BadValue
from ripple_env.core.files import write_atomically

from ..jobs.kept import KeptWork, remove_drafts
from .results import Run
from .testing import score_of
from .trial import Outcome, Trial

POLICY_FOLDER = "policies"
_NAME_LENGTH = 40


class Record(NamedTuple):
    run: Run
    versions: dict[str, str]
    seconds: float
    test_seconds: float


def key_of(algorithm: str, task: str, seed: int) -> str:
    """A run's name, which any file system takes."""
    readable = re.sub(r"[^a-z0-9_]+", "-", algorithm.lower()).strip("-")[-_NAME_LENGTH:]
    if readable != algorithm:
        readable += "-" + hashlib.sha256(ascii(algorithm).encode()).hexdigest()[:8]
    return f"{readable.lstrip('-')}-{task}-seed{seed}"


class StudyFolder:
    """`records` has the runs that are kept, and those that have failed since it was opened."""

    def __init__(self, kept: KeptWork) -> None:
        self._kept = kept
        self.records = {name: self._read(name) for name in kept.names()}

    def begin(self) -> None:
        self._kept.begin()
        remove_drafts(self._kept.folder / POLICY_FOLDER)

    def add(self, trial: Trial, outcome: Outcome) -> Run:
        """Take a run's outcome, and keep it unless it failed."""
        key = key_of(trial.entry.name, trial.task, trial.seed)
        run = Run(
            trial.entry.name,
            trial.task,
            trial.seed,
            None,
            None,
            outcome.curve,
            trial.entry.sha256,
            overran=outcome.overran,
            error=outcome.error,
            traceback=outcome.traceback,
        )
        if outcome.policy is not None and run.error is None:
            run = replace(run, policy=f"{POLICY_FOLDER}/{key}.pkl")
            (self._kept.folder / POLICY_FOLDER).mkdir(exist_ok=True)
            write_atomically(self._kept.folder / str(run.policy), outcome.policy)
        record = Record(_scored(run), outcome.versions, outcome.seconds, outcome.test_seconds)
        if run.error is None:
            self._kept.write(key, record._asdict() | {"run": asdict(record.run)}, {})
        self.records[key] = record
        return record.run

    def remove(self, key: str) -> None:
        self._kept.path(f"{key}.npz").unlink()
        (self._kept.folder / POLICY_FOLDER / f"{key}.pkl").unlink(missing_ok=True)
        del self.records[key]

    def _read(self, name: str) -> Record:
        saved: Any = self._kept.read(name)
        try:
            run, *rest = (saved.meta[field] for field in Record._fields)
            return Record(_scored(Run(**run)), *rest)
        except (KeyError, TypeError, IndexError) as error:
            raise BadValue(f"{self._kept.path(name)}.npz is damaged ({error!r})") from None


def _scored(run: Run) -> Run:
    curve = [point | {"score": score_of(run.task, point["margin"])} for point in run.curve]
    if run.error is not None:
        return replace(run, curve=curve)
    return replace(run, curve=curve, score=curve[-1]["score"], margin=curve[-1]["margin"])
