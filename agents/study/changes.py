"""Which of a folder's runs an algorithm made as it is now, and which came from earlier code."""

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from ripple_env.core.errors import BadValue

from ..arena.identity import reading
from ..user_code.fingerprint import Fingerprint, listed
from .entries import Entry
from .findings import Run
from .folder import Record, StudyFolder
from .repeat import KeptRun
from .trial import Trial, TrialResult, edited_since_start

# In `setup.json`. For each algorithm, it numbers the marks of runs that are waiting to be redone.
OUTDATED = "outdated"


class History:
    """One algorithm's kept runs, beside its code. Only `confirm` changes the folder.

    Runs of one generation were made by the same behaviour, so one of them is started again for all.
    """

    def __init__(
        self,
        entry: Entry,
        folder: StudyFolder,
        given: Collection[str],
        changed: str | None,
        wanted: Collection[tuple[str, int]],
    ) -> None:
        """`given` has this command's algorithms' names, and `wanted` its tasks and seeds."""
        self._folder, self._own = folder, entry.fingerprint
        self._changed, self._wanted = changed, wanted
        self.entry = replace(entry, name=self._kept_name(entry, given))
        kept = [record for record in folder.records if record.run.algorithm == self.entry.name]
        self.generation = max((record.generation + 1 for record in kept), default=0)  # of new runs
        self.outdated: dict[str, int] = {}
        self._matching: list[Record] = []
        for record, names in zip(kept, self._differences(kept), strict=True):
            if names:
                self._set_apart(record, f"{listed(names)} changed")
            elif record.run.error is None and changed != "keep":
                self._matching.append(record)

    def repeats(self, steps: int) -> dict[int, Trial]:
        """By generation, the runs to start again."""
        trials: dict[int, Trial] = {}
        for record in sorted(self._matching, key=lambda each: -each.run.seed):
            run = record.run
            first = [
                record.run.curve[0]["margin"]
                for record in self._matching
                if record.run.task == run.task
            ]
            spread, fingerprint = max(first) - min(first), self._fingerprint_of(record)
            kept = KeptRun(run.curve, spread, record.rounding, fingerprint, record.hints or {})
            trials[record.generation] = Trial(self.entry, run.task, run.seed, steps, kept)
        return trials

    def judge(self, generation: int, trial: Trial, outcome: TrialResult) -> None:
        if outcome.error is not None:
            cause = f"started again on {trial.task}, seed {trial.seed}, {outcome.error}"
            for record in [record for record in self._matching if record.generation == generation]:
                self._matching.remove(record)
                self._set_apart(record, cause, outcome.traceback)

    def confirm(self) -> None:
        """Make one generation of the runs that have repeated, which the new ones will join."""
        self.generation = min(
            (record.generation for record in self._matching), default=self.generation
        )
        for record in self._matching:
            known = self.entry.fingerprint.including(self._fingerprint_of(record) or self._own)
            self.entry = replace(self.entry, fingerprint=known)
            fingerprint = record.fingerprint or self._own.as_json()  # so that later edits show
            if (
                new := replace(record, generation=self.generation, fingerprint=fingerprint)
            ) != record:
                self._folder.keep(new)

    def take(self, outcome: TrialResult) -> Fingerprint:
        """The fingerprint of a run that has just ended. It fails if it met an edited file."""
        known, out = self.entry.fingerprint, self._folder.path
        if cause := edited_since_start(known, outcome.reads):
            outcome.error = cause
            return self._own
        self.entry = replace(self.entry, fingerprint=known.after(outcome.reads, out))
        return replace(self._own, written=known.written).after(outcome.reads, out)

    def _set_apart(self, record: Record, cause: str, traceback: str | None = None) -> None:
        if self._changed == "keep":
            return
        run, before = record.run, self._folder.kept.setup.get(OUTDATED, {}).get(self.entry.name, {})
        is_settled = record.mark in before and (run.task, run.seed) not in self._wanted
        if self._changed is None and run.error is None and not is_settled:
            error = BadValue(
                f"{run.algorithm} is not as it was when its runs in {self._folder.path} were made: "
                f"{cause}. Add --changed redo to make them again, or --changed keep if they stand"
            )
            vars(error)["traceback"] = traceback
            raise error
        self.outdated[record.mark] = before.get(record.mark, max(before.values(), default=0) + 1)

    def _kept_name(self, entry: Entry, given: Collection[str]) -> str:
        """The folder's name for this algorithm, which may be spelled otherwise, or have moved."""
        by_name: dict[str, list[Record]] = {}
        for record in self._folder.records:
            by_name.setdefault(record.run.algorithm, []).append(record)
        if entry.source is None or entry.name in by_name:
            return entry.name
        file, attribute = entry.source
        for name, records in by_name.items():
            spelled, _, theirs = name.rpartition(":")
            if not spelled or theirs != attribute or name in given:
                continue
            source = records[0].source
            place = Path(os.path.realpath(self._folder.path / source if source else spelled))
            has_moved = not place.exists() and place.name == file.name
            if place == file or (has_moved and not any(self._differences(records))):
                return name
        return entry.name

    def _fingerprint_of(self, record: Record) -> Fingerprint | None:
        with reading(f"a run in {self._folder.path}"):
            return self._own.of_kept_work(record.fingerprint) if record.fingerprint else None

    def _differences(self, records: list[Record]) -> list[list[str]]:
        kept = list(map(self._fingerprint_of, records))
        # One run may write a file that another reads.
        written = self._own.written.union(*(record.written for record in kept if record))
        return [
            replace(self._own, written=written).since(record).changed if record else []
            for record in kept
        ]


def labelled(record: Record, setup: Mapping[str, dict[str, dict[str, int]]]) -> Run:
    """A run of earlier code goes by another name, so that no figure pools it with the new ones."""
    run = record.run
    if (number := setup.get(OUTDATED, {}).get(run.algorithm, {}).get(record.mark)) is None:
        return run
    mark = "earlier code" if number == 1 else f"earlier code {number}"
    return replace(run, algorithm=f"{run.algorithm} ({mark})")
