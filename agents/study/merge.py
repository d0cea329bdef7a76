"""Joining studies that were made apart, as by a job array, into one folder."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ripple_env.core.errors import RippleValueError
from ripple_env.core.files import PathLike, expand_user

from ..jobs import stopping
from ..jobs.job import raise_with_results
from ..storage.folder import ResumableFolder
from ..user_code.errors import join_names
from ..user_code.sources import changed_sources
from .folder import Record, StudyFolder, run_key
from .history import run_with_label
from .report import write_outputs
from .results import Study
from .study import study_from_folder


class _SavedRun(NamedTuple):
    """A run's record, and the folder that it was found in."""

    folder: Path
    record: Record


def merge_studies(folders: Sequence[PathLike], out: PathLike, changed: str | None = None) -> Study:
    """Copy the runs of some studies into `out`, which may hold runs already, and report on all."""
    parts = [StudyFolder(ResumableFolder(expand_user(folder), "study")) for folder in folders]
    for part in parts:
        if not part.storage.setup:
            raise RippleValueError(f"{part.path} holds no study: it is empty, or does not exist")
    storage, steps = ResumableFolder(expand_user(out), "study"), parts[0].storage.setup["steps"]
    _join_runs(
        [StudyFolder(storage), *parts], changed
    )  # so that a refusal leaves no new folder behind
    with storage.opened():
        merged_folder = StudyFolder(storage)
        runs = _join_runs([merged_folder, *parts], changed)
        merged_folder.begin(steps)
        for folder, record in runs.values():
            if folder != merged_folder.path:
                source = record.source and merged_folder.path_to(folder.resolve() / record.source)
                merged = replace(record, source=source, generation=merged_folder.generation)
                merged_folder.store(merged, _read_policy(folder / (record.run.policy or "")))
        with stopping.deferred():
            study = study_from_folder(merged_folder, steps, interrupted=False)
            study.timings.update(reused_runs=len(study.runs), new_runs=0)
            errors = merged_folder.write_errors + write_outputs(study, merged_folder.path)
    raise_with_results(errors, study)
    return study


def _read_policy(policy: Path) -> bytes | None:
    """Return the content of a policy's file, or None if there is none."""
    return policy.read_bytes() if policy.is_file() else None  # users delete policies to save room


def _join_runs(folders: Sequence[StudyFolder], changed: str | None) -> dict[str, _SavedRun]:
    """Return each run of the folders once, by its key, or raise if the folders disagree.

    A score takes the place of a failure.
    """
    first, *others = [folder for folder in folders if folder.storage.setup]
    for other in others:
        ours, theirs = first.storage.setup["steps"], other.storage.setup["steps"]
        if ours != theirs:
            raise RippleValueError(
                f"the folders differ in budget: {first.path} has {ours:,} steps, "
                f"and {other.path} has {theirs:,}"
            )
    runs: dict[str, _SavedRun] = {}
    for folder in (first, *others):
        if any(
            run_with_label(run, folder.storage.setup) != run.run for run in folder.scored.values()
        ):
            raise RippleValueError(
                f"{folder.path} has runs from earlier code, which wait to be made again: finish "
                "that study first"
            )
        earlier = list(runs.values())
        records = [
            _with_earlier_name(_SavedRun(folder.path, record), earlier) for record in folder.records
        ]
        if changed != "keep":
            _check_same_code(folder.path, records, earlier)
        for record in records:
            run, saved = record.run, _SavedRun(folder.path, record)
            key = run_key(run.algorithm, run.task, run.seed)
            known = runs.setdefault(key, saved)
            if run.error is None and known.record.run.error is not None:
                runs[key] = saved
            elif run.error is None and run.curve != known.record.run.curve:
                raise RippleValueError(
                    f"{known.folder} and {folder.path} disagree about {run.algorithm} on "
                    f"{run.task}, seed {run.seed}: its curves differ, and end at "
                    f"{known.record.run.margin:+.2f} and {run.margin:+.2f}. Give each job its own "
                    "seeds, with `first_seed=`"
                )
    return runs


def _with_earlier_name(saved: _SavedRun, earlier: Sequence[_SavedRun]) -> Record:
    """Return the record under the name that an earlier folder has for the same function."""
    for other in earlier:
        if _source_locations(saved) & _source_locations(other):
            run = replace(saved.record.run, algorithm=other.record.run.algorithm)
            return replace(saved.record, run=run)
    return saved.record


def _source_locations(saved: _SavedRun) -> set[tuple[str, str]]:
    """Return the (file, attribute) pairs at which a run's algorithm may be defined."""
    file, _, attribute = saved.record.run.algorithm.rpartition(":")
    paths = [os.path.normpath(file)] if file.lower().endswith(".py") else []
    source = saved.record.source
    if source:
        paths.append(os.path.normpath(saved.folder.resolve() / source))
    return {(path, attribute) for path in paths}


def _check_same_code(folder: Path, records: Sequence[Record], earlier: Sequence[_SavedRun]) -> None:
    """Refuse an algorithm whose scores come from other sources than the earlier folders' do."""
    scored = {saved.record.run.algorithm: saved for saved in earlier if not saved.record.run.error}
    for record in records:
        other = scored.get(record.run.algorithm)
        if record.run.error or other is None:
            continue
        changed = changed_sources(other.record.sources, record.sources)
        if changed:
            raise RippleValueError(
                f"the folders differ in the code of {record.run.algorithm}: {other.folder} and "
                f"{folder} disagree about {join_names(changed)}. If that does not matter, add "
                '`changed="keep"`'
            )
