"""What a job is, and the status in which it says what it is doing."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ripple_env.core.errors import RippleError
from ripple_env.core.types import Array

# A status is an int64 array in a file, which outlives the job's process. While a user's code is
# running, the job keeps a number other than 0 at CALL, and changes it with each call. The other
# entries are its own.
CALL, STATUS_SIZE = 0, 8


class Job:
    """A picklable piece of work, whose result depends on nothing but itself."""

    needs_fresh_process = True  # so that nothing left by one job can change another

    def run(self, status: Array) -> Any:
        raise NotImplementedError

    def time_limit(self, status: Array) -> float | None:
        """The seconds that the call which the status shows may take."""
        return None

    def blame(self, status: Array, cause: str) -> Any:
        """The result, given that the call which the status shows never returned."""
        return cause


class WorkersLost(RippleError, RuntimeError):
    """The work cannot go on, through no fault of a user's code."""


class JobLost(WorkersLost):
    """A cluster has given up on one job. The others can go on."""


def too_slow(limit: float) -> str:
    return f"it exceeded the move timeout of {limit:g} s"


@contextmanager
def until_stopped(errors: list[Exception]) -> Iterator[None]:
    """Let Ctrl-C, lost workers or a full disk end some jobs, so that their results can be saved."""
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
