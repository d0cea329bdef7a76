"""What the commands share: one-line errors, the rules as flags, and the progress bar."""

import argparse
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130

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


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(BAD_INPUT, f"error: {message} (see --help)\n")

    def add_rule_flags(self, **players: Any) -> None:
        group = self.add_argument_group("rules")
        group.add_argument("--players", type=int, **{"help": "2 to 6 (2)", **players})
        for name, (kind, meaning) in RULE_FLAGS.items():
            group.add_argument("--" + name.replace("_", "-"), type=kind, help=meaning)

    def add_trust_flag(self) -> None:
        self.add_argument(
            "--trust", action="store_true", help="admit SB3 .zip files, which can run code"
        )


def given(options: argparse.Namespace, names: Sequence[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def given_rules(options: argparse.Namespace) -> dict[str, Any]:
    return given(options, ["players", *RULE_FLAGS])


def complain(message: object) -> None:
    from ripple_env.core.text import printable

    print("error:", printable(" ".join(str(message).split())), file=sys.stderr)


def run(
    parser: Parser, arguments: Sequence[str] | None, command: Callable[[argparse.Namespace], int]
) -> int:
    """Run a command, and turn what a user can cause into one line and an exit status."""
    options = parser.parse_args(arguments)
    sys.path.append(os.getcwd())  # noqa: PTH109  (for module:attribute, as under `python -m`)
    try:
        return command(options)
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename else error)
    except (ValueError, TypeError, RuntimeError) as error:
        complain(error)
    return BAD_INPUT


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float, str], None]]:
    """Yields a function that takes the share done and a note. A log file gets a line a tenth."""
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
    task, tenths = bar.add_task("", total=1), 0

    def update(share: float, note: str) -> None:
        nonlocal tenths
        share = min(share, 1)
        if console.is_terminal:
            bar.start()
            bar.update(task, completed=share, description=note)
        elif int(share * 10) > tenths:
            tenths = int(share * 10)
            print(f"{title} {share:4.0%}  {note}", file=sys.stderr, flush=True)

    try:
        yield update
    finally:
        if console.is_terminal:
            bar.stop()
