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
from .folder import Record, StudyFolder, key_of
from .history import labelled
from .report import write_outputs
from .results import Study
from .study import results_of


class _Found(NamedTuple):
    folder: Path
    record: Record


def merge_studies(folders: Sequence[PathLike], out: PathLike, changed: str | None = None) -> Study:
    """Copy the runs of some studies into `out`, which may hold runs already, and report on all."""
    parts = [StudyFolder(ResumableFolder(expand_user(folder), "study")) for folder in folders]
    for part in parts:
        if not part.kept.setup:
            raise RippleValueError(f"{part.path} holds no study: it is empty, or does not exist")
    kept, steps = ResumableFolder(expand_user(out), "study"), parts[0].kept.setup["steps"]
    _joined([StudyFolder(kept), *parts], changed)  # so that a refusal leaves no new folder behind
    with kept.opened():
        whole = StudyFolder(kept)
        runs = _joined([whole, *parts], changed)
        whole.begin(steps)
        for folder, record in runs.values():
            if folder != whole.path:
                source = record.source and whole.path_to(folder.resolve() / record.source)
                merged = replace(record, source=source, generation=whole.generation)
                whole.store(merged, _content(folder / (record.run.policy or "")))
        with stopping.deferred():
            study = results_of(whole, steps, interrupted=False)
            study.timings.update(reused_runs=len(study.runs), new_runs=0)
            errors = whole.unwritten + write_outputs(study, whole.path)
    raise_with_results(errors, study)
    return study


def _content(policy: Path) -> bytes | None:
    return policy.read_bytes() if policy.is_file() else None  # users delete policies to save room


def _joined(folders: Sequence[StudyFolder], changed: str | None) -> dict[str, _Found]:
    """Each run once, by its key, if the folders agree. A score takes the place of a failure."""
    first, *others = [folder for folder in folders if folder.kept.setup]
    for other in others:
        if (theirs := other.kept.setup["steps"]) != (ours := first.kept.setup["steps"]):
            raise RippleValueError(
                f"the folders differ in budget: {first.path} has {ours:,} steps, "
                f"and {other.path} has {theirs:,}"
            )
    runs: dict[str, _Found] = {}
    for folder in (first, *others):
        if any(labelled(run, folder.kept.setup) != run.run for run in folder.scored.values()):
            raise RippleValueError(
                f"{folder.path} has runs from earlier code, which wait to be made again: finish "
                "that study first"
            )
        earlier = list(runs.values())
        records = [_renamed(_Found(folder.path, record), earlier) for record in folder.records]
        if changed != "keep":
            _check_code(folder.path, records, earlier)
        for record in records:
            run, found = record.run, _Found(folder.path, record)
            known = runs.setdefault(key := key_of(run.algorithm, run.task, run.seed), found)
            if run.error is None and known.record.run.error is not None:
                runs[key] = found
            elif run.error is None and run.curve != known.record.run.curve:
                raise RippleValueError(
                    f"{known.folder} and {folder.path} disagree about {run.algorithm} on "
                    f"{run.task}, seed {run.seed}: its curves differ, and end at "
                    f"{known.record.run.margin:+.2f} and {run.margin:+.2f}. Give each job its own "
                    "seeds, with --first-seed"
                )
    return runs


def _renamed(found: _Found, earlier: Sequence[_Found]) -> Record:
    """The record under the name that an earlier folder has for the same function of a file."""
    for other in earlier:
        if _places(found) & _places(other):
            run = replace(found.record.run, algorithm=other.record.run.algorithm)
            return replace(found.record, run=run)
    return found.record


def _places(found: _Found) -> set[tuple[str, str]]:
    file, _, attribute = found.record.run.algorithm.rpartition(":")
    paths = [os.path.normpath(file)] if file.lower().endswith(".py") else []
    if source := found.record.source:
        paths.append(os.path.normpath(found.folder.resolve() / source))
    return {(path, attribute) for path in paths}


def _check_code(folder: Path, records: Sequence[Record], earlier: Sequence[_Found]) -> None:
    """Refuse an algorithm whose scores come from other sources than the earlier folders' do."""
    scored = {found.record.run.algorithm: found for found in earlier if not found.record.run.error}
    for record in records:
        if record.run.error or (other := scored.get(record.run.algorithm)) is None:
            continue
        if changed := changed_sources(other.record.sources, record.sources):
            raise RippleValueError(
                f"the folders differ in the code of {record.run.algorithm}: {other.folder} and "
                f"{folder} disagree about {join_names(changed)}. If that does not matter, add "
                "--changed keep"
            )
