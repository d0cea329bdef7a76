"""Playing chunks in child processes, so that a policy which hangs or crashes can be named.

Parent and child speak pickle over the child's standard streams, and share a small mapped file in
which the child notes each call of a user's code before it makes it.
"""

import contextlib
import os
import pickle
import queue
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np

from .match import CALL, NO_SIDE, SIDE, TRAIL_SIZE, Chunk, Fault, Played, play, too_slow

_POLL_SECONDS = 0.05
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class _Child:
    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="ripple-", ignore_cleanup_errors=True)
        path = Path(self._folder.name, "trail")
        self._trail = np.memmap(path, np.int64, "w+", shape=(TRAIL_SIZE,))
        self._trail[SIDE] = NO_SIDE
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, str(path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **_ONE_THREAD, "PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C is for the parent to handle
        )
        self._talker = ThreadPoolExecutor(1)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def play(self, chunk: Chunk) -> Played | Fault:
        answer = self._talker.submit(self._exchange, chunk)
        call, since = 0, time.monotonic()
        while not wait([answer], _POLL_SECONDS).done:
            trail = self._trail.tolist()
            if trail[SIDE] == NO_SIDE or trail[CALL] != call or not call:
                call, since = trail[CALL], time.monotonic()
            elif chunk.move_timeout and time.monotonic() - since > chunk.move_timeout:
                self.close()
                return Fault(*trail[SIDE:], cause=too_slow(chunk.move_timeout))  # type: ignore[misc]
        try:
            return answer.result()
        except (EOFError, OSError, pickle.UnpicklingError):
            ending = f"exit status {self._process.wait()}"
        trail = self._trail.tolist()
        self.close()
        if trail[SIDE] == NO_SIDE:
            raise RuntimeError(f"a worker process ended between moves, with {ending}")
        return Fault(*trail[SIDE:], cause=f"it ended its process, with {ending}")  # type: ignore[misc]

    def _exchange(self, chunk: Chunk) -> Played | Fault:
        assert self._process.stdin and self._process.stdout
        pickle.dump(chunk, self._process.stdin)
        self._process.stdin.flush()
        result: Played | Fault = pickle.load(self._process.stdout)
        return result

    def close(self) -> None:
        self._process.kill()
        self._talker.shutdown()
        with contextlib.suppress(BrokenPipeError), self._process:  # waits, and closes the pipes
            self._folder.cleanup()


class Guards:
    """A child for each thread that is playing, kept from chunk to chunk."""

    def __init__(self) -> None:
        self._idle: list[_Child] = []
        self._all: list[_Child] = []
        self._lock = threading.Lock()
        self._closed = False

    def play(self, chunk: Chunk) -> Played | Fault:
        with self._lock:
            if self._closed:
                raise RuntimeError("the workers have been closed")
            if not self._idle:
                self._all.append(_Child())
                self._idle.append(self._all[-1])
            child = self._idle.pop()
        result = child.play(chunk)
        if child.alive:
            self._idle.append(child)
        return result

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for child in self._all:
                child.close()


_CLUSTER_GUARDS = Guards()


def play_on_cluster(chunk: Chunk) -> Played | Fault:
    """The Dask task. Its children last as long as the Dask worker does."""
    return _CLUSTER_GUARDS.play(chunk)


def _serve(trail_path: str) -> None:
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # A policy that prints or reads must not meet the pickles.
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    chunks: queue.SimpleQueue[Chunk] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                chunks.put(pickle.load(requests))
        finally:  # the parent has gone, perhaps while a policy hangs
            os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    trail = np.asarray(np.memmap(trail_path, np.int64, "r+"))
    while True:
        pickle.dump(play(chunks.get(), trail), answers)
        sys.stdout.flush()
        answers.flush()


if __name__ == "__main__":
    _serve(sys.argv[1])
