"""Distributed training: how a run's workers connect, and what they exchange.

Either rank 0, the leader, starts the other workers on this machine, or torchrun starts them all.
Only numbers and JSON pass over the network, and never a pickle.
"""

import io
import json
import os
import secrets
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed

from ripple_env.core.errors import RippleValueError
from ripple_env.core.types import Array

from ..jobs.job import WorkersLost
from ..jobs.processes import NEW_PROCESS_GROUP, worker_environment
from ..user_code.files import COPIES_PREFIX, COPIES_VARIABLE
from .launch import REQUEST_FILE, STORE_FILE, int_variable, is_local_worker, torchrun_world_size
from .settings import first_difference
from .stopwatch import Stopwatch

LEADER = 0
TIMEOUT_SECONDS = 600  # how long a worker waits for one that neither answers nor disconnects
_LOOPBACK = {"linux": "lo", "darwin": "lo0"}.get(sys.platform)
_POLL_SECONDS = 0.01
_TIMEOUT = timedelta(seconds=TIMEOUT_SECONDS)


class ProcessGroup:
    """The workers of a run. Every worker must make each call at the same point.

    The default is a group of one, in which the calls do nothing.
    """

    def __init__(self, rank: int = LEADER, size: int = 1, local_rank: int = 0) -> None:
        self.rank = rank
        self.size = size
        self.local_rank = local_rank
        self.is_leader = rank == LEADER
        self.stopwatch = Stopwatch()
        # False at first, so that waiting for the others to start is not timed.
        self.is_timing = False

    def all_gather(self, value: Any) -> list[Any]:
        """Return every worker's value, in order of rank. Values must be JSON data."""
        if self.size == 1:
            return [value]
        text = json.dumps(value).encode()
        sizes = torch.zeros(self.size, dtype=torch.int64)
        sizes[self.rank] = len(text)
        self._run_collective(distributed.all_reduce, sizes)
        padded = _as_tensor(text.ljust(int(sizes.max())))
        texts = [torch.empty_like(padded) for _ in range(self.size)]
        self._run_collective(distributed.all_gather, texts, padded)
        return [json.loads(text.numpy().tobytes()) for text in texts]

    def broadcast_state(
        self, meta: Any = None, arrays: Mapping[str, Array] | None = None
    ) -> tuple[Any, dict[str, Array]]:
        """Send the leader's JSON data and arrays to every worker, and return them."""
        members: dict[str, Any] = dict(arrays or {})
        packed = io.BytesIO()
        np.savez(packed, **members)
        meta = json.loads(self._broadcast_bytes(json.dumps(meta).encode()))
        with np.load(io.BytesIO(self._broadcast_bytes(packed.getvalue()))) as received:
            return meta, dict(received)

    def _broadcast_bytes(self, data: bytes) -> bytes:
        """Return the leader's bytes on every worker."""
        size = self.all_gather(len(data))[LEADER]
        shared = _as_tensor(data if self.is_leader else bytes(size))
        self._run_collective(distributed.broadcast, shared, LEADER)
        return shared.numpy().tobytes()

    def all_reduce_mean(self, tensor: Tensor) -> None:
        """Replace a tensor, in place, by its mean over the workers."""
        if self.size > 1:
            total = tensor.cpu()
            self._run_collective(distributed.all_reduce, total)
            tensor.copy_(total / self.size)

    @torch.no_grad()
    def broadcast(self, tensors: Sequence[Tensor]) -> None:
        """Overwrite these tensors, in place, with the leader's."""
        if self.size > 1:
            joined = torch.cat([tensor.flatten() for tensor in tensors]).cpu()
            self._run_collective(distributed.broadcast, joined, LEADER)
            parts = torch.split(joined, [tensor.numel() for tensor in tensors])
            for tensor, part in zip(tensors, parts, strict=True):
                tensor.copy_(part.view_as(tensor))

    def _run_collective(self, collective: Callable[..., Any], *arguments: Any) -> None:
        """Call a `torch.distributed` collective, and raise `WorkersLost` if it fails."""
        try:
            with self.stopwatch("exchange") if self.is_timing else nullcontext():
                collective(*arguments)
        except RuntimeError as error:
            raise WorkersLost(
                f"another worker has stopped, or has been silent for {TIMEOUT_SECONDS // 60} "
                "minutes. To continue from the last checkpoint, repeat the command "
                "with `resume=True`"
            ) from error


def _as_tensor(data: bytes) -> Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


@contextmanager
def rendezvous(
    workers: int | None, worker_command: Sequence[str], request: bytes, timeout: float
) -> Iterator[ProcessGroup]:
    """Connect to the run's other workers, and yield this process's group.

    Args:
        workers: How many there are to be. They are started here, unless they are already running.
        worker_command: The command that starts a local worker.
        request: The pickled settings, for local workers to read.
        timeout: The seconds to wait for the others.
    """
    world_size = None if is_local_worker() else torchrun_world_size()
    with ExitStack() as stack:
        if is_local_worker():
            group = _join_leader()
        elif world_size is not None:
            group = _join_torchrun(world_size, workers, timeout)
        elif workers is not None and workers > 1:
            group = _start_local_workers(workers, worker_command, request, timeout, stack)
        else:
            group = ProcessGroup()
        try:
            yield group
        finally:
            if group.size > 1:
                distributed.destroy_process_group()


def check_agreement(group: ProcessGroup, settings: Mapping[str, Any]) -> None:
    """Raise on every worker unless all were given the same settings."""
    leader_settings, *others = group.all_gather(settings)
    for rank, other_settings in enumerate(others, 1):
        name = first_difference(leader_settings, other_settings, leader_settings)
        if name is not None:
            raise RippleValueError(
                f"the workers must have the same settings, but `{name}=` is "
                f"{leader_settings[name]} "
                f"for worker {LEADER} and {other_settings.get(name)} for worker {rank}"
            )


def _connect(store: distributed.Store, group: ProcessGroup, on_one_machine: bool) -> ProcessGroup:
    """Join torch's gloo process group through a store, and return `group`."""
    if on_one_machine and _LOOPBACK:  # or gloo listens where other machines can reach it
        os.environ.setdefault("GLOO_SOCKET_IFNAME", _LOOPBACK)
    _keep_new_threads_from_preempting()
    distributed.init_process_group(
        "gloo", store=store, rank=group.rank, world_size=group.size, timeout=_TIMEOUT
    )
    return group


def _keep_new_threads_from_preempting() -> None:
    """Switch to batch scheduling, which gloo's threads inherit.

    Under Linux's default policy, exchanging data is four times slower.
    """
    with suppress(OSError):  # a sandbox may refuse, which costs only speed
        if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def _connect_with_timeout(
    timeout: float, connect: Callable[[], ProcessGroup], where: str
) -> ProcessGroup:
    """Call `connect` in a thread, and wait for at most `timeout` seconds.

    Torch ignores both Ctrl-C and its own timeout while a peer is silent.
    """
    outcome: Future[ProcessGroup] = Future()

    def attempt() -> None:
        try:
            outcome.set_result(connect())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=attempt, daemon=True).start()
    try:
        return outcome.result(timeout)
    except TimeoutError:
        raise WorkersLost(
            f"not every worker reached the rendezvous {where} within {timeout:g} s. "
            "Check that all have started, or raise `rendezvous_timeout=`"
        ) from None
    except (RuntimeError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise WorkersLost(f"the workers' rendezvous failed {where}: {cause}") from None


def _start_local_workers(
    size: int, command: Sequence[str], request: bytes, timeout: float, stack: ExitStack
) -> ProcessGroup:
    """Start ranks 1 and up on this machine, and connect to them as the leader.

    They are killed when `stack` closes.
    """
    # A store in a private file needs no port, which another run might hold.
    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="ripple-rendezvous-"))
    path = str(Path(folder, "store"))
    processes = []
    Path(folder, REQUEST_FILE).write_bytes(request)
    copies = Path(folder, COPIES_PREFIX)
    copies.mkdir()  # a worker is killed, so it cannot clean up
    for rank in range(1, size):
        variables = {STORE_FILE: path, "RANK": str(rank), "WORLD_SIZE": str(size)}
        variables[COPIES_VARIABLE] = str(copies)
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=worker_environment() | variables,
            **NEW_PROCESS_GROUP,
        )
        processes.append(stack.enter_context(process))
        stack.callback(process.kill)
    for process in processes:
        if not (process.stdout and process.stdout.read(1)):
            raise WorkersLost(f"a worker ended as it started, with exit status {process.wait()}")
    store = distributed.FileStore(path, size)
    return _connect_with_timeout(
        timeout, lambda: _connect(store, ProcessGroup(LEADER, size), True), "on this machine"
    )


def _join_leader() -> ProcessGroup:
    """Connect a local worker to the leader that started it."""
    threading.Thread(target=_exit_with_leader, args=[os.dup(0)], daemon=True).start()
    with suppress(OSError):
        os.write(1, b"\n")  # ready
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    rank, size = int_variable("RANK"), int_variable("WORLD_SIZE")
    return _connect(
        distributed.FileStore(os.environ[STORE_FILE], size), ProcessGroup(rank, size, rank), True
    )


def _exit_with_leader(pipe: int) -> None:
    """Block until the leader's pipe closes, and then end this process."""
    os.read(pipe, 1)  # returns at the end of input
    os._exit(1)


def _join_torchrun(size: int, workers: int | None, timeout: float) -> ProcessGroup:
    """Connect to the other workers that torchrun has started."""
    if workers not in (None, size, int_variable("LOCAL_WORLD_SIZE", "1")):
        raise RippleValueError(
            f"`workers=` is {workers}, but torchrun has started {size}: leave it out"
        )
    group = ProcessGroup(int_variable("RANK"), size, int_variable("LOCAL_RANK", "0"))
    if group.rank >= size:
        raise RippleValueError(f"RANK is {group.rank}, but WORLD_SIZE is only {size}")
    if size == 1:
        return group
    host, port = os.environ["MASTER_ADDR"], int_variable("MASTER_PORT")

    def connect() -> ProcessGroup:
        store_timeout = _TIMEOUT + timedelta(seconds=timeout)
        store = next(distributed.rendezvous("env://", timeout=store_timeout))[0]
        attempt = distributed.PrefixStore(_agree_on_store_prefix(store, group), store)
        return _connect(attempt, group, host in ("127.0.0.1", "::1", "localhost"))

    return _connect_with_timeout(timeout, connect, f"at {host}:{port}")


def _agree_on_store_prefix(store: distributed.Store, group: ProcessGroup) -> str:
    """Return a prefix for the store's keys that no workers before a restart have used.

    torchrun's store survives a restart, with the old workers' addresses in it. Its restart count
    cannot serve as the prefix, since nodes count differently. So each worker asks the leader for
    one, under a random key.
    """
    token = secrets.token_hex(8)
    if not group.is_leader:
        store.set(f"ripple/question/{group.rank}", token)
        prefix = store.get(f"ripple/answer/{token}").decode()
        store.set(f"{prefix}/present/{group.rank}", "")
        return prefix
    for rank in range(1, group.size):
        while not store.check([f"{token}/present/{rank}"]):  # an old question may still be there
            store.set(f"ripple/answer/{store.get(f'ripple/question/{rank}').decode()}", token)
            time.sleep(_POLL_SECONDS)
    return token
