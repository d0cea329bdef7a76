"""A run's folder: its settings, its lock, and its checkpoint."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from ripple_env.core.files import check_format, write_atomically
from ripple_env.core.types import Array

from ..archive import read_archive
from ..policies.loading import BEST_FILE, LATEST_FILE, RUN_FILE
from ..provenance import versions
from . import events
from .settings import Settings

FORMAT_VERSION = 1
CHECKPOINT_FILE, CURVE_FILE, LOCK_FILE = "checkpoint.npz", "curve.png", ".lock"
_DRAFTS = ".*.part"  # left by a kill in the middle of a write
LIBRARIES = (
    "numpy",
    "numba",
    "torch",
    "stable-baselines3",
    "sb3-contrib",
    "gymnasium",
    "pettingzoo",
)


class Checkpoint(NamedTuple):
    meta: dict[str, Any]
    groups: Mapping[str, Mapping[str, Array]]


def check_free(folder: Path, overwrite: bool) -> None:
    """A new run needs an empty place, or leave to replace another run."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file: --out needs a folder")
    if folder.is_dir() and any(path.name != LOCK_FILE for path in folder.iterdir()):
        if not (folder / RUN_FILE).is_file():
            raise ValueError(
                f"{folder} already exists, and is no training run: choose another --out"
            )
        if not overwrite:
            raise ValueError(f"{folder} already exists: use --resume, --overwrite or another --out")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system frees the lock when its process ends, however that happens."""
    lock = FileLock(folder / LOCK_FILE, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise ValueError(f"another run is writing to {folder}") from None
    try:
        yield
    finally:
        lock.release()


def clear(folder: Path, drafts_only: bool = False) -> None:
    """Remove a run's own files, and nothing else."""
    own = (CHECKPOINT_FILE, BEST_FILE, LATEST_FILE, CURVE_FILE, events.PATTERN)
    for pattern in (_DRAFTS,) if drafts_only else (_DRAFTS, *own):
        for path in folder.glob(pattern):
            path.unlink()


def write_run(folder: Path, settings: Settings, commands: list[str]) -> None:
    run = {
        "format_version": FORMAT_VERSION,
        "commands": commands,
        "settings": asdict(settings),
        "versions": versions(*LIBRARIES),
    }
    write_atomically(folder / RUN_FILE, json.dumps(run, indent=1) + "\n")


def read_run(folder: Path) -> tuple[Settings, list[str]]:
    path = folder / RUN_FILE
    if not path.is_file():
        raise ValueError(f"{folder} is not a training run: it has no {RUN_FILE}")
    try:
        run = dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path} is cut short or damaged: {error}") from None
    check_format(path, run.get("format_version"), FORMAT_VERSION)
    try:
        return Settings(**run["settings"]), list(run["commands"])
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None


def read_checkpoint(folder: Path) -> Checkpoint | None:
    """None if the run was stopped before it wrote anything but its settings."""
    if not any((folder / name).exists() for name in (CHECKPOINT_FILE, LATEST_FILE, BEST_FILE)):
        return None
    meta, arrays = read_archive(folder / CHECKPOINT_FILE, "checkpoint")
    groups: dict[str, dict[str, Array]] = defaultdict(dict)
    for key, array in arrays.items():
        group, _, name = key.partition("/")
        groups[group][name] = array
    return Checkpoint(meta, dict(groups))
