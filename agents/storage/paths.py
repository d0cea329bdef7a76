"""Safety checks on paths.

A folder may come from someone else, so no link in it may lead outside. An output may replace only
an empty file, or an earlier output of the same kind.
"""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from ripple_env.core.errors import RippleValueError
from ripple_env.core.files import check_writable, is_stream

RUN_FILE, SETUP_FILE = "run.json", "setup.json"
# The subfolders that Ripple writes. Any other subfolder is the user's, and is never touched.
_WORK_FOLDERS = ("kept", "policies", "network", "attackers", "games", ".next", ".ready")
# How each kind of output begins. Other kinds, such as replays, are never replaced, since they may
# be impossible to make again.
_SIGNATURES = {
    "results file": rb'\{\s*"format_version": \d+,\s*"suite":',
    "CSV": rb"(\xef\xbb\xbf)?policy,(opponent,game|position),seed,",
    "report": rb"(?s).*<title>Ripple( benchmark| positions|: opponents with habits)<",
    "page of a game": rb"(?s).*<title>A game of Ripple<",
    "GIF": rb"(?s)GIF89a.*A game of Ripple",
}
_SNIFFED_BYTES = 8192


def check_contained(folder: Path) -> None:
    """Check that a folder has no link that leads out of it, and no pipe or device."""
    for path in folder.glob("*"):
        check_inside(path, folder)
        if path.name in (*_WORK_FOLDERS, "replays"):
            for inner in path.rglob("*"):
                check_inside(inner, folder)


def check_inside(path: Path, folder: Path) -> None:
    """Check that `path` resolves to a place inside `folder`, and is not a pipe or a device."""
    if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)):
        raise RippleValueError(
            f"{path} is a link that leads out of its folder: remove it, or put a copy in its place"
        )
    if path.exists() and not path.is_file() and not path.is_dir():
        raise RippleValueError(f"{path} is a pipe or a device: remove it")


def check_outputs(
    outputs: Mapping[str, Path | None], inputs: Iterable[Path] = (), to_be_made: Path | None = None
) -> None:
    """Check that each output is new, an empty file, or an earlier output of the same kind.

    Args:
        outputs: The path of each kind of output, or None where that is not wanted.
        inputs: Files that the command reads, which are never replaced.
        to_be_made: A folder that the command will make, so it need not exist yet.
    """
    files = {kind: path for kind, path in outputs.items() if path and not is_stream(path)}
    targets, inputs = [path.resolve() for path in files.values()], list(inputs)
    for kind, path in files.items():
        if targets.count(path.resolve()) > 1:
            raise RippleValueError(f"cannot write {path} twice: the outputs need different files")
        if path.resolve().parent != to_be_made:
            check_writable(path, inputs)
        if not path.exists():
            continue
        with path.open("rb") as file:
            start = file.read(_SNIFFED_BYTES)
        if start and not (kind in _SIGNATURES and re.match(_SIGNATURES[kind], start)):
            other = f", and is not an earlier {kind} from Ripple" if kind in _SIGNATURES else ""
            raise RippleValueError(
                f"cannot write {path}: it already exists{other}. Delete it, or choose another name"
            )
