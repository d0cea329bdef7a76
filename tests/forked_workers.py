"""Worker processes that start quickly, because they are forked from a server that has torch loaded.

A real worker spends seconds on importing torch and loading kernels. The server does that once. It
never sees a test's code, so a worker is still a clean process, with the real environment variables,
search path and working folder. The slow tests, and those marked `real_workers`, start real ones.
"""

import contextlib
import importlib
import json
import multiprocessing
import os
import sys
from multiprocessing import forkserver
from multiprocessing.connection import Connection
from pathlib import Path
from unittest.mock import patch

from ripple_agents.jobs import processes, worker

_PRELOAD_VARIABLE = "RIPPLE_TEST_FORK_SERVER"


class ForkedWorker:
    """Stands in for the `subprocess.Popen` that `start_worker_process` returns."""

    def __init__(self, status_path):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([__name__])
        variables = {_PRELOAD_VARIABLE: "1", "PYTHONPATH": str(Path(__file__).parent)}
        with patch.dict(os.environ, variables), contextlib.chdir("/"):
            forkserver.ensure_running()

        (requests, to_worker), (from_worker, answers) = os.pipe(), os.pipe()
        self.stdin, self.stdout = os.fdopen(to_worker, "wb"), os.fdopen(from_worker, "rb")
        streams = [Connection(descriptor) for descriptor in (requests, answers, os.dup(2))]
        arguments = streams, processes.worker_environment(), status_path
        self._process = context.Process(target=_serve, args=arguments)
        self._process.start()
        self.pid = self._process.pid
        for stream in streams:
            stream.close()

    def poll(self):
        return self._process.exitcode

    def wait(self):
        self._process.join()
        return self._process.exitcode

    def kill(self):
        self._process.kill()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.wait()
        self.stdout.close()
        self.stdin.close()


def _serve(streams, variables, status_path):
    os.setsid()
    for number, stream in enumerate(streams):
        os.dup2(stream.fileno(), number)
        stream.close()
    os.environ.clear()
    os.environ.update(variables)
    sys.path[:] = json.loads(variables["RIPPLE_SEARCH_PATH"])
    sys.argv[:] = [worker.__file__, status_path]
    worker.serve(status_path)


if os.getenv(_PRELOAD_VARIABLE):  # this is the server
    for name in ("networks.own", "policies.modular", "study.trial", "jobs.shipping"):
        importlib.import_module(f"ripple_agents.{name}")
    importlib.import_module("ripple_agents").evaluate("heuristic", "greedy", games=2, rounds=1)
