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

# Two keys of `setup.json`. OUTDATED maps each algorithm to what `outdated_runs` returned for it.
# REDOING lists the algorithms whose `--changed redo` was interrupted.
OUTDATED, REDOING = "outdated", "redoing"


def outdated_runs(
    entry: Entry, folder: StudyFolder, options: ResumeOptions, wanted: Collection[tuple[str, int]]
) -> dict[str, int]:
    """Check an algorithm's saved runs, and return those that came from earlier code.

    The result maps their marks to the number of that version of the code. `wanted` has the
    command's tasks and seeds. Nothing is written.
    """
    already_outdated = dict(folder.storage.setup.get(OUTDATED, {}).get(entry.name, {}))
    records = [record for record in folder.records if record.run.algorithm == entry.name]
    outdated = {
        record.mark: already_outdated[record.mark]
        for record in records
        if record.mark in already_outdated
    }
    scored = [record for record in records if record.run.error is None]
    current = [record for record in scored if record.mark not in outdated]
    waiting = {
        record.mark
        for record in scored
        if record.mark in outdated and (record.run.task, record.run.seed) in wanted
    }
    if options.changed == KEEP:
        return {mark: number for mark, number in outdated.items() if mark not in waiting}
    if entry.has_user_code and current:
        options.require_resume_flag(entry.name)
    changed = [
        name for record in current for name in changed_sources(record.sources, entry.sources.hashes)
    ]
    if entry.built_in and any(record.run.sha256 for record in current):  # they are a user's
        changed.append("its code")
    if options.changed == REDO:
        # A user's code may have changed unseen. But a redo that is under way goes on.
        is_under_way = waiting or entry.name in folder.storage.setup.get(REDOING, [])
        if changed or (entry.has_user_code and not is_under_way):
            number = max(outdated.values(), default=0) + 1
            return {record.mark: number for record in records} | outdated
    elif changed or waiting:
        cause = f", in {join_names(changed)}" if changed else ""
        options.refuse(
            f"{entry.name} has changed since its runs were saved{cause}",
            '`changed="redo"` to make them again, or `changed="keep"` to reuse them',
        )
    return outdated


def record_sources(entry: Entry, folder: StudyFolder, outdated: Collection[str]) -> None:
    """Give the reused runs today's hashes, so that `--changed keep` is needed only once."""
    for record in folder.records:
        is_reused = record.run.algorithm == entry.name and record.mark not in outdated
        if is_reused and record.sources != entry.sources.hashes:
            folder.write_record(replace(record, sources=entry.sources.hashes))


def with_saved_name(entry: Entry, folder: StudyFolder, given: Collection[str]) -> Entry:
    """Return the entry under the folder's name for it, if its path is spelled differently."""
    saved = {record.run.algorithm: record for record in folder.records}
    if entry.source is None or entry.name in saved:
        return entry
    file, attribute = entry.source
    for name, record in saved.items():
        saved_path, _, saved_attribute = name.rpartition(":")
        if not saved_path or saved_attribute != attribute or name in given:
            continue
        saved_file = Path(
            os.path.realpath(folder.path / record.source if record.source else saved_path)
        )
        has_moved = not saved_file.exists() and saved_file.name == file.name
        if saved_file == file or (
            has_moved and not changed_sources(record.sources, entry.sources.hashes)
        ):
            return replace(entry, name=name)
    return entry


def run_with_label(record: Record, setup: Mapping[str, dict[str, dict[str, int]]]) -> Run:
    """Return a record's run. One of earlier code is renamed, so that no figure pools it."""
    run = record.run
    number = setup.get(OUTDATED, {}).get(run.algorithm, {}).get(record.mark)
    if number is None:
        return run
    mark = "earlier code" if number == 1 else f"earlier code {number}"
    return replace(run, algorithm=f"{run.algorithm} ({mark})")
