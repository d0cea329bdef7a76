"""Ends a worker and all that it has started, once told to or once the parent has gone.

It is a process of its own, since a worker inside a long C call cannot notice anything. It runs as
a script, with the standard library alone: `reaper.py WORKER_ID STATUS_FILE`.
"""

import contextlib
import os
import signal
import subprocess
import sys


def reap(worker: int, status: str) -> None:
    """Wait for standard input. Then kill the worker's group, and delete its status file."""
    os.read(0, 1)  # a byte from the parent, or the end of input when it dies
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            subprocess.run(["taskkill", "/T", "/F", "/PID", str(worker)], capture_output=True)
        else:
            os.killpg(worker, signal.SIGKILL)
    with contextlib.suppress(OSError):
        os.remove(status)  # noqa: PTH107


if __name__ == "__main__":
    reap(int(sys.argv[1]), sys.argv[2])
