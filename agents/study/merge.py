"""Joining studies that were made apart, as by a job array, into one folder."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ripple_env.core.errors import BadValue
from ripple_env.core.files import PathLike, expanded

from ..jobs import stopping
from ..jobs.job import raise_with_results
from ..jobs.kept import KeptWork
from ..user_code.fingerprint import listed
from .changes import labelled
from .folder import Record, StudyFolder, key_of
from .report import write_outputs
from .results import Study
from .study import results_of


class _Found(NamedTuple):
    folder: Path
    record: Record


def merge_studies(folders: Sequence[PathLike], out: PathLike) -> Study:
    """Copy the runs of some studies into `out`, which may hold runs already, and report on all."""
    parts = [StudyFolder(KeptWork(expanded(folder), "study")) for folder in folders]
    for part in parts:
        if not part.kept.setup:
            raise BadValue(f"{part.path} holds no study: it is empty, or does not exist")
    kept, steps = KeptWork(expanded(out), "study"), parts[0].kept.setup["steps"]
    _joined([StudyFolder(kept), *parts])  # so that a refusal leaves no new folder behind
    with kept.opened():
        whole = StudyFolder(kept)
        runs = _joined([whole, *parts])
        whole.begin(steps)
        for folder, record in runs.values():
            if folder != whole.path:
                source = record.source and os.path.relpath(
                    folder.resolve() / record.source, whole.path.resolve()
                )
                policy = folder / (record.run.policy or "")
                whole.store(replace(record, source=source), _content(policy))
        with stopping.deferred():
            study = results_of(whole, steps, interrupted=False)
            study.timings.update(reused_runs=len(study.runs), new_runs=0)
            errors = whole.unwritten + write_outputs(study, whole.path)
    raise_with_results(errors, study)
    return study


def _content(policy: Path) -> bytes | None:
    return policy.read_bytes() if policy.is_file() else None  # users delete policies to save room


def _joined(folders: Sequence[StudyFolder]) -> dict[str, _Found]:
    """Each run once, by its key, if the folders agree. A score takes the place of a failure."""
    first, *others = [folder for folder in folders if folder.kept.setup]
    for other in others:
        if (theirs := other.kept.setup["steps"]) != (ours := first.kept.setup["steps"]):
            raise BadValue(
                f"the folders differ in budget: {first.path} has {ours:,} steps, "
                f"and {other.path} has {theirs:,}"
            )
    runs: dict[str, _Found] = {}
    for folder in (first, *others):
        _check_code(folder, list(runs.values()))
        for record in folder.records:
            run, found = record.run, _Found(folder.path, record)
            known = runs.setdefault(key := key_of(run.algorithm, run.task, run.seed), found)
            if run.error is None and known.record.run.error is not None:
                runs[key] = found
            elif run.error is None and run.curve != known.record.run.curve:
                raise BadValue(
                    f"{known.folder} and {folder.path} disagree about {run.algorithm} on "
                    f"{run.task}, seed {run.seed}: its curves differ, and end at "
                    f"{known.record.run.margin:+.2f} and {run.margin:+.2f}. Give each job its own "
                    "seeds, with --first-seed"
                )
    return runs


def _check_code(folder: StudyFolder, earlier: Sequence[_Found]) -> None:
    """Refuse an algorithm whose scores come from other code than those of the earlier folders."""
    by_name: dict[str, list[Record]] = {}
    for record in folder.scored.values():
        if labelled(record.run, folder) != record.run:
            raise BadValue(
                f"{folder.path} has runs of {record.run.algorithm} from earlier code, which wait "
                "to be made again: finish that study first"
            )
        by_name.setdefault(record.run.algorithm, []).append(record)
    for name, records in by_name.items():
        theirs = [each for each in earlier if each.record.run.algorithm == name]
        theirs = [each for each in theirs if each.record.run.error is None]
        # One match will do, since `--changed keep` has vouched for any others within a folder.
        if theirs and all(_differences(a.record, b) for a in theirs for b in records):
            raise BadValue(
                f"the folders differ in the code of {name}: {theirs[0].folder} and {folder.path} "
                f"disagree about {listed(_differences(theirs[0].record, records[0]))}"
            )


def _differences(ours: Record, theirs: Record) -> list[str]:
    """The files and values in which two runs' code differs."""
    if ours.run.sha256 == theirs.run.sha256:
        return []
    if ours.fingerprint is None or theirs.fingerprint is None:
        return ["its hash"]
    a, b = _hashes(ours.fingerprint), _hashes(theirs.fingerprint)
    changed = [name for name in a if a[name] and b.get(name) not in (None, a[name])]
    # Runs may read different data, as their task or seed decides, but they share their modules.
    return changed or sorted(name for name in a.keys() ^ b.keys() if name.endswith(".py"))


def _hashes(fingerprint: dict[str, Any]) -> dict[str, str | None]:
    hashes: dict[str, str | None] = fingerprint["files"] | fingerprint.get("values", {})
    return hashes
