"""`run_study`: algorithms, tasks and seeds, from the arguments to the report."""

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
from .entries import Algorithm, entries_for
from .findings import Run, summarise, tasks_in
from .folder import StudyFolder, key_of
from .history import OUTDATED, REDOING, labelled, outdated_runs, record_sources, with_saved_name
from .reference import with_references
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
    resume: bool = False,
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
        resume: Reuse the saved runs of your own algorithms. Without this, that is refused.
        changed: What to do with the saved runs of an algorithm that has changed: "keep" reuses
            them, and "redo" makes them again. Until a run is redone, it is shown apart.
        progress: Is called with the runs done, the runs in all, and the one that has just ended.
    """
    names = _task_names(tasks)
    seeds = check_int("seeds", seeds, 1, MAX_SEEDS)
    first_seed = check_int("first_seed", first_seed, 0, SEED_LIMIT - seeds)
    own_seeds = range(first_seed, first_seed + seeds)
    steps = check_int("steps", steps, 1, MAX_STEPS)
    reuse = ResumeOptions.of(out, resume, changed, REDO)
    backend = backends.out_of_process(workers, scheduler)
    kept = ResumableFolder(expand_user(out), "study")
    entries = entries_for(algorithms)
    if not entries or not names:
        raise RippleValueError("a study needs at least one algorithm and one task")
    for entry, name in itertools.product(entries, names):
        entry.check_fits(name)
    given = {entry.name for entry in entries}

    errors: list[Exception] = []
    with contextlib.ExitStack() as stack, contextlib.ExitStack() as working:
        running = working.enter_context(backend)
        stack.enter_context(kept.opened())
        kept.check_setup({"steps": steps}, defaults={})
        folder = StudyFolder(kept)
        asked = set(itertools.product(names, own_seeds))
        entries = [with_saved_name(entry, folder, given) for entry in entries]
        outdated = {entry.name: outdated_runs(entry, folder, reuse, asked) for entry in entries}
        folder.begin(steps)
        redoing = list(outdated) if changed == REDO else []
        kept.update_setup(**{OUTDATED: kept.setup.get(OUTDATED, {}) | outdated, REDOING: redoing})
        for entry in entries:
            record_sources(entry, folder, outdated[entry.name])
        wanted = {
            key_of(entry.name, task, seed): Trial(entry, task, seed, steps)
            for seed, entry, task in itertools.product(own_seeds, entries, names)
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
            for run in _run(new, folder, running):
                ended += 1
                progress(reused + ended, len(wanted), run)
            kept.update_setup(**{REDOING: []})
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
        check_choice("task", name, [*STUDY_TASKS, SELF_PLAY])
        names += SELF_PLAY_TASKS if name == SELF_PLAY else [name]
    return names


def _run(trials: Sequence[Trial], folder: StudyFolder, backend: backends.Backend) -> Iterator[Run]:
    """Keep each run as it ends."""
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


def results_of(folder: StudyFolder, steps: int, interrupted: bool) -> Study:
    order = list(STUDY_TASKS)
    records = sorted(
        (replace(record, run=labelled(record, folder.kept.setup)) for record in folder.records),
        key=lambda each: (each.run.algorithm, order.index(each.run.task), each.run.seed),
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
