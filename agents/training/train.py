"""`train`: take a run from its keywords to its end, on one worker or several."""

import logging
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ripple_env import __version__
from ripple_env.core.errors import RippleError, RippleValueError
from ripple_env.engine import background

from ..jobs import stopping
from ..jobs.processes import worker_command
from ..jobs.shipping import pack_for_workers
from ..storage.resuming import ResumeOptions, is_restart
from ..user_code.code import Code
from . import launch
from .folder import Checkpoint, RunFolder, RunInfo
from .resuming import folder_to_resume, resumed_settings
from .settings import (
    DEFAULT_MINUTES,
    MAX_AUTO_WORKERS,
    MAX_WORKERS,
    PER_MACHINE,
    SPECS,
    Settings,
)
from .warm_up import expect_training_kernels

if TYPE_CHECKING:  # these import torch, which a refusal should not have to wait for
    from .distributed import ProcessGroup
    from .run import TrainingRun


def train(
    *,
    callback: Any = None,
    progress: Callable[["TrainingRun"], None] | None = None,
    **keywords: Any,
) -> "TrainingRun":
    """Train an agent, as `ripple-train` does. A killed run can resume, and Ctrl-C saves first.

    For example, `train(out="runs/mine", steps=1_000_000).policy` is ready to play.

    Args:
        callback: SB3 callbacks, which run in this process. One that returns False ends the run.
        progress: A function that is called with the run as it starts, and after each update.
        keywords: Any training setting or rule, such as `out`, `steps`, `players` and
            `learning_rate`. `network` may be a class, `algorithm` a subclass of `RipplePPO`, and
            `opponent` and `init` policies. `resume` is a folder, or True for the run in `out`.
    """
    if not isinstance(keywords.get("env"), str | None):
        raise RippleValueError(
            "Cannot train a run on an environment: use ripple_agents.RipplePPO(env)."
        )
    settings = Settings.from_keywords(keywords)
    ResumeOptions.of(settings.out, settings.resume is True, settings.changed)
    if settings.steps is None and settings.minutes is None:
        settings = replace(settings, minutes=DEFAULT_MINUTES)
    if not settings.command:
        values = settings.to_json() | settings.rules
        arguments = ", ".join(
            f"{name}={values[name]!r}" for name in settings.given if name in values
        )
        settings = replace(settings, command=f"ripple_agents.train({arguments})")
    workers = _count_workers(settings)
    expect_training_kernels()
    background.start_helper()  # it compiles kernels while torch is imported

    from .distributed import rendezvous

    command = worker_command(__spec__.name)
    request = _pickle_for_workers(settings) if (workers or 1) > 1 else b""
    with (
        stopping.handling_signals(),
        rendezvous(workers, command, request, settings.rendezvous_timeout) as group,
    ):
        run = _run_worker(settings, group, callback, progress or (lambda run: None))
        if stopping.is_requested():
            raise KeyboardInterrupt
    return run


def _count_workers(requested: Settings) -> int | None:
    """Return how many workers to start, or None to accept however many torchrun has started.

    It also makes the checks that are possible before torch is imported and workers are started.
    """
    workers = requested.workers
    if launch.torchrun_world_size() is not None:
        return None if workers is None or workers == "auto" else int(workers)
    settings = requested.with_default_sizes(workers=MAX_WORKERS)
    count = 1
    folder = folder_to_resume(requested, is_restart())
    if folder is not None:
        settings, _, saved_workers, _ = RunFolder(folder).read_info()
        count = saved_workers if requested.resume else 1
    if workers == "auto":
        count = min(launch.usable_cores(), MAX_AUTO_WORKERS, settings.games)
    elif workers is not None:
        count = int(workers)
    settings.check_workers(count)
    return count


def _pickle_for_workers(settings: Settings) -> bytes:
    """Pickle the settings, with the user's code, for the workers that rank 0 starts.

    Rank 0 checks whether that code is trusted, so the other workers need not.
    """
    preloaded = set(sys.modules)
    specs = dict(settings.given)
    files: list[Path] = []
    folder = folder_to_resume(settings, is_restart()) if settings.trust else None
    if folder is not None:
        specs = RunFolder(folder).read_info().settings.to_json() | specs
    for spec in map(specs.get, SPECS):
        if isinstance(spec, str) and all(spec.rpartition(":")):
            with suppress(RippleValueError):  # rank 0 reports a bad spec later
                files += Code.of(spec).paths.values()
    trusting = replace(settings, trust=True)
    code = Code.of_object(trusting, "the network, algorithm or opponent for the other workers")
    return pickle.dumps(pack_for_workers(code, trusting, preloaded, files))


def _run_worker(
    requested: Settings,
    group: "ProcessGroup",
    callback: Any,
    report: Callable[["TrainingRun"], None],
) -> "TrainingRun":
    """Start or resume the run in this process, and train it to its end."""
    from .distributed import check_agreement
    from .run import TrainingRun

    requested = requested.with_default_sizes(workers=group.size)
    shared = {"version": __version__, "resume": bool(requested.resume)}
    check_agreement(group, shared | requested.identity())
    restarted = any(group.all_gather(is_restart()))  # only the node that failed may know
    if not group.is_leader:
        return _run_nonzero_rank(requested, group)

    # This number is saved for resuming. torchrun may use several machines, but that has only one.
    workers = group.size
    if launch.torchrun_world_size() is not None:
        workers = min(workers, launch.usable_cores())

    with ExitStack() as stack:
        path = folder_to_resume(requested, restarted)
        if path is not None:
            folder = RunFolder(path)
            stack.enter_context(folder.opened())
            run = _resume_run(folder, requested, workers, restarted, group)
            _send_run(run, group)
        else:
            info = RunInfo(requested, [requested.command], workers, None)
            run = TrainingRun(None, info, None, group)
            _send_run(run, group)
            folder = RunFolder(requested.out) if requested.out else RunFolder.dated()
            stack.enter_context(folder.opened())
            if folder.setup and (restarted or not requested.overwrite):
                raise RippleValueError(
                    f"{folder.folder} already exists: another run has just written to it"
                )
        run.folder = folder.folder
        report(run)
        if run.progress < 1:
            run._train(folder, callback, report)
    return run


def _resume_run(
    folder: RunFolder, requested: Settings, workers: int, restarted: bool, group: "ProcessGroup"
) -> "TrainingRun":
    """Load the run that is saved in a folder, with this call's length and options."""
    from .run import TrainingRun

    saved = folder.read_info()
    checkpoint = folder.read_checkpoint()
    repeated = restarted and saved.commands[-1:] == [requested.command]
    meta = checkpoint.meta if checkpoint else {}
    settings = resumed_settings(requested, saved.settings, meta, repeated)
    settings = replace(settings, resume=settings.resume or restarted)
    info = RunInfo(settings, [*saved.commands, requested.command], workers, saved.id)
    return TrainingRun(folder, info, checkpoint, group)


def _send_run(run: "TrainingRun", group: "ProcessGroup") -> None:
    """Send rank 0's run to the other workers, whose machines may not have its folder."""
    if group.size > 1:
        meta, arrays = run._checkpoint_contents()
        group.broadcast_state([run._info.settings.to_json(), meta], arrays)
        group.all_gather("ready")


def _run_nonzero_rank(requested: Settings, group: "ProcessGroup") -> "TrainingRun":
    """Receive the run from rank 0, and train with it. This worker writes no files."""
    from .run import TrainingRun

    (leader_settings, meta), arrays = group.broadcast_state()
    for name in requested.given.keys() & PER_MACHINE:
        del leader_settings[name]
    settings = replace(requested, changed="keep", **leader_settings)
    info = RunInfo(settings, [], group.size, None)
    run = TrainingRun(None, info, Checkpoint.of(meta, arrays), group)
    group.all_gather("ready")
    if run.progress < 1:
        run._train(None, None, lambda run: None)
    return run


def _worker_main() -> None:
    """Run a worker that rank 0 has started. Rank 0 reports any error that stops them both."""
    from ..jobs.job import WorkersLost
    from .distributed import rendezvous
    from .ppo import Diverged

    logging.getLogger("ripple_env.compiling").disabled = True
    file = Path(os.environ[launch.STORE_FILE]).with_name(launch.REQUEST_FILE)
    try:
        settings = pickle.loads(file.read_bytes()).load()
        with stopping.handling_signals(), rendezvous(None, [], b"", 0) as group:
            _run_worker(settings, group, None, lambda run: None)
    except (WorkersLost, Diverged, KeyboardInterrupt):
        sys.exit(1)
    except RippleError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    _worker_main()
