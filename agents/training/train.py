"""`train`: from its keywords to a finished run, on one worker or several."""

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
from .folder import Checkpoint, Recorded, RunFolder
from .resuming import folder_to_resume, resumed_settings
from .settings import (
    DEFAULT_MINUTES,
    LOCAL,
    MOST_AUTOMATIC_WORKERS,
    MOST_WORKERS,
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
    """`ripple-train` as a function. It can resume after a kill, and Ctrl-C saves first.

    Args:
        callback: SB3 callbacks, which run in this process. One that returns False ends the run.
        progress: Is called with the run as it starts, and after each update.
        keywords: Any [training setting](#training-settings) or rule, such as `out`, `steps`,
            `players` and `learning_rate`. `network` may be a class, `algorithm` a subclass of
            `RipplePPO`, and `opponent` and `init` policies. `resume` is a folder, or True for
            the run in `out`.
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
        words = ", ".join(f"{name}={values[name]!r}" for name in settings.given if name in values)
        settings = replace(settings, command=f"ripple_agents.train({words})")
    workers = _count_workers(settings)
    expect_training_kernels()
    background.start_helper()  # it works while torch is imported

    from .distributed import rendezvous

    command = worker_command(__spec__.name)
    shipment = _pickle_for_helpers(settings) if (workers or 1) > 1 else b""
    with (
        stopping.handling_signals(),
        rendezvous(workers, command, shipment, settings.rendezvous_timeout) as group,
    ):
        run = _run_worker(settings, group, callback, progress or (lambda run: None))
        if stopping.is_requested():
            raise KeyboardInterrupt
    return run


def _count_workers(asked: Settings) -> int | None:
    """It also refuses what can be refused before torch is imported, and helpers are started."""
    workers = asked.workers
    if launch.launched_workers() is not None:
        return None if workers is None or workers == "auto" else int(workers)
    settings, count = asked.with_default_sizes(workers=MOST_WORKERS), 1
    if (folder := folder_to_resume(asked, is_restart())) is not None:
        settings, _, before, _ = RunFolder(folder).recorded()
        count = before if asked.resume else 1
    if workers == "auto":
        count = min(launch.usable_cores(), MOST_AUTOMATIC_WORKERS, settings.games)
    elif workers is not None:
        count = int(workers)
    settings.check_workers(count)
    return count


def _pickle_for_helpers(settings: Settings) -> bytes:
    """The leader checks the code, and then the helpers run what it runs, in the same state."""
    preloaded, specs, files = set(sys.modules), dict(settings.given), list[Path]()
    if settings.trust and (folder := folder_to_resume(settings, is_restart())) is not None:
        specs = RunFolder(folder).recorded().settings.to_json() | specs
    for spec in map(specs.get, SPECS):
        if isinstance(spec, str) and all(spec.rpartition(":")):
            with suppress(RippleValueError):  # the leader will say what is wrong with it
                files += Code.of(spec).paths.values()
    trusting = replace(settings, trust=True)
    code = Code.of_object(trusting, "the network, algorithm or opponent for the other workers")
    return pickle.dumps(pack_for_workers(code, trusting, preloaded, files))


def _run_worker(
    asked: Settings, group: "ProcessGroup", callback: Any, report: Callable[["TrainingRun"], None]
) -> "TrainingRun":
    from .distributed import check_agreement
    from .run import TrainingRun

    asked = asked.with_default_sizes(workers=group.size)
    shared = {"version": __version__, "resume": bool(asked.resume)}
    check_agreement(group, shared | asked.identity())
    restarted = any(group.all_gather(is_restart()))  # only the node that failed may know
    if not group.leads:
        return _run_nonzero_rank(asked, group)
    # torchrun's workers may be on several machines, but a resumed run has only this one.
    workers = (
        group.size if launch.launched_workers() is None else min(group.size, launch.usable_cores())
    )
    with ExitStack() as stack:
        if (path := folder_to_resume(asked, restarted)) is not None:
            stack.enter_context((folder := RunFolder(path)).opened())
            before, checkpoint = folder.recorded(), folder.checkpoint()
            repeated = restarted and before.commands[-1:] == [asked.command]
            done = checkpoint.meta if checkpoint else {}
            settings = resumed_settings(asked, before.settings, done, repeated)
            settings = replace(settings, resume=settings.resume or restarted)
            recorded = Recorded(settings, [*before.commands, asked.command], workers, before.id)
            run = TrainingRun(folder, recorded, checkpoint, group)
            _send_run(run, group)
        else:
            run = TrainingRun(None, Recorded(asked, [asked.command], workers, None), None, group)
            _send_run(run, group)
            folder = RunFolder(asked.out) if asked.out else RunFolder.dated()
            stack.enter_context(folder.opened())
            if folder.setup and (restarted or not asked.overwrite):
                raise RippleValueError(
                    f"{folder.folder} already exists: another run has just been there"
                )
        run.folder = folder.folder
        report(run)
        if run.progress < 1:
            run._train(folder, callback, report)
    return run


def _send_run(run: "TrainingRun", group: "ProcessGroup") -> None:
    """Send the leader's run to the others, who may be on machines without its folder."""
    if group.size > 1:
        meta, arrays = run._state()
        group.broadcast_state([run._recorded.settings.to_json(), meta], arrays)
        group.all_gather("ready")


def _run_nonzero_rank(asked: Settings, group: "ProcessGroup") -> "TrainingRun":
    from .run import TrainingRun

    (leaders, meta), arrays = group.broadcast_state()
    for name in asked.given.keys() & LOCAL:
        del leaders[name]
    settings = replace(asked, changed="keep", **leaders)
    recorded = Recorded(settings, [], group.size, None)
    run = TrainingRun(None, recorded, Checkpoint.of(meta, arrays), group)
    group.all_gather("ready")
    if run.progress < 1:
        run._train(None, None, lambda run: None)
    return run


def _helper_main() -> None:
    """A worker that its leader has started. The leader reports whatever stops them both."""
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
    _helper_main()
