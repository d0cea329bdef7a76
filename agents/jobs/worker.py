"""A worker process: `worker.py STATUS_FILE`. It reads pickled jobs and writes pickled answers."""

import contextlib
import os
import pickle
import sys
import traceback

import numpy as np

from ripple_env.core.errors import RippleError, RippleValueError


def serve(status_path: str) -> None:
    """Run jobs from standard input until it closes. An exception is sent back as the answer."""
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # Redirect the standard streams, so that a policy that prints or reads cannot corrupt the
    # pickles.
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    status = np.asarray(np.memmap(status_path, np.int64, "r+"))
    with contextlib.suppress(OSError):  # both sides have it mapped; Windows leaves it to the reaper
        os.remove(status_path)  # noqa: PTH107
    while requests.peek(1):
        try:
            answer = pickle.load(requests).run(status)
        except RippleError as error:
            answer = RippleValueError(str(error))
        except Exception:
            answer = RuntimeError(f"a worker failed:\n{traceback.format_exc()}")
        with contextlib.suppress(OSError):
            sys.stdout.flush()
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    with contextlib.suppress(BrokenPipeError, FileNotFoundError):  # the parent has gone
        serve(sys.argv[1])
