"""A folder may be someone else's, so nothing in it may lead outside. No output may spoil one."""

import os
from collections.abc import Iterable
from pathlib import Path

from ripple_env.core.errors import BadValue
from ripple_env.core.files import check_writable, is_stream

RUN_FILE, SETUP_FILE = "run.json", "setup.json"
# Where our folders keep work. Any other folder inside one is its user's, and is never touched.
_WORK_FOLDERS = ("kept", "policies", "network", "attackers", "games", ".next", ".ready")
_WORK_FILES = (RUN_FILE, SETUP_FILE, "study.json", "exploit.json", ".lock")
_SNIFFED_BYTES = 8192


def check_contained(folder: Path) -> None:
    """Refuse a folder with a link that leads out of it, or with a pipe or a device."""
    for path in folder.glob("*"):
        check_inside(path, folder)
        if path.name in (*_WORK_FOLDERS, "replays"):
            for inner in path.rglob("*"):
                check_inside(inner, folder)


def check_inside(path: Path, folder: Path) -> None:
    if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)):
        raise BadValue(
            f"{path} is a link that leads out of its folder: remove it, or put a copy in its place"
        )
    if path.exists() and not path.is_file() and not path.is_dir():
        raise BadValue(f"{path} is a pipe or a device: remove it")


def check_output(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse an output that would replace an input, kept work, or someone's code or data."""
    check_writable(path, inputs)
    if is_stream(path) or not path.exists():
        return
    target = path.resolve()
    for inner in (target, *target.parents):
        is_ours = any(inner.parent.joinpath(name).is_file() for name in (RUN_FILE, SETUP_FILE))
        if is_ours and inner.name in (*_WORK_FILES, *_WORK_FOLDERS):
            raise BadValue(f"cannot write {path}: {inner.parent} keeps its work there")
    with target.open("rb") as file:  # compiled code reads weights unseen, but they are never text
        start = file.read(_SNIFFED_BYTES)
    if target.suffix == ".py" or (b"\0" in start and not start.startswith(b"GIF")):
        raise BadValue(
            f"cannot write {path}: it holds code or data that may be an input. Choose another name"
        )
