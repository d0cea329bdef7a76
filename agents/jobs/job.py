"""The interface of a job, and the status array in which it reports what it is doing."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ripple_env.core.errors import RippleError
from ripple_env.core.types import Array

# A status is an int64 array in a file, which outlives the job's process. While a user's code is
# running, the job keeps a nonzero number at the index CALL, and changes it with each call. The job
# may use the other entries as it likes.
CALL, STATUS_SIZE = 0, 8


class Job:
    """A picklable piece of work, whose result depends on nothing but the job itself."""

    needs_fresh_process = True  # so that nothing left by one job can change another

    def run(self, status: Array) -> Any:
        """Do the work and return its result. `status` is shared with the parent process."""
        raise NotImplementedError

    def time_limit(self, status: Array) -> float | None:
        """Return the seconds allowed for the call that `status` describes, or None for no limit."""
        return None

    def result_for_dead_call(self, status: Array, cause: str) -> Any:
        """Return the job's result, given that the call that `status` describes hung or crashed."""
        return cause


class WorkersLost(RippleError, RuntimeError):
    """The work cannot continue, through no fault of a user's code."""


class JobLost(WorkersLost):
    """A cluster has given up on one job. The others can continue."""


def timeout_cause(limit: float) -> str:
    """Return the cause to report for a call that took longer than `limit` seconds."""
    return f"it exceeded the move timeout of {limit:g} s"


@contextmanager
def catch_interruptions(errors: list[Exception]) -> Iterator[None]:
    """End the block on Ctrl-C, lost workers or a full disk, so its results can be saved.

    Any error but Ctrl-C is appended to `errors`.
    """
    try:
        yield
    except KeyboardInterrupt:
        pass
    except (WorkersLost, OSError) as error:
        errors.append(error)


def raise_with_results(errors: Sequence[Exception], results: object) -> None:
    """Raise the first error, if any, with the others as notes and the work so far as `results`."""
    if errors:
        for error in errors[1:]:
            errors[0].add_note(str(error))
        vars(errors[0])["results"] = results
        raise errors[0]
