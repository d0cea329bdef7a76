"""`run_study`: algorithms, tasks and seeds, from the arguments to the report."""

import contextlib
import itertools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from ripple_env.core.checks import one_of, whole_number
from ripple_env.core.errors import BadValue
from ripple_env.core.files import PathLike, expanded
from ripple_env.tasks import EVERY_TASK, SELF_PLAY_TASKS, TASKS

from ..jobs import backends, stopping
from ..jobs.job import JobLost, WorkersLost, raise_with_results
from ..storage.folder import ResumableFolder
from .changes import OUTDATED, History, labelled
from .entries import Algorithm, entries_for
from .findings import Run, algorithms_in, compare, summarise, tasks_in
from .folder import StudyFolder, key_of
from .report import write_outputs
from .results import Study
from .task import MAX_STEPS, STANDARD_STEPS
from .trial import Trial, TrialResult

STANDARD_SEEDS, MAX_SEEDS = 5, 1000
SEED_LIMIT = 2**32  # NumPy's global generator takes no more
SELF_PLAY = "self-play"


def run_study(
    *algorithms: Algorithm | Mapping[str, Algorithm],
    out: PathLike,
    tasks: str | Sequence[str] | None = None,
    seeds: int = STANDARD_SEEDS,
    first_seed: int = 0,
    steps: int = STANDARD_STEPS,
    workers: int | None = None,
    scheduler: str | None = None,
    changed: str | None = None,
    progress: Callable[[int, int, Run | None], None] | None = None,
) -> Study:
    """Train and test each algorithm on each task from each seed, and write the report.

    Each run has one core and a new process. A run that fails has an `error`, costs only itself, and
    is kept until a retry succeeds. After Ctrl-C the study says `interrupted`. If the workers are
    lost or an output cannot be written, the error has the study so far as its `results`.

    Args:
        algorithms: Built-in names, `file.py:function`, `module:function`, or functions. Each is a
            `learn(task, seed)` that yields policies. A dict gives them names, and the keywords of
            a `functools.partial` are recorded as its settings.
        out: The study's folder. It keeps each finished run, so another call runs only what is new.
            The results include every run that it holds.
        tasks: Short names, or "self-play" for those three; by default, the five single-seat ones.
        seeds: How many runs to make of each, from consecutive seeds.
        first_seed: The first of those. Tune on others than 0 to 4, which a citable result uses.
        steps: Each run's budget.
        workers: How many runs to make at once on this machine; one by default.
        scheduler: Run on the Dask cluster at this address instead.
        changed: What to do with finished runs of an algorithm that has changed since, or may have:
            "redo" or "keep". By default that is refused. Until a run is redone, it is shown apart.
        progress: Is called with the runs done, the runs in all, and the one that has just ended.
    """
    names = _task_names(tasks)
    seeds = whole_number("seeds", seeds, 1, MAX_SEEDS)
    first_seed = whole_number("first_seed", first_seed, 0, SEED_LIMIT - seeds)
    own_seeds = range(first_seed, first_seed + seeds)
    steps = whole_number("steps", steps, 1, MAX_STEPS)
    one_of("changed", changed, ("redo", "keep", None))
    backend = backends.elsewhere(workers, scheduler)
    kept = ResumableFolder(expanded(out), "study")
    entries = entries_for(algorithms)
    if not entries or not names:
        raise BadValue("a study needs at least one algorithm and one task")
    for entry, name in itertools.product(entries, names):
        entry.check_fits(name)
    given = {entry.name for entry in entries}

    errors: list[Exception] = []
    with contextlib.ExitStack() as stack, contextlib.ExitStack() as working:
        running = working.enter_context(backend)
        stack.enter_context(kept.opened())
        kept.check({"steps": steps}, usual={})
        folder = StudyFolder(kept)
        asked = set(itertools.product(names, own_seeds))
        histories = [History(entry, folder, given, changed, asked) for entry in entries]
        _repeat_kept_runs(histories, steps, running)
        folder.begin(steps)
        for history in histories:
            history.confirm()
        outdated = kept.setup.get(OUTDATED, {}) | {h.entry.name: h.outdated for h in histories}
        if any(outdated.values()) or OUTDATED in kept.setup:
            kept.amend(**{OUTDATED: outdated})
        wanted = {
            key_of(history.entry.name, task, seed): (
                history,
                Trial(history.entry, task, seed, steps),
            )
            for seed, history, task in itertools.product(own_seeds, histories, names)
        }
        new = [
            (history, trial)
            for key, (history, trial) in wanted.items()
            if key not in folder.scored or folder.scored[key].mark in history.outdated
        ]
        reused, ended = len(wanted) - len(new), 0
        progress = progress or (lambda *_: None)
        try:
            progress(reused, len(wanted), None)
            for run in _run(new, folder, running):
                ended += 1
                progress(reused + ended, len(wanted), run)
        except KeyboardInterrupt:
            pass
        except (WorkersLost, OSError) as error:
            errors.append(error)
        with stopping.deferred():
            working.close()
            study = results_of(folder, steps, interrupted=ended < len(new))
            study.timings.update(reused_runs=reused, new_runs=ended)
            errors += folder.unwritten + write_outputs(study, kept.folder)
    raise_with_results(errors, study)
    return study


def _task_names(tasks: str | Sequence[str] | None) -> list[str]:
    names: list[str] = []
    for name in TASKS if tasks is None else [tasks] if isinstance(tasks, str) else tasks:
        one_of("task", name, [*EVERY_TASK, SELF_PLAY])
        names += SELF_PLAY_TASKS if name == SELF_PLAY else [name]
    return names


def _repeat_kept_runs(histories: Sequence[History], steps: int, backend: backends.Backend) -> None:
    """One at a time, since each puts back the files that it has written."""
    for history in histories:
        for generation, trial in history.repeats(steps).items():
            history.judge(generation, trial, backend.result(backend.submit(trial)))


def _run(
    trials: Sequence[tuple[History, Trial]], folder: StudyFolder, backend: backends.Backend
) -> Iterator[Run]:
    """Keep each run as it ends."""
    pending = {backend.submit(trial): (history, trial) for history, trial in trials}
    while pending:
        for future in backend.wait(pending):
            history, trial = pending.pop(future)
            try:
                outcome = backend.result(future)
            except JobLost as error:
                outcome = TrialResult(error=str(error))
            yield folder.add(trial, outcome, history.take(outcome), history.generation)


def results_of(folder: StudyFolder, steps: int, interrupted: bool) -> Study:
    order = list(EVERY_TASK)
    records = sorted(
        (replace(record, run=labelled(record, folder.kept.setup)) for record in folder.records),
        key=lambda each: (each.run.algorithm, order.index(each.run.task), each.run.seed),
    )
    runs = [record.run for record in records]
    tasks = tasks_in(runs)
    versions = {json.dumps(record.versions): record.versions for record in records}
    return Study(
        steps,
        {task: EVERY_TASK[task].id for task in tasks},
        runs,
        summarise(runs, tasks, steps),
        compare(runs, tasks, algorithms_in(runs), steps),
        list(filter(None, versions.values())),
        interrupted,
        {
            "seconds": [record.seconds for record in records],
            "test_seconds": [record.test_seconds for record in records],
        },
    )
