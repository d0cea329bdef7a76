"""`train`: from its keywords to a finished run, on one worker or several."""

import io
import json
import logging
import os
import pickle
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ripple_env import __version__
from ripple_env.core.errors import BadValue, Refusal
from ripple_env.core.files import PathLike, expanded

from ..jobs import stopping
from ..jobs.processes import worker_command
from ..jobs.shipping import ship
from ..storage.resuming import Reuse, is_restart
from ..user_code.code import Code
from . import launch
from .folder import Checkpoint, Recorded, RunFolder
from .request import Request
from .settings import LOCAL, MOST_AUTOMATIC_WORKERS, MOST_WORKERS, SPECS, Settings

if TYPE_CHECKING:  # these import torch, which a refusal should not have to wait for
    from .group import ProcessGroup
    from .run import TrainingRun

_LONGEST_RENDEZVOUS = 86_400


def train(
    *,
    out: PathLike | None = None,
    resume: PathLike | bool | None = None,
    overwrite: bool = False,
    workers: int | str | None = None,
    callback: Any = None,
    optimizer_class: Any = None,
    optimizer_kwargs: Mapping[str, Any] | None = None,
    trust: bool = False,
    changed: str | None = None,
    rendezvous_timeout: float = 60,
    progress: Callable[["TrainingRun"], None] | None = None,
    command: str | None = None,
    **flags: Any,
) -> "TrainingRun":
    """`ripple-train` as a function. It can resume after a kill, and Ctrl-C saves first.

    Args:
        out: The run's folder; by default, a new one under `runs`.
        resume: A run to go on with, under its own settings. Or True, to go on with the run in `out`
            if there is one. A run that depends on your own code resumes only with this.
        overwrite: Replace another run that is in `out`.
        workers: The processes on this machine, or "auto". By default one, or a resumed run's.
        callback: SB3 callbacks, which run in this process. One that returns False ends the run.
        optimizer_class: Any torch optimiser; by default, `Soap`.
        optimizer_kwargs: Its keywords, other than `lr`.
        trust: Admit files and folders that run code.
        changed: "keep" resumes even though the opponent or the algorithm is seen to have changed.
        rendezvous_timeout: The seconds to wait for the other workers at the start.
        progress: Is called with the run as it starts, and after each update.
        command: What `run.json` records of this call; by default, its keywords.
        flags: Each other flag of `ripple-train`, such as `steps`, `players` and `learning_rate`.
            `network` may be a class, `algorithm` a subclass of `RipplePPO`, and `opponent` and
            `init` policies.
    """
    Reuse.of(out, resume is True, changed)
    if not 0 < rendezvous_timeout <= _LONGEST_RENDEZVOUS:
        raise BadValue(f"--rendezvous-timeout must be above 0, and at most {_LONGEST_RENDEZVOUS}")
    flags = {name: value for name, value in flags.items() if value is not None}
    request = Request(
        flags,
        None if out is None else expanded(out),
        bool(resume) if isinstance(resume, bool | None) else expanded(resume),
        overwrite,
        trust,
        changed,
        optimizer_class,
        optimizer_kwargs,
    )
    asked = asdict(request.settings())
    words = ", ".join(f"{name}={(asked | asked['rules'])[name]!r}" for name in flags)
    request = replace(request, command=command or f"ripple_agents.train({words})")
    count = _count_workers(request, workers)

    from .rendezvous import rendezvous

    helper = worker_command(__spec__.name), _for_helpers(request) if (count or 1) > 1 else b""
    with stopping.on_signals(), rendezvous(count, *helper, rendezvous_timeout) as group:
        run = _take_part(request, group, callback, progress or (lambda run: None))
        if stopping.requested():
            raise KeyboardInterrupt
    return run


def _count_workers(request: Request, workers: int | str | None) -> int | None:
    """It also refuses what can be refused before torch is imported, and helpers are started."""
    if workers not in (None, "auto", *range(1, MOST_WORKERS + 1)):
        raise BadValue(f"for --workers, give 1 to {MOST_WORKERS}, or auto, not {workers!r}")
    if launch.launched_workers() is not None:
        return None if workers is None or workers == "auto" else int(workers)
    settings, count = request.settings(MOST_WORKERS), 1
    if (folder := request.folder_to_resume(is_restart())) is not None:
        settings, _, before, _ = RunFolder(folder).recorded()
        count = before if request.resume else 1
    if workers == "auto":
        count = min(launch.usable_cores(), MOST_AUTOMATIC_WORKERS, settings.games)
    elif workers is not None:
        count = int(workers)
    settings.check_workers(count)
    return count


def _for_helpers(request: Request) -> bytes:
    """The leader checks the code, and then the helpers run what it runs, in the same state."""
    preloaded, specs, files = set(sys.modules), request.flags, list[Path]()
    if request.trust and (folder := request.folder_to_resume(is_restart())) is not None:
        specs = asdict(RunFolder(folder).recorded().settings) | specs
    for spec in map(specs.get, SPECS):
        if isinstance(spec, str) and all(spec.rpartition(":")):
            with suppress(BadValue):  # the leader will say what is wrong with it
                files += Code.of(spec).paths.values()
    trusting = replace(request, trust=True)
    code = Code.of_object(trusting, "the network, algorithm or opponent for the other workers")
    return pickle.dumps(ship(code, trusting, preloaded, files))


def _take_part(
    request: Request, group: "ProcessGroup", callback: Any, report: Callable[["TrainingRun"], None]
) -> "TrainingRun":
    from .rendezvous import check_agreement
    from .run import TrainingRun

    shared = {"--resume": bool(request.resume), "Ripple's version": __version__}
    check_agreement(group, request.settings(group.size).by_flag() | shared)
    restarted = any(group.all_gather(is_restart()))  # only the node that failed may know
    if not group.leads:
        return _follow(request, group)
    # torchrun's workers may be on several machines, but a resumed run has only this one.
    workers = (
        group.size if launch.launched_workers() is None else min(group.size, launch.usable_cores())
    )
    with ExitStack() as stack:
        if (path := request.folder_to_resume(restarted)) is not None:
            stack.enter_context((folder := RunFolder(path)).opened())
            before, checkpoint = folder.recorded(), folder.checkpoint()
            repeated = restarted and before.commands[-1:] == [request.command]
            settings = request.resumed_settings(
                before.settings, checkpoint.meta if checkpoint else {}, repeated
            )
            recorded = Recorded(settings, [*before.commands, request.command], workers, before.id)
            request = replace(request, resume=request.resume or restarted)
            run = TrainingRun(folder, recorded, request, checkpoint, group)
            _send(run, group)
        else:
            recorded = Recorded(request.settings(group.size), [request.command], workers, None)
            run = TrainingRun(None, recorded, request, None, group)
            _send(run, group)
            folder = RunFolder(request.out) if request.out else RunFolder.dated()
            stack.enter_context(folder.opened())
            if folder.setup and (restarted or not request.overwrite):
                raise BadValue(f"{folder.folder} already exists: another run has just been there")
        run.folder = folder.folder
        report(run)
        if run.progress < 1:
            run._train(folder, callback, report)
    return run


def _send(run: "TrainingRun", group: "ProcessGroup") -> None:
    """Send the leader's run to the others, who may be on machines without its folder."""
    if group.size > 1:
        meta, arrays = run._state()
        members: dict[str, Any] = arrays
        np.savez(packed := io.BytesIO(), **members)
        group.broadcast_bytes(json.dumps([asdict(run.model.settings), meta]).encode())
        group.broadcast_bytes(packed.getvalue())
        group.all_gather("ready")


def _follow(request: Request, group: "ProcessGroup") -> "TrainingRun":
    from .run import TrainingRun

    stored, meta = json.loads(group.broadcast_bytes(b""))
    with np.load(io.BytesIO(group.broadcast_bytes(b"")), allow_pickle=False) as arrays:
        checkpoint = Checkpoint.of(meta, arrays)
    local = {name: request.flags[name] for name in request.flags.keys() & LOCAL}
    recorded = Recorded(Settings(**stored | local), [], group.size, None)
    run = TrainingRun(None, recorded, replace(request, changed="keep"), checkpoint, group)
    group.all_gather("ready")
    if run.progress < 1:
        run._train(None, None, lambda run: None)
    return run


def _help() -> None:
    """A worker that its leader has started. The leader reports whatever stops them both."""
    from ..jobs.job import WorkersLost
    from .ppo import Diverged
    from .rendezvous import rendezvous

    logging.getLogger("ripple_env.compiling").disabled = True
    file = Path(os.environ[launch.STORE_FILE]).with_name(launch.REQUEST_FILE)
    try:
        request = pickle.loads(file.read_bytes()).load()
        with stopping.on_signals(), rendezvous(None, [], b"", 0) as group:
            _take_part(request, group, None, lambda run: None)
    except (WorkersLost, Diverged, KeyboardInterrupt):
        sys.exit(1)
    except Refusal as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    _help()
