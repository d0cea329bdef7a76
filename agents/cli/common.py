"""What the commands share: one-line errors, the rules as flags, and the progress bar."""

import argparse
import errno
import io
import logging
import os
import select
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn, TextIO

from ..jobs import stopping
from ..policies.versions import CHAMPIONS
from ..reports.plotting import hide_jupyter_backend

FAILED, BAD_INPUT = 1, 2
COMPILING = "Compiling the code that this command needs, for some seconds. It happens once."
# A pipe's reader has gone, or the terminal has.
_NO_LISTENER = (errno.EPIPE, errno.EIO, *([errno.EINVAL] if sys.platform == "win32" else []))

# `Rules` checks the values and holds the defaults. Importing it here would slow `--help`.
RULE_FLAGS: dict[str, tuple[type, str]] = {
    "target": (int, "the total, plus or minus, that ends a game (100)"),
    "rounds": (int, "play exactly this many rounds instead"),
    "match_by": (str, "rank or points"),
    "block_party": (str, "any or same"),
    "five_pair_bonus": (int, "80 or 60"),
    "ripple_start": (str, "match or any"),
    "turn_limit": (int, "turns a player in a round (60)"),
    "max_rounds": (int, "rounds after which an undecided game is truncated (200)"),
}


class BadFlag(ValueError):
    """A refusal by a command itself. Importing the engine's own errors would slow `--help`."""


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(BAD_INPUT, f"error: {message} (see --help)\n")

    def add_rule_flags(self, players: bool = True) -> None:
        group = self.add_argument_group("rules")
        if players:
            group.add_argument("--players", type=int, help="2 to 6 (2)")
        for name, (kind, meaning) in RULE_FLAGS.items():
            group.add_argument("--" + name.replace("_", "-"), type=kind, help=meaning)

    def add_worker_flags(self) -> None:
        where = self.add_mutually_exclusive_group()
        where.add_argument("--workers", type=int, help="processes on this machine (1)")
        where.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler")

    def add_analyst_flag(self) -> None:
        self.add_argument(
            "--analyst",
            metavar="VERSION",
            help=f"analyse with {' or '.join(CHAMPIONS)} (the newest)",
        )

    def add_resume_flag(self) -> None:
        self.add_argument(
            "--resume",
            action="store_true",
            help="reuse the work in --out even if it depends on your own code",
        )

    def add_changed_flag(self) -> None:
        self.add_argument(
            "--changed", choices=["keep"], help="resume even though your code has changed"
        )

    def add_trust_flag(self) -> None:
        self.add_argument(
            "--trust",
            action="store_true",
            help="admit .zip and .pkl policies, and runs of a user's network, which run code",
        )


def given(options: argparse.Namespace) -> dict[str, Any]:
    """The flags that were given. Each is a keyword of the command's function."""
    return {name: value for name, value in vars(options).items() if value is not None}


def given_rules(options: argparse.Namespace) -> dict[str, Any]:
    return {
        name: value for name, value in given(options).items() if name in {"players", *RULE_FLAGS}
    }


def path(text: str) -> Path:
    """The type of every flag that names a file or a folder."""
    return Path(os.path.expanduser(text))  # noqa: PTH111  (pathlib raises for an unknown user)


def say(text: object, stream: TextIO | None = None) -> None:
    """Print a line. If no one is listening any more, stop as a signal would make us."""
    stream = stream or sys.stdout
    try:
        print(text, file=stream, flush=True)
    except OSError as error:
        if error.errno not in _NO_LISTENER:
            raise
        _hang_up(stream)


def _no_one_listens() -> bool:
    """Has the reader of the standard output gone? The same errors can come from any other file."""
    if not hasattr(select, "poll"):
        return True  # Windows cannot be asked
    poll = select.poll()
    poll.register(1, select.POLLERR | select.POLLHUP)
    return bool(poll.poll(0))


def _hang_up(stream: TextIO) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    stopping.request(stopping.BROKEN_PIPE)


def complain(error: object, traceback: str | None = None) -> None:
    """Print an error as one line, after the traceback of the user's code if there is one."""
    from ripple_env.core.text import escape_unprintable

    for line in (traceback or "").splitlines():
        say(escape_unprintable(line), sys.stderr)
    named = isinstance(error, OSError) and error.filename
    message = f"{error.filename}: {error.strerror}" if named else str(error)  # type: ignore[attr-defined]
    for line in [message, *getattr(error, "__notes__", [])]:
        say(f"error: {escape_unprintable(' '.join(line.split()))}", sys.stderr)


def with_results(work: Callable[[], Any]) -> tuple[Any, Exception | None]:
    """The work's results, and the error if it raised one that has the results so far."""
    try:
        return work(), None
    except Exception as error:
        if not hasattr(error, "results"):
            raise
        return error.results, error


def run(
    parser: Parser, arguments: Sequence[str] | None, command: Callable[[argparse.Namespace], int]
) -> int:
    """Run a command. Bad input gives one line, and an error in code gives its traceback."""
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            with suppress(io.UnsupportedOperation):  # it has been read from already
                stream.reconfigure(errors="backslashreplace")
    options = parser.parse_args(arguments)
    with stopping.handling_signals(), hide_jupyter_backend(), _explaining_the_wait():
        try:
            status = _reported(command, options)
        except KeyboardInterrupt:
            return stopping.exit_status()
        return stopping.exit_status() if stopping.is_requested() else status


class _CompilingNotice(logging.Handler):
    given = False

    def emit(self, record: logging.LogRecord) -> None:
        if not self.given:
            self.given = True
            say(COMPILING, sys.stderr)


@contextmanager
def _explaining_the_wait() -> Iterator[None]:
    log, notice = logging.getLogger("ripple_env.compiling"), _CompilingNotice()
    level = log.level
    log.setLevel(logging.INFO)
    log.addHandler(notice)
    try:
        yield
    finally:
        log.removeHandler(notice)
        log.setLevel(level)


def _reported(command: Callable[[argparse.Namespace], int], options: argparse.Namespace) -> int:
    try:
        from ripple_env.core.errors import RippleError, UserCodeError
    except ImportError as error:
        say(f"error: {error}", sys.stderr)
        return BAD_INPUT
    from ..user_code.errors import describe_error

    try:
        return command(options)
    except UserCodeError as error:
        complain(error, describe_error(error).details)
    except (RippleError, BadFlag) as error:
        complain(error, getattr(error, "details", None))
    except MemoryError as error:
        complain(f"there is too little memory: {error}")
    except OSError as error:
        if error.filename is None and error.errno in _NO_LISTENER and _no_one_listens():
            _hang_up(sys.stdout)
        else:
            complain(error)
    return BAD_INPUT


@contextmanager
def progress_bar(title: str, lines: int | None = 10) -> Iterator[Callable[[float, str], None]]:
    """Yields a function that takes the share done and a note.

    A log file gets this many lines in place of a bar, or with None, a line for each call.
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
            say(f"{title} {share:4.0%}  {note}", sys.stderr)

    try:
        yield update
    finally:
        if console.is_terminal:
            with suppress(OSError):  # the terminal may have gone
                bar.stop()
