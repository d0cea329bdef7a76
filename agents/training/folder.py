"""A run's folder: its settings, and its checkpoint."""

import contextlib
import itertools
import time
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ripple_env.core.checks import check_int
from ripple_env.core.errors import RippleValueError
from ripple_env.core.types import Array

from ..policies.loading import BEST_FILE, CHECKPOINT_FILE, LATEST_FILE
from ..policies.neural import TrainedNetwork
from ..storage import migrations
from ..storage.archive import read_archive
from ..storage.folder import ResumableFolder
from ..storage.paths import RUN_FILE
from ..storage.provenance import software_versions
from ..user_code.code import Code
from .settings import MOST_WORKERS, SAVED, Settings, flag

CURVE_FILE, EVENT_FILES = "curve.png", "events.out.tfevents.*"
CODE_FOLDER = "network"  # a user's code, for reading. The policy files hold it too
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
    def of(cls, meta: Mapping[str, Any], arrays: Mapping[str, Array]) -> "Checkpoint":
        """From arrays that are named `group/layer`."""
        groups: dict[str, dict[str, Array]] = defaultdict(dict)
        for key, array in arrays.items():
            group, _, name = key.partition("/")
            groups[group][name] = array
        return cls(migrations.upgrade_checkpoint(meta, arrays), dict(groups))

    @property
    def has_played(self) -> bool:
        return bool(self.meta.get("steps") or self.meta.get("evaluations"))


class Recorded(NamedTuple):
    """What `run.json` holds."""

    settings: Settings
    commands: list[str]
    workers: int
    id: str | None  # its checkpoint has it too

    def as_json(self) -> dict[str, Any]:
        return self._asdict() | {
            "settings": self.settings.to_json(),
            "versions": software_versions(*LIBRARIES),
        }

    def lasting(self) -> dict[str, str]:
        """The settings that never change in a run."""
        values = self.settings.identity() | {"opponent": self.settings.opponent}
        return {flag(name): str(values[name]) for name in values.keys() - {"steps", "minutes"}}


class RunFolder(ResumableFolder):
    setup_file = RUN_FILE
    replaced_patterns = (BEST_FILE, CURVE_FILE, EVENT_FILES, CODE_FOLDER)

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, "training run")

    @classmethod
    def dated(cls) -> "RunFolder":
        """Make a new folder under `runs`, named for the time."""
        stamp = time.strftime("%Y%m%d-%H%M%S")
        for number in itertools.count(1):
            folder = Path("runs", stamp if number == 1 else f"{stamp}-{number}")
            with contextlib.suppress(FileExistsError):
                folder.mkdir(parents=True)
                break
            if not folder.parent.is_dir():
                raise RippleValueError(f"{folder.parent} is a file: give --out")
        return cls(folder)

    def recorded(self) -> Recorded:
        try:
            run = migrations.upgrade_run_file(self.setup)
            # A folder may be someone else's, so it cannot set an option such as `trust`.
            saved = {name: value for name, value in run["settings"].items() if name in SAVED}
            settings = Settings(**saved).with_every_rule()
            workers = check_int("workers", run["workers"], 1, MOST_WORKERS)
            return Recorded(settings, list(run["commands"]), workers, run["id"])
        except (KeyError, TypeError, ValueError) as error:
            raise RippleValueError(f"{self.folder / RUN_FILE} is damaged: {error}") from None

    def checkpoint(self) -> Checkpoint | None:
        """None if the run was stopped before it wrote anything but its settings."""
        path, latest, run = (
            self.folder / CHECKPOINT_FILE,
            self.folder / LATEST_FILE,
            self.recorded(),
        )
        if not any(file.exists() for file in (path, latest, self.folder / BEST_FILE)):
            return None
        meta, groups = checkpoint = Checkpoint.of(*read_archive(path, "checkpoint"))
        is_own = (
            meta.get("run") == run.id and meta.get("settings", {}).items() <= run.lasting().items()
        )
        if is_own and "settings" not in meta and latest.exists():
            # In Ripple 0.3, only the policy that was written with it tells whose it is.
            saved, weights = TrainedNetwork.read(latest), groups.get("network", {})
            is_own = all(
                np.array_equal(saved.weights[name], weights.get(name, ())) for name in saved.weights
            )
            meta["sample_logits"] = saved.meta.get("sample_logits")
        if not is_own:
            raise RippleValueError(
                f"{path} is not of this run: it has been copied in, or {RUN_FILE} has been edited. "
                "Put the run's own file back, or start a new run with --init"
            )
        return checkpoint

    def check_code(self, code: Code) -> None:
        """The checkpoint's own copy is what runs, so an edit to the folder's has no effect."""
        for name, content in code.files.items():
            if (
                path := self.folder / CODE_FOLDER / name
            ).is_file() and path.read_bytes() != content:
                raise RippleValueError(
                    f"{path} has changed since this run began, and a run keeps to its first code. "
                    "Undo the change, or start a new run with --network and --init"
                )
