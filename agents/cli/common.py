"""What the commands share: running, printing, one-line errors and the progress bar."""

import argparse
import errno
import io
import logging
import os
import select
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TextIO

from ..jobs import stopping
from ..reports.plotting import hide_jupyter_backend
from .parser import BAD_INPUT, Parser, keywords_to_flags

FAILED = 1  # the exit status if a policy or an output fails
COMPILING = "Compiling the code that this command needs. This takes some seconds, and happens once."
# A pipe's reader has gone, or the terminal has.
_CLOSED_OUTPUT_ERRORS = (
    errno.EPIPE,
    errno.EIO,
    *([errno.EINVAL] if sys.platform == "win32" else []),
)


class UsageError(ValueError):
    """A command's own error about its flags. Importing `RippleError` would slow `--help`."""


def print_line(text: object, stream: TextIO | None = None) -> None:
    """Print a line. If the stream's reader has gone, stop as a signal would make us."""
    stream = stream or sys.stdout
    try:
        print(text, file=stream, flush=True)
    except OSError as error:
        if error.errno not in _CLOSED_OUTPUT_ERRORS:
            raise
        _stop_writing_to(stream)


def _is_stdout_closed() -> bool:
    """Return whether standard output has lost its reader. Other files raise the same errors."""
    if not hasattr(select, "poll"):
        return True  # Windows cannot be asked
    poll = select.poll()
    poll.register(1, select.POLLERR | select.POLLHUP)
    return bool(poll.poll(0))


def _stop_writing_to(stream: TextIO) -> None:
    """Redirect a closed stream to the null device, and request a stop as SIGPIPE would."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    stopping.request(stopping.BROKEN_PIPE)


def print_error(error: object, traceback: str | None = None) -> None:
    """Print an error as one line, after the traceback of the user's code if there is one."""
    from ripple_env.core.text import escape_unprintable

    for line in (traceback or "").splitlines():
        print_line(escape_unprintable(line), sys.stderr)
    named = isinstance(error, OSError) and error.filename
    message = f"{error.filename}: {error.strerror}" if named else str(error)  # type: ignore[attr-defined]
    for line in [message, *getattr(error, "__notes__", [])]:
        print_line(
            f"error: {escape_unprintable(keywords_to_flags(' '.join(line.split())))}", sys.stderr
        )


def call_for_results(work: Callable[[], Any]) -> tuple[Any, Exception | None]:
    """Call `work`, and return its results with None, or the partial results with its error."""
    try:
        return work(), None
    except Exception as error:
        if not hasattr(error, "results"):
            raise
        return error.results, error


def run_command(
    parser: Parser, arguments: Sequence[str] | None, command: Callable[[argparse.Namespace], int]
) -> int:
    """Parse the arguments, run the command with signals handled, and return its exit status."""
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            with suppress(io.UnsupportedOperation):  # it has been read from already
                stream.reconfigure(errors="backslashreplace")
    options = parser.parse_args(arguments)
    with stopping.handling_signals(), hide_jupyter_backend(), _announce_compilation():
        try:
            status = _run_and_report(command, options)
        except KeyboardInterrupt:
            return stopping.exit_status()
        return stopping.exit_status() if stopping.is_requested() else status


class _CompilingNotice(logging.Handler):
    """A log handler that tells the user, once, that kernels are being compiled."""

    has_printed = False

    def emit(self, record: logging.LogRecord) -> None:
        if not self.has_printed:
            self.has_printed = True
            print_line(COMPILING, sys.stderr)


@contextmanager
def _announce_compilation() -> Iterator[None]:
    """Explain the wait if any kernel has to be compiled within the block."""
    log, notice = logging.getLogger("ripple_env.compiling"), _CompilingNotice()
    level = log.level
    log.setLevel(logging.INFO)
    log.addHandler(notice)
    try:
        yield
    finally:
        log.removeHandler(notice)
        log.setLevel(level)


def _run_and_report(
    command: Callable[[argparse.Namespace], int], options: argparse.Namespace
) -> int:
    """Run a command. Bad input is reported in one line, and a bug keeps its traceback."""
    try:
        from ripple_env.core.errors import RippleError, UserCodeError
    except ImportError as error:
        print_line(f"error: {error}", sys.stderr)
        return BAD_INPUT
    from ..user_code.errors import describe_error

    try:
        return command(options)
    except UserCodeError as error:
        print_error(error, describe_error(error).details)
    except (RippleError, UsageError) as error:
        print_error(error, getattr(error, "details", None))
    except MemoryError as error:
        print_error(f"there is too little memory: {error}")
    except OSError as error:
        if error.filename is None and error.errno in _CLOSED_OUTPUT_ERRORS and _is_stdout_closed():
            _stop_writing_to(sys.stdout)
        else:
            print_error(error)
    return BAD_INPUT


@contextmanager
def progress_bar(title: str, lines: int | None = 10) -> Iterator[Callable[[float, str], None]]:
    """Show a progress bar, and yield a function that takes the share done and a note.

    A log file gets `lines` lines in place of a bar, or with None, a line for each call.
    """
    from rich.console import Console
    from rich.progress import (
        BarColumn,
        Progress,
        TaskProgressColumn,
        TextColumn,
        TimeRemainingColumn,
    )

    console = Console(stderr=True)
    columns = TextColumn(title), BarColumn(24), TaskProgressColumn(), TimeRemainingColumn()
    note_column = TextColumn("{task.description}", markup=False)
    bar = Progress(
        *columns,
        note_column,
        console=console,
        disable=not console.is_terminal,
        redirect_stdout=False,
    )
    task, written = bar.add_task("", total=1), 0

    def update(share: float, note: str) -> None:
        nonlocal written
        share = min(share, 1)
        if console.is_terminal:
            bar.start()
            bar.update(task, completed=share, description=note)
        elif lines is None or int(share * lines) > written:
            written = int(share * (lines or 0))
            print_line(f"{title} {share:4.0%}  {note}", sys.stderr)

    try:
        yield update
    finally:
        if console.is_terminal:
            with suppress(OSError):  # the terminal may have gone
                bar.stop()
