"""A run's folder: its settings, its lock, and its checkpoint."""

import contextlib
import itertools
import re
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ripple_env.core.checks import whole_number
from ripple_env.core.errors import BadValue
from ripple_env.core.files import check_format
from ripple_env.core.types import Array

from ..archive import read_archive
from ..folders import RUN_FILE, check_contained
from ..jobs.kept import holds_nothing, remove_drafts
from ..policies.loading import BEST_FILE, CHECKPOINT_FILE, LATEST_FILE
from ..policies.neural import TrainedNetwork
from ..policies.versions import FIRST_CHAMPION
from ..provenance import versions
from ..stored import from_json, read_json, write_json
from ..user_code.code import Code
from . import events
from .settings import MOST_WORKERS, Settings

FORMAT_VERSION = 1
CURVE_FILE = "curve.png"
CODE_FOLDER = "network"  # a user's code, for reading. The policy files hold it too
_NEXT_RUN, _READY_RUN = ".next", ".ready"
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

    @classmethod
    def of(cls, meta: dict[str, Any], arrays: Mapping[str, Array]) -> "Checkpoint":
        """From arrays that are named `group/layer`."""
        groups: dict[str, dict[str, Array]] = defaultdict(dict)
        for key, array in arrays.items():
            group, _, name = key.partition("/")
            groups[group][name] = array
        return cls(meta, dict(groups))


class Recorded(NamedTuple):
    """What `run.json` holds."""

    settings: Settings
    commands: list[str]
    workers: int
    id: str | None  # its checkpoint has it too. Ripple 0.3 gave none


def holds_run(folder: Path) -> bool:
    """False for a place that is free. A folder with anything else in it is refused."""
    if not (holds_nothing(folder) or (folder / RUN_FILE).is_file()):
        raise BadValue(f"{folder} already exists, and is no training run: choose another --out")
    return (folder / RUN_FILE).is_file()


def dated_folder() -> Path:
    """Make a new folder under `runs`, named for the time."""
    stamp = time.strftime("%Y%m%d-%H%M%S")
    for number in itertools.count(1):
        folder = Path("runs", stamp if number == 1 else f"{stamp}-{number}")
        with contextlib.suppress(FileExistsError):
            folder.mkdir(parents=True)
            break
        if not folder.parent.is_dir():
            raise BadValue(f"{folder.parent} is a file: give --out")
    return folder


@contextlib.contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Yields a place for a new run's first files. Once they are whole, they replace the old run."""
    draft = folder / _NEXT_RUN
    draft.mkdir()
    try:
        yield draft
        draft.rename(folder / _READY_RUN)
    finally:
        tidy(folder)


def tidy(folder: Path) -> None:
    """Finish or undo whatever a kill has left half done. The caller holds the lock."""
    shutil.rmtree(folder / _NEXT_RUN, ignore_errors=True)
    remove_drafts(folder)
    if (ready := folder / _READY_RUN).is_dir():
        for pattern in (BEST_FILE, CURVE_FILE, events.PATTERN):
            for path in folder.glob(pattern):
                path.unlink()
        if (ready / RUN_FILE).exists():  # it is moved first, so the new code is not there yet
            shutil.rmtree(folder / CODE_FOLDER, ignore_errors=True)
        for path in sorted(ready.iterdir(), key=lambda path: path.name != RUN_FILE):
            path.replace(folder / path.name)
        ready.rmdir()


def write_run(folder: Path, run: Recorded) -> None:
    values = {"settings": asdict(run.settings), "versions": versions(*LIBRARIES)}
    write_json(folder / RUN_FILE, FORMAT_VERSION, run._asdict() | values)


def read_run(folder: Path) -> Recorded:
    check_contained(folder)
    path = folder / _READY_RUN / RUN_FILE  # a kill may have come before it was moved into place
    if not path.is_file():
        path = folder / RUN_FILE
    if not path.is_file():
        raise BadValue(f"{folder} is not a training run: it has no {RUN_FILE}")
    run = read_json(path)
    check_format(path, run.get("format_version"), FORMAT_VERSION)
    try:
        settings = {"encoding": "features", "champion": FIRST_CHAMPION} | run["settings"]
        commands = list(run["commands"])
        asked = re.findall(r"--workers[= ](\d+)", "".join(commands[-1:]))  # all that 0.3 kept of it
        workers = run.get("workers", int(asked[-1]) if asked else 1)
        workers = whole_number("workers", workers, 1, MOST_WORKERS)
        return Recorded(
            from_json(Settings, settings).with_every_rule(), commands, workers, run.get("id")
        )
    except (KeyError, TypeError, ValueError) as error:
        raise BadValue(f"{path} is damaged: {error}") from None


def check_code(folder: Path, code: Code) -> None:
    """The checkpoint's own copy is what runs, so an edit to the folder's would have no effect."""
    for name, content in code.files.items():
        if (path := folder / CODE_FOLDER / name).is_file() and path.read_bytes() != content:
            raise BadValue(
                f"{path} has changed since this run began, and a run keeps to its first code. "
                "Undo the change, or start a new run with --network and --init"
            )


def read_checkpoint(folder: Path) -> Checkpoint | None:
    """None if the run was stopped before it wrote anything but its settings."""
    if not any((folder / name).exists() for name in (CHECKPOINT_FILE, LATEST_FILE, BEST_FILE)):
        return None
    return Checkpoint.of(*read_archive(folder / CHECKPOINT_FILE, "checkpoint"))


def check_belongs(folder: Path, run: Recorded, checkpoint: Checkpoint) -> None:
    meta, asked = checkpoint.meta, lasting(run.settings)
    is_own = meta.get("run") == run.id and meta.get("settings", {}).items() <= asked.items()
    if is_own and "settings" not in meta and (folder / LATEST_FILE).exists():
        # In Ripple 0.3, only the policy that was written with it tells whose it is.
        latest, weights = (
            TrainedNetwork.read(folder / LATEST_FILE).weights,
            checkpoint.groups["network"],
        )
        is_own = all(np.array_equal(latest[name], weights.get(name, ())) for name in latest)
    if not is_own:
        raise BadValue(
            f"{folder / CHECKPOINT_FILE} is not of this run: it has been copied in, or {RUN_FILE} "
            "has been edited. Put the run's own file back, or start a new run with --init"
        )


def lasting(settings: Settings) -> dict[str, str]:
    """The settings that never change in a run."""
    values = settings.by_flag() | {"--opponent": settings.opponent}
    return {
        name: str(each) for name, each in values.items() if name not in ("--steps", "--minutes")
    }
