"""Running jobs in worker processes, so that a user's code that hangs or crashes can be named.

Parent and worker exchange pickles over the worker's standard streams, and share a status file.
The standard library's pools cannot end one stuck worker, and none that we know of has such a file.
"""

import contextlib
import json
import os
import pickle
import signal
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import numpy as np

from ripple_env.engine.background import NO_HELPER_VARIABLE

from ..user_code.files import COPIES_VARIABLE, copies_folder
from .job import CALL, STATUS_SIZE, Job, WorkersLost, timeout_cause
from .stopping import SIGNALS

MAX_ATTEMPTS = 3  # for a job whose worker is killed from outside
_POLL_SECONDS = 0.05
_THREAD_LIMITS = "OMP_NUM_THREADS OPENBLAS_NUM_THREADS MKL_NUM_THREADS VECLIB_MAXIMUM_THREADS"
# Otherwise glibc maps new pages for each of a network's activations, which is slow.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}
_KILLED_FROM_OUTSIDE = [
    -number for number in (*SIGNALS, getattr(signal, "SIGKILL", signal.SIGTERM))
]
_SEARCH_PATH_VARIABLE = (
    "RIPPLE_SEARCH_PATH"  # as JSON, since PYTHONPATH cannot hold a name with a colon
)
_START_SCRIPT = (
    "import json, os, runpy, sys; sys.path[:] = "
    f"json.loads(os.environ['{_SEARCH_PATH_VARIABLE}']); "
    "runpy.run_module(sys.argv.pop(1), run_name='__main__', alter_sys=True)"
)
# A group of its own keeps the terminal's Ctrl-C from a process, since that is for the parent.
NEW_PROCESS_GROUP: dict[str, Any] = {
    "start_new_session": True,
    "creationflags": getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
}


def worker_command(module: str, *arguments: str) -> list[str]:
    """Return the command for `python -m module`, in a process that gets `worker_environment`."""
    return [sys.executable, "-P", "-c", _START_SCRIPT, module, *arguments]


def worker_environment() -> dict[str, str]:
    """Return the environment variables of a worker: one thread, and this process's search path."""
    # The standard library comes first, so that a random.py in the current folder is ignored.
    folders = [sysconfig.get_path("stdlib"), *map(os.path.abspath, sys.path)]
    # Jupyter passes on a Matplotlib backend that a worker may not be able to load.
    return {
        **{name: value for name, value in os.environ.items() if name != "MPLBACKEND"},
        **dict.fromkeys(_THREAD_LIMITS.split(), "1"),
        **_KEEP_FREED_MEMORY,
        NO_HELPER_VARIABLE: "1",
        **({COPIES_VARIABLE: str(copies_folder())} if copies_folder.cache_info().currsize else {}),
        _SEARCH_PATH_VARIABLE: json.dumps(folders),
        # For any process that a user's code starts.
        "PYTHONPATH": os.pathsep.join(folder for folder in folders if os.pathsep not in folder),
    }


def start_worker_process(status_path: str) -> subprocess.Popen[bytes]:
    """Start `worker.py`, with pipes for its jobs and their results."""
    return subprocess.Popen(
        worker_command(f"{__package__}.worker", status_path),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=worker_environment(),
        **NEW_PROCESS_GROUP,
    )


class _WorkerDied(Exception):
    """A worker process ended before it answered. The argument is its exit status."""

    pass


class _Worker:
    """One worker process, and the reaper process that kills it if this process dies."""

    def __init__(self) -> None:
        descriptor, path = tempfile.mkstemp(prefix="ripple-status-")
        os.close(descriptor)
        self.job_status = np.memmap(path, np.int64, "w+", shape=(STATUS_SIZE,))
        self._process = start_worker_process(path)
        script = str(Path(__file__).with_name("reaper.py"))
        self._reaper = subprocess.Popen(
            [sys.executable, "-I", "-S", script, str(self._process.pid), path],
            stdin=subprocess.PIPE,
            **NEW_PROCESS_GROUP,
        )
        self._exchange_thread = ThreadPoolExecutor(1)
        self._closing = threading.Lock()
        self.closed = False

    def run(self, job: Job, is_cancelled: Callable[[], bool]) -> Any:
        """Send a job to the process, and wait for its result while enforcing its time limit."""
        self.job_status[:] = 0
        answer = self._exchange_thread.submit(self._exchange, pickle.dumps(job))
        call, since = 0, time.monotonic()
        while not wait([answer], _POLL_SECONDS).done and self._process.poll() is None:
            if is_cancelled():
                raise CancelledError
            job_status = np.array(self.job_status)
            if job_status[CALL] != call or not call:
                call, since = job_status[CALL], time.monotonic()
                continue
            limit = job.time_limit(job_status)
            if limit and time.monotonic() - since > limit:
                self.close()
                return job.result_for_dead_call(job_status, timeout_cause(limit))
        if self._process.poll() is not None:
            self.close()  # a process that it started may still hold the pipe open
        try:
            return answer.result()
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            raise _WorkerDied(self._process.wait()) from None

    def _exchange(self, request: bytes) -> Any:
        """Write a pickled job to the process, and block until its result can be read."""
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(request)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)

    def close(self) -> None:
        """Kill the process and everything that it has started."""
        with self._closing:
            if self.closed:
                return
            self.closed = True
            self._reaper.communicate(b"x")
            self._process.kill()  # in case the reaper was killed itself
            self._exchange_thread.shutdown()
            with contextlib.suppress(OSError), self._process:  # waits, and closes the pipes
                pass


class Workers:
    """A pool with one process for each thread that is running a job. Processes are reused."""

    def __init__(self) -> None:
        self._idle: list[_Worker] = []
        self._all: list[_Worker] = []
        self._lock = threading.Lock()
        self._closed = False

    def run(self, job: Job, is_cancelled: Callable[[], bool] = lambda: False) -> Any:
        """Run a job and return its result. If its worker is killed from outside, try again."""
        for tries_left in reversed(range(MAX_ATTEMPTS)):
            worker = self._acquire_worker(job)
            try:
                result = worker.run(job, is_cancelled)
            except _WorkerDied as death:
                status, job_status = death.args[0], np.array(worker.job_status)
                worker.close()
                may_be_bad_luck = tries_left and status in _KILLED_FROM_OUTSIDE
                if job_status[CALL] and not may_be_bad_luck:
                    return job.result_for_dead_call(
                        job_status, f"it ended its process, with exit status {status}"
                    )
                continue
            except BaseException:
                worker.close()
                raise
            if job.needs_fresh_process:
                worker.close()
            elif not worker.closed:
                self._idle.append(worker)
            if isinstance(result, Exception):
                raise result
            return result
        raise WorkersLost(
            f"a worker died {MAX_ATTEMPTS} times at the same work, the last with exit status "
            f"{status}. Is there enough memory?"
        )

    def _acquire_worker(self, job: Job) -> _Worker:
        """Return an idle worker, or start a new one if there is none or the job needs one."""
        with self._lock:
            if self._closed:
                raise CancelledError
            if self._idle and not job.needs_fresh_process:
                return self._idle.pop()
            self._all = [*(worker for worker in self._all if not worker.closed), _Worker()]
            return self._all[-1]

    def close_idle(self) -> None:
        """Kill the workers that are not running a job."""
        with self._lock:
            while self._idle:
                self._idle.pop().close()

    def close(self) -> None:
        """Kill every worker, and cancel any later job."""
        with self._lock:
            self._closed = True
            for worker in self._all:
                worker.close()
