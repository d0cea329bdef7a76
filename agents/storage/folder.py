"""The folder of a run, a tournament, a study or an attack, which resumes after any kill."""

import errno
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

from ripple_env.core.errors import RippleError, RippleValueError
from ripple_env.core.files import TEMP_FILE_PATTERN, check_format_version
from ripple_env.core.text import escape_unprintable
from ripple_env.core.types import Array

from .archive import Archive, read_archive, write_archive
from .json_files import read_json, write_json
from .paths import SETUP_FILE, check_contained

FORMAT_VERSION = 1
LOCK_FILE, WORK_FOLDER, ERROR_LOG = ".lock", "kept", "errors.log"
_DRAFT, _READY = ".next", ".ready"  # the stages of new work that is to replace the old
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system frees the lock when its process ends, unless the file system has no locks."""
    path = folder / LOCK_FILE
    try:  # filelock's own fallback would take over another run's marker
        lock = _acquired(FileLock(path, timeout=0, fallback_to_soft=False), folder)
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        if not path.stat().st_size:  # that attempt left it; a marker names its process
            path.unlink()
        lock = _acquired(SoftFileLock(path, timeout=0), folder)
    try:
        yield
    finally:
        lock.release()


@contextmanager
def reading(path: object) -> Iterator[None]:
    """Within this, stored values of the wrong form are a refusal."""
    try:
        yield
    except RippleError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
        raise RippleValueError(f"{path} is damaged ({error!r})") from None


def _acquired(lock: BaseFileLock, folder: Path) -> BaseFileLock:
    try:
        lock.acquire()
    except Timeout:
        message = f"another run is writing to {folder}"
        if isinstance(lock, SoftFileLock):
            message += (
                ", or one was killed there. This file system has no locks, so the file "
                f"{lock.lock_file} stands for one: if no run is going, delete it"
            )
        raise RippleValueError(message) from None
    return lock


def _holds_nothing(folder: Path) -> bool:
    """Is the folder absent, or empty but for what a kill leaves before the first file is whole?"""
    if folder.exists() and not folder.is_dir():
        raise RippleValueError(f"{folder} is a file: --out needs a folder")
    check_contained(folder)
    return all(path.name == LOCK_FILE or path.match(TEMP_FILE_PATTERN) for path in folder.glob("*"))


def remove_drafts(folder: Path) -> None:
    for path in folder.glob(TEMP_FILE_PATTERN):
        path.unlink()


class ResumableFolder:
    """Its `setup` is all that the stored work depends on, and is empty while it is new."""

    setup_file = SETUP_FILE
    replaced: tuple[str, ...] = ()  # what else goes when other work replaces this, as patterns

    def __init__(self, folder: Path, kind: str) -> None:
        self.folder, self._kind = folder, kind
        self.setup = self._read_setup()

    def check(self, setup: Mapping[str, Any], usual: Mapping[str, Any]) -> None:
        """Refuse another setup. `usual` has the value of whatever an earlier release left out."""
        for key, value in json.loads(json.dumps(setup)).items() if self.setup else ():
            found = self.setup.get(key, usual.get(key))
            if isinstance(found, dict):
                found = usual.get(key, {}) | found
            if found != value:
                there, here = _differences(found, value)
                raise RippleValueError(
                    f"{self.folder} holds another {self._kind}, with {key} {there} where this one "
                    f"has {here}. Repeat its command, or choose another --out"
                )

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Hold the folder. Check and read what is kept, and then call `begin` before writing."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with locked(self.folder):
            self._tidy()
            self.setup = self._read_setup()  # another run may have come and gone meanwhile
            yield

    def begin(self, setup: Mapping[str, Any]) -> None:
        if not self.setup:
            self.amend(**setup)
        (self.folder / WORK_FOLDER).mkdir(exist_ok=True)
        remove_drafts(self.folder / WORK_FOLDER)

    def amend(self, **entries: Any) -> None:
        setup = json.loads(json.dumps({"kind": self._kind, **self.setup, **entries}))
        if setup != self.setup:
            self.write_setup(setup, self.folder)

    def write_setup(self, setup: dict[str, Any], place: Path) -> None:
        write_json(place / self.setup_file, FORMAT_VERSION, setup)
        self.setup = setup

    @contextmanager
    def replacing(self) -> Iterator[Path]:
        """Yields a place for new work's first files. Once they are whole, they replace the old."""
        (draft := self.folder / _DRAFT).mkdir()
        try:
            yield draft
            draft.rename(self.folder / _READY)
        finally:
            self._tidy()

    def _tidy(self) -> None:
        """Finish or undo whatever a kill has left half done."""
        shutil.rmtree(self.folder / _DRAFT, ignore_errors=True)
        remove_drafts(self.folder)
        if not (ready := self.folder / _READY).is_dir():
            return
        if (ready / self.setup_file).exists():  # it is moved first, so nothing new is there yet
            for path in [path for pattern in self.replaced for path in self.folder.glob(pattern)]:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        for path in sorted(ready.iterdir(), key=lambda path: path.name != self.setup_file):
            path.replace(self.folder / path.name)
        ready.rmdir()

    def path(self, name: str) -> Path:
        return self.folder / WORK_FOLDER / name

    def names(self, subfolder: str = "") -> list[str]:
        return sorted(path.stem for path in self.path(subfolder).glob("*.npz"))

    def read(self, name: str) -> Archive | None:
        path = self.path(f"{name}.npz")
        return read_archive(path, self._kind) if path.exists() else None

    def write(self, name: str, meta: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
        (path := self.path(f"{name}.npz")).parent.mkdir(exist_ok=True)
        write_archive(path, self._kind, meta, arrays)

    def log_error(self, heading: str, details: str | None) -> None:
        """Append an error's whole text to the log. It may hold a key, so others cannot read it."""
        with suppress(OSError):  # the terminal has it too
            log = os.open(self.folder / ERROR_LOG, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            with os.fdopen(log, "w", encoding="utf-8") as file:
                lines = [heading, *(details or "").splitlines(), ""]
                file.writelines(f"{escape_unprintable(line)}\n" for line in lines)

    def foreign(self, name: str) -> RippleValueError:
        """The refusal of a kept file that another folder's run has made."""
        return RippleValueError(
            f"{self.path(name)}.npz is not of this {self._kind}: it has been renamed, or copied "
            "in from another folder. Remove it, and its work is done again"
        )

    def _read_setup(self) -> dict[str, Any]:
        if _holds_nothing(self.folder):
            return {}
        path = self.folder / _READY / self.setup_file  # a kill may have come before it was moved
        path = path if path.is_file() else self.folder / self.setup_file
        found = read_json(path) if path.is_file() else {}
        if not found or found.get("kind", self._kind) != self._kind:
            raise RippleValueError(
                f"{self.folder} is not empty, and is no {self._kind}: choose another --out"
            )
        check_format_version(path, found.pop("format_version", None), FORMAT_VERSION)
        return found


def _differences(there: Any, here: Any) -> tuple[Any, Any]:
    """Two values, without the entries in which they agree."""
    if not (isinstance(there, dict) and isinstance(here, dict)):
        return there, here
    return (
        {key: value for key, value in there.items() if here.get(key, ...) != value},
        {key: value for key, value in here.items() if there.get(key, ...) != value},
    )
