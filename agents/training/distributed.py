"""Distributed training: how a run's workers meet, and what they exchange.

The leader starts the others on this machine, or torchrun starts them all. Only numbers and JSON
pass between them, and never a pickle.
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
from .launch import REQUEST_FILE, STORE_FILE, is_helper, launched_workers, variable
from .settings import first_difference, flag
from .stopwatch import Stopwatch

LEADER = 0
SILENCE_SECONDS = 600  # for which a worker waits on one that neither answers nor hangs up
_LOOPBACK = {"linux": "lo", "darwin": "lo0"}.get(sys.platform)
_POLL_SECONDS = 0.01
_SILENCE = timedelta(seconds=SILENCE_SECONDS)


class ProcessGroup:
    """All the workers make each call together. By default, a group is one worker alone."""

    def __init__(self, rank: int = LEADER, size: int = 1, local_rank: int = 0) -> None:
        self.rank, self.size, self.local_rank = rank, size, local_rank
        self.leads = rank == LEADER
        self.watch = Stopwatch()
        self.on_the_clock = False  # waiting for the others to start is not counted as exchange

    def all_gather(self, value: Any) -> list[Any]:
        """Every worker's value, by rank."""
        if self.size == 1:
            return [value]
        text = json.dumps(value).encode()
        sizes = torch.zeros(self.size, dtype=torch.int64)
        sizes[self.rank] = len(text)
        self._exchange(distributed.all_reduce, sizes)
        own = _as_tensor(text.ljust(int(sizes.max())))
        texts = [torch.empty_like(own) for _ in range(self.size)]
        self._exchange(distributed.all_gather, texts, own)
        return [json.loads(text.numpy().tobytes()) for text in texts]

    def broadcast_state(
        self, meta: Any = None, arrays: Mapping[str, Array] | None = None
    ) -> tuple[Any, dict[str, Array]]:
        """Return the JSON and the arrays that the leader gives."""
        members: dict[str, Any] = dict(arrays or {})
        np.savez(packed := io.BytesIO(), **members)
        meta = json.loads(self._broadcast_bytes(json.dumps(meta).encode()))
        with np.load(io.BytesIO(self._broadcast_bytes(packed.getvalue()))) as received:
            return meta, dict(received)

    def _broadcast_bytes(self, data: bytes) -> bytes:
        size = self.all_gather(len(data))[LEADER]
        shared = _as_tensor(data if self.leads else bytes(size))
        self._exchange(distributed.broadcast, shared, LEADER)
        return shared.numpy().tobytes()

    def all_reduce_mean(self, tensor: Tensor) -> None:
        if self.size > 1:
            total = tensor.cpu()
            self._exchange(distributed.all_reduce, total)
            tensor.copy_(total / self.size)

    @torch.no_grad()
    def broadcast(self, tensors: Sequence[Tensor]) -> None:
        if self.size > 1:
            joined = torch.cat([tensor.flatten() for tensor in tensors]).cpu()
            self._exchange(distributed.broadcast, joined, LEADER)
            parts = torch.split(joined, [tensor.numel() for tensor in tensors])
            for tensor, part in zip(tensors, parts, strict=True):
                tensor.copy_(part.view_as(tensor))

    def _exchange(self, collective: Callable[..., Any], *arguments: Any) -> None:
        try:
            with self.watch("exchange") if self.on_the_clock else nullcontext():
                collective(*arguments)
        except RuntimeError as error:
            raise WorkersLost(
                f"another worker has stopped, or has been silent for {SILENCE_SECONDS // 60} "
                "minutes. The last checkpoint stands, if there is one: repeat the command "
                "with --resume"
            ) from error


def _as_tensor(data: bytes) -> Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


@contextmanager
def rendezvous(
    workers: int | None, helper_command: Sequence[str], request: bytes, timeout: float
) -> Iterator[ProcessGroup]:
    """Yields this process's group. It starts helpers unless the workers are already running."""
    with ExitStack() as stack:
        if is_helper():
            group = _join_leader()
        elif (size := launched_workers()) is not None:
            group = _join_launch(size, workers, timeout)
        elif workers is not None and workers > 1:
            group = _start_helpers(workers, helper_command, request, timeout, stack)
        else:
            group = ProcessGroup()
        try:
            yield group
        finally:
            if group.size > 1:
                distributed.destroy_process_group()


def check_agreement(group: ProcessGroup, settings: Mapping[str, Any]) -> None:
    """Refuse, on every worker, unless all were given the same settings."""
    leaders, *others = group.all_gather(settings)
    for rank, theirs in enumerate(others, 1):
        if (name := first_difference(leaders, theirs, leaders)) is not None:
            raise RippleValueError(
                f"the workers must have the same settings, but {flag(name)} is {leaders[name]} "
                f"for worker {LEADER} and {theirs.get(name)} for worker {rank}"
            )


def _connect(store: distributed.Store, group: ProcessGroup, on_one_machine: bool) -> ProcessGroup:
    if on_one_machine and _LOOPBACK:  # or gloo listens where other machines can reach it
        os.environ.setdefault("GLOO_SOCKET_IFNAME", _LOOPBACK)
    _keep_new_threads_from_preempting()
    distributed.init_process_group(
        "gloo", store=store, rank=group.rank, world_size=group.size, timeout=_SILENCE
    )
    return group


def _keep_new_threads_from_preempting() -> None:
    """Gloo's threads inherit this policy. Under Linux's usual one, exchange is 4x slower."""
    with suppress(OSError):  # a sandbox may refuse, which costs only speed
        if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def _within(timeout: float, connect: Callable[[], ProcessGroup], where: str) -> ProcessGroup:
    """Connect in a thread, since torch heeds neither Ctrl-C nor its timeout while one is silent."""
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
            "Check that all have started, or raise --rendezvous-timeout"
        ) from None
    except (RuntimeError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise WorkersLost(f"the workers' rendezvous failed {where}: {cause}") from None


def _start_helpers(
    size: int, command: Sequence[str], request: bytes, timeout: float, stack: ExitStack
) -> ProcessGroup:
    # A store in a private file needs no port, which another run might hold.
    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="ripple-rendezvous-"))
    path, helpers = str(Path(folder, "store")), []
    Path(folder, REQUEST_FILE).write_bytes(request)
    (copies := Path(folder, COPIES_PREFIX)).mkdir()  # a helper is killed, so it cannot tidy up
    for rank in range(1, size):
        place = {STORE_FILE: path, "RANK": str(rank), "WORLD_SIZE": str(size)}
        place[COPIES_VARIABLE] = str(copies)
        helper = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=worker_environment() | place,
            **NEW_PROCESS_GROUP,
        )
        helpers.append(stack.enter_context(helper))
        stack.callback(helper.kill)
    for helper in helpers:
        if not (helper.stdout and helper.stdout.read(1)):
            raise WorkersLost(f"a worker ended as it started, with exit status {helper.wait()}")
    store = distributed.FileStore(path, size)
    return _within(
        timeout, lambda: _connect(store, ProcessGroup(LEADER, size), True), "on this machine"
    )


def _join_leader() -> ProcessGroup:
    threading.Thread(target=_end_with_leader, args=[os.dup(0)], daemon=True).start()
    with suppress(OSError):
        os.write(1, b"\n")  # ready
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    rank, size = variable("RANK"), variable("WORLD_SIZE")
    return _connect(
        distributed.FileStore(os.environ[STORE_FILE], size), ProcessGroup(rank, size, rank), True
    )


def _end_with_leader(pipe: int) -> None:
    os.read(pipe, 1)  # the end of input, once the leader has gone
    os._exit(1)


def _join_launch(size: int, workers: int | None, timeout: float) -> ProcessGroup:
    if workers not in (None, size, variable("LOCAL_WORLD_SIZE", "1")):
        raise RippleValueError(
            f"--workers is {workers}, but torchrun has started {size}: leave it out"
        )
    group = ProcessGroup(variable("RANK"), size, variable("LOCAL_RANK", "0"))
    if group.rank >= size:
        raise RippleValueError(f"RANK is {group.rank}, but WORLD_SIZE is only {size}")
    if size == 1:
        return group
    host, port = os.environ["MASTER_ADDR"], variable("MASTER_PORT")

    def connect() -> ProcessGroup:
        patience = _SILENCE + timedelta(seconds=timeout)
        store = next(distributed.rendezvous("env://", timeout=patience))[0]
        attempt = distributed.PrefixStore(_name_of_attempt(store, group), store)
        return _connect(attempt, group, host in ("127.0.0.1", "::1", "localhost"))

    return _within(timeout, connect, f"at {host}:{port}")


def _name_of_attempt(store: distributed.Store, group: ProcessGroup) -> str:
    """A name that these workers share, and that no workers before a restart had.

    torchrun's store outlives a restart, and so do the addresses in it. Its count of restarts will
    not do, since nodes count differently. So each worker asks the leader, under a random key.
    """
    own = secrets.token_hex(8)
    if not group.leads:
        store.set(f"ripple/question/{group.rank}", own)
        name = store.get(f"ripple/answer/{own}").decode()
        store.set(f"{name}/present/{group.rank}", "")
        return name
    for rank in range(1, group.size):
        while not store.check([f"{own}/present/{rank}"]):  # an old question may still be there
            store.set(f"ripple/answer/{store.get(f'ripple/question/{rank}').decode()}", own)
            time.sleep(_POLL_SECONDS)
    return own
