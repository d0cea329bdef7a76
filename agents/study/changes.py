"""Which of a folder's runs an algorithm made as it is now, and which came from earlier code."""

import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from ripple_env.core.errors import BadValue

from ..user_code.fingerprint import Differences, Fingerprint, listed, warn_of_unknown
from .entries import Entry
from .findings import Run
from .folder import Record, StudyFolder
from .trial import Outcome, edited_since_start

# In `setup.json`. For each algorithm, it numbers the hashes of runs that are waiting to be redone.
OUTDATED = "outdated"


class History:
    """One algorithm's kept runs, beside its code. Making one changes nothing in the folder."""

    def __init__(self, entry: Entry, folder: StudyFolder, given: Collection[str]) -> None:
        """`given` has the names of all the algorithms of this command."""
        self._folder, self._own = folder, entry.fingerprint
        self.entry = entry = replace(entry, name=self._kept_name(entry, given))
        self._kept = [each for each in folder.records if each.run.algorithm == entry.name]
        self._differences = self._compared(entry, self._kept)
        self.outdated: dict[str, int] = {}

    def settle(self, changed: str | None, wanted: Collection[tuple[str, int]]) -> None:
        """Decide on the runs of other code. `wanted` has this command's tasks and seeds."""
        name, unknown = self.entry.name, []
        before = self._folder.kept.setup.get(OUTDATED, {}).get(name, {})
        for record, differences in zip(self._kept, self._differences, strict=True):
            run = record.run
            if not differences.changed:
                unknown += differences.unknown if run.error is None else []
                self._include(record)
            elif changed != "keep":
                is_settled = run.sha256 in before and (run.task, run.seed) not in wanted
                if changed is None and run.error is None and not is_settled:
                    raise BadValue(
                        f"{name} has changed since its runs in {self._folder.path} were made: "
                        f"{listed(differences.changed)}. Add --changed redo to make them again, "
                        "or --changed keep if the change does not affect them"
                    )
                number = before.get(run.sha256, max(before.values(), default=0) + 1)
                self.outdated[str(run.sha256)] = number
        if unknown:
            warn_of_unknown(name, unknown)

    def record_fingerprints(self) -> None:
        """Give today's fingerprint to matching runs of Ripple 0.2, so that later edits show."""
        for record, differences in zip(self._kept, self._differences, strict=True):
            if self._own is not None and record.fingerprint is None and not differences.changed:
                files_alone = replace(self._own, values={})  # some globals may be unsteady
                self._folder.keep(replace(record, fingerprint=files_alone.as_json()))

    def take(self, outcome: Outcome) -> Fingerprint | None:
        """The fingerprint of a run that has just ended. It fails if it met an edited file."""
        known, own, out = self.entry.fingerprint, self._own, self._folder.path
        if known is None or own is None:
            return None
        if cause := edited_since_start(known, outcome.reads):
            outcome.error = cause
            return own
        self.entry = replace(self.entry, fingerprint=known.after(outcome.reads, out))
        # A global that differs in each process, such as the time, tells nothing of the code.
        unsteady = [name for name, each in outcome.globals.items() if own.values.get(name) != each]
        values = own.values | dict.fromkeys(unsteady)
        return replace(own, values=values, written=known.written).after(outcome.reads, out)

    def _include(self, record: Record) -> None:
        if (known := self.entry.fingerprint) is not None and record.fingerprint is not None:
            kept = Fingerprint.from_json(record.fingerprint, known.root)
            self.entry = replace(self.entry, fingerprint=known.including(kept))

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
            if place == file or (
                has_moved and not any(each.changed for each in self._compared(entry, records))
            ):
                return name
        return entry.name

    def _compared(self, entry: Entry, records: list[Record]) -> list[Differences]:
        if (ours := entry.fingerprint) is None:
            return [Differences([], [])] * len(records)
        try:
            kept = [
                Fingerprint.from_json(each.fingerprint, ours.root) if each.fingerprint else None
                for each in records
            ]
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise BadValue(f"a run in {self._folder.path} is damaged ({error!r})") from None
        # One run may write a file that another reads.
        ours = replace(ours, written=ours.written.union(*(each.written for each in kept if each)))
        return [
            ours.since(theirs)
            if theirs
            else Differences(
                ["its file, or a module beside it"]
                * (record.run.sha256 != entry.first_format_hash),
                ["what it imports and reads"],
            )
            for record, theirs in zip(records, kept, strict=True)
        ]


def labelled(run: Run, folder: StudyFolder) -> Run:
    """A run of earlier code goes by another name, so that no figure pools it with the new ones."""
    number = folder.kept.setup.get(OUTDATED, {}).get(run.algorithm, {}).get(run.sha256)
    if number is None:
        return run
    mark = "earlier code" if number == 1 else f"earlier code {number}"
    return replace(run, algorithm=f"{run.algorithm} ({mark})")
