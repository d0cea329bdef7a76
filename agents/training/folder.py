"""A training run's folder, with its `run.json` and its checkpoint."""

import contextlib
import itertools
import time
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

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
from .settings import MAX_WORKERS, SAVED_NAMES, Settings

CURVE_FILE, PROGRESS_FILE = "curve.png", "progress.csv"
EVENT_FILES = "events.out.tfevents.*"
CODE_FOLDER = "network"  # a readable copy of a user's network's source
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
    """A loaded checkpoint: its JSON metadata, and its arrays by group and name."""

    meta: dict[str, Any]
    groups: Mapping[str, Mapping[str, Array]]

    @classmethod
    def of(cls, meta: Mapping[str, Any], arrays: Mapping[str, Array]) -> "Checkpoint":
        """Make a checkpoint from its metadata, and arrays that are named `group/layer`."""
        groups: dict[str, dict[str, Array]] = defaultdict(dict)
        for key, array in arrays.items():
            group, _, name = key.partition("/")
            groups[group][name] = array
        return cls(migrations.upgrade_checkpoint(meta, arrays), dict(groups))

    @property
    def has_played(self) -> bool:
        """Whether the run has made any steps or evaluations."""
        return bool(self.meta.get("steps") or self.meta.get("evaluations"))


class RunInfo(NamedTuple):
    """The contents of `run.json`."""

    settings: Settings
    commands: list[str]
    workers: int
    id: str | None  # a random identifier, which its checkpoint records too

    def as_json(self) -> dict[str, Any]:
        return self._asdict() | {
            "settings": self.settings.to_json(),
            "versions": software_versions(*LIBRARIES),
        }

    def fixed_settings(self) -> dict[str, str]:
        """Return the settings that never change in a run, as its checkpoint records them."""
        values = self.settings.identity() | {"opponent": self.settings.opponent}
        names = values.keys() - {"steps", "minutes"}
        # Stored checkpoints have these keys, so they must not follow any change to the flags.
        return {"--" + name.replace("_", "-"): str(values[name]) for name in names}


class RunFolder(ResumableFolder):
    """The folder that a training run writes to."""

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
                raise RippleValueError(f"{folder.parent} is a file: give `out=`")
        return cls(folder)

    def read_info(self) -> RunInfo:
        """Read and validate `run.json`."""
        try:
            run = migrations.upgrade_run_file(self.setup)
            # A folder may be someone else's, so it cannot set an option such as `trust`.
            saved = {name: value for name, value in run["settings"].items() if name in SAVED_NAMES}
            settings = Settings(**saved).with_all_rules()
            workers = check_int("workers", run["workers"], 1, MAX_WORKERS)
            return RunInfo(settings, list(run["commands"]), workers, run["id"])
        except (KeyError, TypeError, ValueError) as error:
            raise RippleValueError(f"{self.folder / RUN_FILE} is damaged: {error}") from None

    def read_checkpoint(self) -> Checkpoint | None:
        """Read the checkpoint, and check that it belongs to this run.

        Returns None if the run was stopped before it had written anything but its settings.
        """
        info = self.read_info()
        path, latest = self.folder / CHECKPOINT_FILE, self.folder / LATEST_FILE
        if not any(file.exists() for file in (path, latest, self.folder / BEST_FILE)):
            return None
        checkpoint = Checkpoint.of(*read_archive(path, "checkpoint"))
        meta = checkpoint.meta
        has_same_settings = meta.get("settings", {}).items() <= info.fixed_settings().items()
        if not (
            meta.get("run") == info.id
            and has_same_settings
            and migrations.match_unlabelled_checkpoint(
                meta, checkpoint.groups.get("network", {}), latest, TrainedNetwork.read
            )
        ):
            raise RippleValueError(
                f"{path} does not belong to this run: it has been copied in, or {RUN_FILE} has "
                "been edited. Put the run's own file back, or start a new run with `init=`"
            )
        return checkpoint

    def check_code(self, code: Code) -> None:
        """Refuse if the folder's readable copy of the network's code has been edited.

        The code in the checkpoint is what runs, so such an edit would silently have no effect.
        """
        for name, content in code.files.items():
            path = self.folder / CODE_FOLDER / name
            if path.is_file() and path.read_bytes() != content:
                raise RippleValueError(
                    f"{path} has changed since this run began, and a run cannot change its code. "
                    "Undo the change, or start a new run with `network=` and `init=`"
                )
