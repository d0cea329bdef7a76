"""A folder that keeps finished work, so that the same command carries on after any kill."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ripple_env.core.errors import BadValue
from ripple_env.core.files import DRAFTS, check_format, write_atomically
from ripple_env.core.types import Array

from ..archive import Archive, read_archive, write_archive

FORMAT_VERSION = 1
SETUP_FILE, LOCK_FILE, WORK_FOLDER = "setup.json", ".lock", "kept"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system frees the lock when its process ends, however that happens."""
    lock = FileLock(folder / LOCK_FILE, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise BadValue(f"another run is writing to {folder}") from None
    try:
        yield
    finally:
        lock.release()


def holds_nothing(folder: Path) -> bool:
    """Is the folder absent, or empty but for what a kill leaves before the first file is whole?"""
    if folder.exists() and not folder.is_dir():
        raise BadValue(f"{folder} is a file: --out needs a folder")
    return all(path.name == LOCK_FILE or path.match(DRAFTS) for path in folder.glob("*"))


def remove_drafts(folder: Path) -> None:
    for path in folder.glob(DRAFTS):
        path.unlink()


def read_json(path: Path) -> dict[str, Any]:
    try:
        values = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise BadValue(f"{path} is cut short or damaged: {error}") from None
    if not isinstance(values, dict):
        raise BadValue(f"{path} is damaged: it holds no JSON object")
    return values


class KeptWork:
    """The folder of one tournament or study, which `kind` names.

    `setup` is all that the kept work depends on. A folder with another setup is refused.
    """

    def __init__(self, folder: Path, kind: str, setup: Mapping[str, Any]) -> None:
        self.folder, self._kind = folder, kind
        self._setup = json.loads(json.dumps(setup))  # as it will read back
        self._check()

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Hold the folder. Read what is kept, and then call `begin` before writing."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with locked(self.folder):
            self._check()  # another run may have come and gone meanwhile
            yield

    def begin(self) -> None:
        if not (self.folder / SETUP_FILE).exists():
            values = {"format_version": FORMAT_VERSION, "kind": self._kind, **self._setup}
            write_atomically(self.folder / SETUP_FILE, json.dumps(values, indent=1) + "\n")
        (self.folder / WORK_FOLDER).mkdir(exist_ok=True)
        remove_drafts(self.folder)
        remove_drafts(self.folder / WORK_FOLDER)

    def path(self, name: str) -> Path:
        return self.folder / WORK_FOLDER / name

    def names(self) -> list[str]:
        return sorted(path.stem for path in (self.folder / WORK_FOLDER).glob("*.npz"))

    def read(self, name: str) -> Archive | None:
        path = self.path(f"{name}.npz")
        return read_archive(path, self._kind) if path.exists() else None

    def write(self, name: str, meta: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
        write_archive(self.path(f"{name}.npz"), self._kind, meta, arrays)

    def _check(self) -> None:
        if holds_nothing(self.folder):
            return
        path = self.folder / SETUP_FILE
        found = read_json(path) if path.is_file() else {}
        if found.get("kind") != self._kind:
            raise BadValue(
                f"{self.folder} is not empty, and is no {self._kind}: choose another --out"
            )
        check_format(path, found.get("format_version"), FORMAT_VERSION)
        for key, value in self._setup.items():
            if found.get(key) != value:
                there, here = _differences(found.get(key), value)
                raise BadValue(
                    f"{self.folder} holds another {self._kind}, with {key} {there} where this one "
                    f"has {here}. Repeat its command, or choose another --out"
                )


def _differences(there: Any, here: Any) -> tuple[Any, Any]:
    """Two values, without the entries in which they agree."""
    if not (isinstance(there, dict) and isinstance(here, dict)):
        return there, here
    return (
        {key: value for key, value in there.items() if here.get(key, ...) != value},
        {key: value for key, value in here.items() if there.get(key, ...) != value},
    )
