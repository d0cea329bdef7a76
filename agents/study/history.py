"""Which of a folder's runs an algorithm may reuse, and which came from earlier code."""

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from ..storage.resuming import KEEP, REDO, ResumeOptions
from ..user_code.errors import join_names
from ..user_code.sources import changed_sources
from .entries import Entry
from .findings import Run
from .folder import Record, StudyFolder

# In `setup.json`. For each algorithm, the first numbers the marks of the runs that are waiting to
# be redone. The second names the algorithms whose `--changed redo` was interrupted.
OUTDATED, REDOING = "outdated", "redoing"


def outdated_runs(
    entry: Entry, folder: StudyFolder, reuse: ResumeOptions, wanted: Collection[tuple[str, int]]
) -> dict[str, int]:
    """Check an algorithm's saved runs, and number the marks of those that are of earlier code.

    `wanted` has the command's tasks and seeds. Nothing is written.
    """
    before = dict(folder.kept.setup.get(OUTDATED, {}).get(entry.name, {}))
    records = [record for record in folder.records if record.run.algorithm == entry.name]
    outdated = {record.mark: before[record.mark] for record in records if record.mark in before}
    scored = [record for record in records if record.run.error is None]
    current = [record for record in scored if record.mark not in outdated]
    waiting = {
        record.mark
        for record in scored
        if record.mark in outdated and (record.run.task, record.run.seed) in wanted
    }
    if reuse.changed == KEEP:
        return {mark: number for mark, number in outdated.items() if mark not in waiting}
    if entry.has_user_code and current:
        reuse.require_resume_flag(entry.name)
    changed = [
        name for record in current for name in changed_sources(record.sources, entry.sources.hashes)
    ]
    if entry.built_in and any(record.run.sha256 for record in current):  # they are a user's
        changed.append("its code")
    if reuse.changed == REDO:
        # A user's code may have changed unseen. But a redo that is under way goes on.
        is_under_way = waiting or entry.name in folder.kept.setup.get(REDOING, [])
        if changed or (entry.has_user_code and not is_under_way):
            number = max(outdated.values(), default=0) + 1
            return {record.mark: number for record in records} | outdated
    elif changed or waiting:
        cause = f", in {join_names(changed)}" if changed else ""
        reuse.refuse(
            f"{entry.name} has changed since its runs were saved{cause}",
            "--changed redo to make them again, or --changed keep if they stand",
        )
    return outdated


def record_sources(entry: Entry, folder: StudyFolder, outdated: Collection[str]) -> None:
    """Give the reused runs today's hashes, so that `--changed keep` is needed only once."""
    for record in folder.records:
        is_reused = record.run.algorithm == entry.name and record.mark not in outdated
        if is_reused and record.sources != entry.sources.hashes:
            folder.keep(replace(record, sources=entry.sources.hashes))


def with_saved_name(entry: Entry, folder: StudyFolder, given: Collection[str]) -> Entry:
    """Use the folder's name for an algorithm whose path is spelled otherwise, or has moved."""
    saved = {record.run.algorithm: record for record in folder.records}
    if entry.source is None or entry.name in saved:
        return entry
    file, attribute = entry.source
    for name, record in saved.items():
        spelled, _, theirs = name.rpartition(":")
        if not spelled or theirs != attribute or name in given:
            continue
        place = Path(os.path.realpath(folder.path / record.source if record.source else spelled))
        has_moved = not place.exists() and place.name == file.name
        if place == file or (
            has_moved and not changed_sources(record.sources, entry.sources.hashes)
        ):
            return replace(entry, name=name)
    return entry


def labelled(record: Record, setup: Mapping[str, dict[str, dict[str, int]]]) -> Run:
    """A run of earlier code goes by another name, so that no figure pools it with the new ones."""
    run = record.run
    if (number := setup.get(OUTDATED, {}).get(run.algorithm, {}).get(record.mark)) is None:
        return run
    mark = "earlier code" if number == 1 else f"earlier code {number}"
    return replace(run, algorithm=f"{run.algorithm} ({mark})")
