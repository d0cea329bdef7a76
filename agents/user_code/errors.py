"""Reporting errors in a user's code. Their messages can hold keys, so results never store them."""

import contextlib
import functools
import importlib
import logging
import os
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path

from ripple_env.core.errors import RippleError, RippleValueError, UserCodeError
from ripple_env.core.text import escape_unprintable

from .files import is_installed
from .secrets import redact

_OUR_FRAME_PREFIXES = (
    f"{Path(__file__).parents[1]}{os.sep}",
    "<frozen importlib",
    importlib.__file__,
    contextlib.__file__,
)
_MAX_NAMES_SHOWN = 4


class CodeFailed(RippleValueError):
    """A policy or an algorithm has failed while it ran.

    Args:
        cause: One line that is safe to store: for an exception, its type and place.
        traceback: The files, lines and functions, which are safe to store too.
        details: The whole traceback with its message. It is only for the terminal and the log.
    """

    def __init__(
        self, cause: str, traceback: str | None = None, details: str | None = None
    ) -> None:
        super().__init__(cause)
        self.traceback, self.details = traceback, details


@contextlib.contextmanager
def wrap_user_errors(spec: str, doing: str = "load") -> Iterator[None]:
    """Raise any exception in the block as a `UserCodeError` about the code that `spec` names."""
    try:
        yield
    except (Exception, SystemExit) as error:
        raise UserCodeError(f"cannot {doing} {spec}: {type(error).__name__}: {error}") from error


def describe_error(error: BaseException) -> CodeFailed:
    """Describe an exception in a user's code, without our frames that lead up to that code."""
    if isinstance(error, UserCodeError) and error.__cause__ is not None:
        error = error.__cause__
    start = error.__traceback__
    while start and start.tb_frame.f_code.co_filename.startswith(_OUR_FRAME_PREFIXES):
        start = start.tb_next
    start = start or error.__traceback__
    # A function that was pickled has lost its file's name, but its globals still have it.
    frames = [
        (frame.f_globals.get("__file__") or frame.f_code.co_filename, line, frame.f_code.co_name)
        for frame, line in traceback.walk_tb(start)
    ]
    file, line, function = ([frame for frame in frames if not is_installed(frame[0])] or frames)[-1]
    kind = type(error).__name__
    cause = f"it raised {kind} at {Path(file).name}:{line}, in {function}"
    if isinstance(error, RippleError):  # we wrote its message
        cause = f"it raised {kind}: {redact(str(error))}"
    places = [f'  File "{file}", line {line}, in {function}' for file, line, function in frames]
    details = "".join(traceback.format_exception(type(error), error, start))
    return CodeFailed(cause, "\n".join([*places, kind]), details)


def join_names(names: Iterable[str]) -> str:
    """Join names for a message, as in "a, b and c". A long list ends with "and 3 more"."""
    names = list(dict.fromkeys(names))
    if len(names) > _MAX_NAMES_SHOWN:
        names[_MAX_NAMES_SHOWN:] = [f"{len(names) - _MAX_NAMES_SHOWN} more"]
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last


@functools.cache
def log_note_once(text: str) -> None:
    """Log a note, unless this process has logged it already."""
    logging.getLogger("ripple_agents").warning(escape_unprintable(f"Note: {text}"))
