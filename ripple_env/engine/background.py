"""Compiling in a helper process, so that a start from a cold cache uses a second core.

Code that will soon need some large kernels calls `expect_kernels`. When this process first has to
compile anything, a helper compiles those kernels into the shared cache. The helper only saves
time: whatever it fails to deliver is compiled here.
"""

import atexit
import json
import multiprocessing
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from .compiler import log

WarmUp: TypeAlias = Callable[[], None]

NO_HELPER_VARIABLE = "RIPPLE_NO_COMPILE_HELPER"
_MAX_WAIT_SECONDS = 60  # for one warm-up
# The helper prints a zero byte after each warm-up. It ends at once if its parent has gone.
_HELPER_SCRIPT = """
import json, os, pkgutil, sys, threading
threading.Thread(target=lambda: (os.read(0, 1), os._exit(1)), daemon=True).start()
sys.path[:], warm_ups = json.loads(sys.argv[1])
for name in warm_ups:
    pkgutil.resolve_name(name)()
    os.write(1, b"\\0")
os._exit(0)
"""

_expected: dict[WarmUp, Sequence[Any]] = {}  # the caches of the kernels that each one compiles
_helpers: list["_Helper"] = []


def expect_kernels(warm_up: WarmUp, *kernels: Any) -> None:
    """Register kernels that will be needed soon, so that a helper can compile them in this order.

    Args:
        warm_up: A module-level function that calls them with the usual types of argument.
        kernels: Functions that `kernel` has compiled.
    """
    _expected[warm_up] = [kernel._cache for kernel in kernels]


def start_helper(missed_cache: Any = None) -> None:
    """Hand the expected kernels that are not cached to a helper, if a core is free for one.

    Args:
        missed_cache: The cache of a kernel that this process is about to compile itself.
    """
    if any(helper.is_running() for helper in _helpers):
        return
    tasks = {
        warm_up: caches
        for warm_up, caches in list(_expected.items())
        if missed_cache not in caches and any(cache.is_empty_and_writable() for cache in caches)
    }
    _expected.clear()
    if tasks and _may_start_helper():
        with suppress(OSError, RuntimeError):  # there is no room for a process, or for a thread
            _helpers.append(_Helper(tasks))


def wait_for_helper(cache: Any) -> bool:
    """Wait for any helper that is compiling this cache's kernel. Return whether there was one."""
    return any(helper.wait_for(cache) for helper in _helpers)


def _may_start_helper() -> bool:
    """Return whether this process may start a helper, and has a spare core for it."""
    is_worker = multiprocessing.parent_process() is not None  # its siblings have the other cores
    has_python = sys.executable and not getattr(sys, "frozen", False)
    if is_worker or not has_python or os.getenv(NO_HELPER_VARIABLE):
        return False
    from joblib import cpu_count  # it respects the CPU affinity and a container's quota

    return bool(cpu_count() > 1)


class _Helper:
    """A process that runs warm-up functions, which compile their kernels into the shared cache."""

    def __init__(self, tasks: dict[WarmUp, Sequence[Any]]) -> None:
        names = [f"{warm_up.__module__}:{warm_up.__name__}" for warm_up in tasks]
        self._tasks = [(caches, threading.Event()) for caches in tasks.values()]
        self._process = subprocess.Popen(
            [
                sys.executable,
                "-P",
                "-c",
                _HELPER_SCRIPT,
                json.dumps([sys.path, names], default=str),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            env=os.environ | {NO_HELPER_VARIABLE: "1", "OPENBLAS_NUM_THREADS": "1"},
        )
        try:
            threading.Thread(target=self._watch_progress, daemon=True).start()
        except RuntimeError:
            self.stop()
            raise

    def is_running(self) -> bool:
        return self._process.returncode is None

    def wait_for(self, cache: Any) -> bool:
        """Wait until this cache's kernel is compiled. Return False if it is not our task."""
        for caches, done in self._tasks:
            if cache in caches:
                if not done.is_set():
                    log.info("waiting for the helper")
                if not done.wait(_MAX_WAIT_SECONDS):
                    self.stop()
                return True
        return False

    def stop(self) -> None:
        """Kill the helper, and release every thread that is waiting for it."""
        self._process.kill()
        self._process.wait()
        for _, done in self._tasks:
            done.set()

    def _watch_progress(self) -> None:
        """Mark each warm-up as the helper finishes it, and then reap the helper."""
        assert self._process.stdout is not None
        with self._process:
            for _, done in self._tasks:
                while self._process.stdout.read(1) not in (b"\0", b""):
                    pass  # anything else that it prints
                done.set()


@atexit.register
def _stop_helpers() -> None:
    for helper in _helpers:
        helper.stop()


if hasattr(os, "register_at_fork"):  # a forked child lacks the threads that watch the helpers
    os.register_at_fork(after_in_child=_helpers.clear)
