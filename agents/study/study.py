"""`run_study`: algorithms, tasks and seeds, from the arguments to the report."""

import contextlib
import itertools
import json
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path

from ripple_env.core.checks import one_of, whole_number
from ripple_env.core.errors import BadValue
from ripple_env.core.files import PathLike, expanded
from ripple_env.tasks import TASKS

from ..jobs import backends, stopping
from ..jobs.job import WorkersLost, raise_with_results
from ..jobs.kept import KeptWork
from .entries import Algorithm, Entry, entry_for
from .folder import StudyFolder, key_of
from .report import write_outputs
from .results import Run, Study, algorithms_in, compare, summarise, tasks_in
from .task import MAX_STEPS, STANDARD_STEPS
from .trial import Outcome, Trial

STANDARD_SEEDS, MAX_SEEDS = 5, 1000


def run_study(
    *algorithms: Algorithm,
    out: PathLike,
    tasks: str | Sequence[str] | None = None,
    seeds: int = STANDARD_SEEDS,
    steps: int = STANDARD_STEPS,
    workers: int | None = None,
    scheduler: str | None = None,
    changed: str | None = None,
    progress: Callable[[int, int, Run | None], None] | None = None,
) -> Study:
    """Train and test each algorithm on each task from each seed, and write the report.

    Each run has one core and a new process. A run that fails has an `error`, costs only itself, and
    is tried again by the next call. After Ctrl-C the study says `interrupted`. If the workers are
    lost or an output cannot be written, the error has the study so far as its `results`.

    Args:
        algorithms: Built-in names, `file.py:function`, `module:function`, or functions. Each is a
            `learn(task, seed)` that yields policies.
        out: The study's folder. It keeps each finished run, so another call runs only what is new.
            The results include every run that it holds.
        tasks: Short names; by default, all five.
        seeds: How many runs to make of each, from the seeds 0, 1 and so on.
        steps: Each run's budget.
        workers: How many runs to make at once on this machine; one by default.
        scheduler: Run on the Dask cluster at this address instead.
        changed: What to do with finished runs of an algorithm whose code has changed since: "redo"
            or "keep". By default that is refused.
        progress: Is called with the runs done, the runs in all, and the one that has just ended.
    """
    names = list(TASKS) if tasks is None else [tasks] if isinstance(tasks, str) else list(tasks)
    for name in names:
        one_of("task", name, TASKS)
    if not algorithms or not names:
        raise BadValue("a study needs at least one algorithm and one task")
    seeds = whole_number("seeds", seeds, 1, MAX_SEEDS)
    steps = whole_number("steps", steps, 1, MAX_STEPS)
    one_of("changed", changed, ("redo", "keep", None))
    backend = backends.elsewhere(workers, scheduler)
    kept = KeptWork(expanded(out), "study", {"steps": steps})
    entries = [entry_for(algorithm) for algorithm in algorithms]
    if len({entry.name for entry in entries}) < len(entries):
        raise BadValue("two of the algorithms have the same name")

    errors: list[Exception] = []
    with contextlib.ExitStack() as stack, contextlib.ExitStack() as working:
        running = working.enter_context(backend)
        stack.enter_context(kept.opened())
        folder = StudyFolder(kept)
        _settle_changes(folder, entries, changed, kept.folder)
        folder.begin()
        trials = {
            key_of(entry.name, task, seed): Trial(entry, task, seed, steps)
            for seed, entry, task in itertools.product(range(seeds), entries, names)
        }
        try:
            _run(trials, folder, running, progress or (lambda *_: None))
        except KeyboardInterrupt:
            pass
        except (WorkersLost, OSError) as error:
            errors.append(error)
        with stopping.deferred():
            working.close()
            study = _results(folder, steps, interrupted=not trials.keys() <= folder.records.keys())
            errors += write_outputs(study, kept.folder)
    raise_with_results(errors, study)
    return study


def _settle_changes(
    folder: StudyFolder, entries: Sequence[Entry], changed: str | None, path: Path
) -> None:
    hashes = {entry.name: entry.sha256 for entry in entries}
    for key, (run, *_) in list(folder.records.items()):
        if hashes.get(run.algorithm, run.sha256) == run.sha256 or changed == "keep":
            continue
        if changed is None:
            raise BadValue(
                f"{run.algorithm} has changed since its runs in {path} were made. Add --changed "
                "redo to make them again, or --changed keep if the change does not affect them"
            )
        folder.remove(key)


def _run(
    trials: dict[str, Trial],
    folder: StudyFolder,
    backend: backends.Backend,
    progress: Callable[[int, int, Run | None], None],
) -> None:
    new = [trial for key, trial in trials.items() if key not in folder.records]
    progress(len(trials) - len(new), len(trials), None)
    pending: dict[Future[Outcome], Trial] = {backend.submit(trial): trial for trial in new}
    while pending:
        for future in backend.wait(pending):
            run = folder.add(pending.pop(future), future.result())
            progress(len(trials) - len(pending), len(trials), run)


def _results(folder: StudyFolder, steps: int, interrupted: bool) -> Study:
    order = list(TASKS)
    records = sorted(
        folder.records.values(),
        key=lambda each: (each.run.algorithm, order.index(each.run.task), each.run.seed),
    )
    runs = [record.run for record in records]
    tasks = tasks_in(runs)
    versions = {json.dumps(record.versions): record.versions for record in records}
    return Study(
        steps,
        {task: TASKS[task].id for task in tasks},
        runs,
        summarise(runs, tasks),
        compare(runs, tasks, algorithms_in(runs)),
        list(filter(None, versions.values())),
        interrupted,
        {
            "seconds": [record.seconds for record in records],
            "test_seconds": [record.test_seconds for record in records],
        },
    )
