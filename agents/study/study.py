"""`run_study`: check a study's arguments, run the trials that are missing, and report."""

import contextlib
import itertools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from ripple_env.core.checks import check_choice, check_int
from ripple_env.core.errors import RippleValueError
from ripple_env.core.files import PathLike, expand_user
from ripple_env.tasks import SELF_PLAY_TASKS, STUDY_TASKS, TASKS

from ..jobs import backends, stopping
from ..jobs.job import JobLost, catch_interruptions, raise_with_results
from ..storage.folder import ResumableFolder
from ..storage.resuming import REDO, ResumeOptions
from ..user_code.errors import log_note_once
from .entries import Algorithm, load_entries
from .findings import Run, summarise, tasks_in
from .folder import StudyFolder, run_key
from .history import (
    OUTDATED,
    REDOING,
    outdated_runs,
    record_sources,
    run_with_label,
    with_saved_name,
)
from .report import write_outputs
from .results import Study, with_references
from .task import MAX_STEPS, STANDARD_STEPS
from .trial import Trial, TrialResult

MAX_SEEDS = 1000
SEED_LIMIT = 2**32  # NumPy's global generator takes no more
SELF_PLAY = "self-play"


def run_study(
    *algorithms: Algorithm | Mapping[str, Algorithm],
    out: PathLike,
    tasks: str | Sequence[str] | None = None,
    seeds: int = 5,
    first_seed: int = 0,
    steps: int = STANDARD_STEPS,
    workers: int | None = None,
    scheduler: str | None = None,
    resume: bool = False,
    changed: str | None = None,
    progress: Callable[[int, int, Run | None], None] | None = None,
) -> Study:
    """Train and test each algorithm on each task from each seed, and write the report.

    Each run has one core and a new process. A run that fails has an `error`, does not stop the
    others, and stays in the results until a retry succeeds. After Ctrl-C the study says
    `interrupted`. If the workers are lost or an output cannot be written, the error has the study
    so far as its `results`.

    Example:

        print(run_study("mine.py:learn", "ppo", tasks="round", steps=100_000, out="study"))

    Args:
        algorithms: Each is file.py:function, module:function or a built-in name: maskable-ppo or
            ripple-ppo, for the single-seat tasks also ppo and dqn, and for self-play td and
            alphazero. The function is a `learn(task, seed)` that yields policies. Python can also
            pass functions, or a dict that names them. The keywords of a `functools.partial` are
            recorded as its settings.
        out: The study's folder, which gets the report. Each finished run is saved there, so that
            another call runs only what is new. The results include every run that it holds.
        tasks: Any of round, raw, win, six and same, which are the default; duel, table and zero; or
            self-play for those three.
        seeds: The number of runs of each algorithm on each task, from consecutive seeds.
        first_seed: The first of those seeds. A citable result uses 0 to 4, so tune on others.
        steps: Each run's budget; by default the standard one, which is a million.
        workers: The number of runs to make at once on this machine; one by default.
        scheduler: Run on the Dask cluster at this address instead.
        resume: Reuse the saved runs in `out` even if they depend on your own code.
        changed: What to do with the saved runs of an algorithm that has changed: "keep" reuses
            them, and "redo" makes them again. Until a run is redone, it is shown apart.
        progress: A function that is called with the runs done, the runs in all, and the run that
            has just ended.
    """
    task_names = _task_names(tasks)
    seeds = check_int("seeds", seeds, 1, MAX_SEEDS)
    first_seed = check_int("first_seed", first_seed, 0, SEED_LIMIT - seeds)
    seed_range = range(first_seed, first_seed + seeds)
    steps = check_int("steps", steps, 1, MAX_STEPS)
    resume_options = ResumeOptions.of(out, resume, changed, REDO)
    backend = backends.out_of_process(workers, scheduler)
    storage = ResumableFolder(expand_user(out), "study")
    entries = load_entries(algorithms)
    if not entries or not task_names:
        raise RippleValueError("a study needs at least one algorithm and one task")
    for entry, name in itertools.product(entries, task_names):
        entry.check_supports(name)
    given = {entry.name for entry in entries}

    errors: list[Exception] = []
    with contextlib.ExitStack() as stack, contextlib.ExitStack() as workers_stack:
        running = workers_stack.enter_context(backend)
        stack.enter_context(storage.opened())
        storage.check_setup({"steps": steps}, defaults={})
        folder = StudyFolder(storage)
        asked = set(itertools.product(task_names, seed_range))
        entries = [with_saved_name(entry, folder, given) for entry in entries]
        outdated = {
            entry.name: outdated_runs(entry, folder, resume_options, asked) for entry in entries
        }
        folder.begin(steps)
        redoing = list(outdated) if changed == REDO else []
        storage.update_setup(
            **{OUTDATED: storage.setup.get(OUTDATED, {}) | outdated, REDOING: redoing}
        )
        for entry in entries:
            record_sources(entry, folder, outdated[entry.name])
        wanted = {
            run_key(entry.name, task, seed): Trial(entry, task, seed, steps)
            for seed, entry, task in itertools.product(seed_range, entries, task_names)
        }
        new = [
            trial
            for key, trial in wanted.items()
            if key not in folder.scored or folder.scored[key].mark in outdated[trial.entry.name]
        ]
        reused, ended = len(wanted) - len(new), 0
        progress = progress or (lambda *_: None)
        with catch_interruptions(errors):
            progress(reused, len(wanted), None)
            for run in _run_trials(new, folder, running):
                ended += 1
                progress(reused + ended, len(wanted), run)
            storage.update_setup(**{REDOING: []})
        with stopping.deferred():
            workers_stack.close()
            study = study_from_folder(folder, steps, interrupted=ended < len(new))
            study.timings.update(reused_runs=reused, new_runs=ended)
            errors += folder.write_errors + write_outputs(study, storage.folder)
    raise_with_results(errors, study)
    return study


def _task_names(tasks: str | Sequence[str] | None) -> list[str]:
    """Return the short names of the requested tasks, with "self-play" expanded."""
    names: list[str] = []
    if tasks is None:
        return list(TASKS)
    for name in [tasks] if isinstance(tasks, str) else tasks:
        check_choice("task", name, [*STUDY_TASKS, SELF_PLAY])
        names += SELF_PLAY_TASKS if name == SELF_PLAY else [name]
    return names


def _run_trials(
    trials: Sequence[Trial], folder: StudyFolder, backend: backends.Backend
) -> Iterator[Run]:
    """Run the trials, and save and yield each one's run as soon as it ends."""
    pending = {backend.submit(trial): trial for trial in trials}
    while pending:
        for future in backend.wait(pending):
            trial = pending.pop(future)
            try:
                outcome = backend.result(future)
            except JobLost as error:
                outcome = TrialResult(error=str(error))
            if outcome.policy_note:
                log_note_once(
                    f"the policies of {trial.entry.name} in {folder.path} {outcome.policy_note}."
                )
            yield folder.add(trial, outcome)


def study_from_folder(folder: StudyFolder, steps: int, interrupted: bool) -> Study:
    """Return the results of all the runs that a folder holds."""
    order = list(STUDY_TASKS)
    records = sorted(
        (
            replace(record, run=run_with_label(record, folder.storage.setup))
            for record in folder.records
        ),
        key=lambda record: (record.run.algorithm, order.index(record.run.task), record.run.seed),
    )
    runs = [record.run for record in records]
    tasks = tasks_in(runs)
    versions = {json.dumps(record.versions): record.versions for record in records}
    study = Study(
        steps,
        {task: STUDY_TASKS[task].id for task in tasks},
        runs,
        summarise(runs, tasks, steps),
        [],
        list(filter(None, versions.values())),
        interrupted,
        {
            "seconds": [record.seconds for record in records],
            "test_seconds": [record.test_seconds for record in records],
            "cpu_seconds": [record.cpu_seconds for record in records],
        },
    )
    return replace(study, comparisons=with_references(study).comparisons) if runs else study
