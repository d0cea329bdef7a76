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
_STAGING, _READY = ".next", ".ready"  # the stages of new work that is to replace the old
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextmanager
def lock_folder(folder: Path) -> Iterator[None]:
    """Hold a folder's lock, so that no other run writes to it.

    The system frees the lock when its process ends. On a file system without locks, a marker file
    is used, which a killed process leaves behind.
    """
    path = folder / LOCK_FILE
    try:  # filelock's own fallback would take over another run's marker
        lock = _acquire(FileLock(path, timeout=0, fallback_to_soft=False), folder)
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        # That attempt left it empty, whereas a marker names its process.
        if not path.stat().st_size:
            path.unlink()
        lock = _acquire(SoftFileLock(path, timeout=0), folder)
    try:
        yield
    finally:
        lock.release()


@contextmanager
def reporting_damage(path: object) -> Iterator[None]:
    """Turn an error from reading malformed stored values into a message that names `path`."""
    try:
        yield
    except RippleError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
        raise RippleValueError(f"{path} is damaged ({error!r})") from None


def _acquire(lock: BaseFileLock, folder: Path) -> BaseFileLock:
    """Acquire a lock without waiting, or raise an error that says who may hold it."""
    try:
        lock.acquire()
    except Timeout:
        message = f"another run is writing to {folder}"
        if isinstance(lock, SoftFileLock):
            message += (
                ", or one was killed there. This file system has no locks, so the file "
                f"{lock.lock_file} is used instead: if no run is active, delete it"
            )
        raise RippleValueError(message) from None
    return lock


def _is_empty(folder: Path) -> bool:
    """Return whether a folder is absent, or holds only a lock and temporary files."""
    if folder.exists() and not folder.is_dir():
        raise RippleValueError(f"{folder} is a file: `out=` needs a folder")
    check_contained(folder)
    return all(path.name == LOCK_FILE or path.match(TEMP_FILE_PATTERN) for path in folder.glob("*"))


def remove_temp_files(folder: Path) -> None:
    """Delete the temporary files that a killed process has left in a folder."""
    for path in folder.glob(TEMP_FILE_PATTERN):
        path.unlink()


class ResumableFolder:
    """A folder of saved work, which stays consistent whenever its process is killed.

    `setup` records everything that the work depends on, and is empty for a new folder. To use one,
    enter `opened()`, call `check_setup`, read what is saved, and call `begin` before the first
    write.
    """

    setup_file = SETUP_FILE
    replaced_patterns: tuple[str, ...] = ()  # the files that `replacing` deletes

    def __init__(self, folder: Path, kind: str) -> None:
        self.folder, self._kind = folder, kind
        self.setup = self._read_setup()

    def check_setup(self, setup: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
        """Refuse a folder whose saved setup differs from `setup`.

        `defaults` gives the value of any entry that the saved setup lacks.
        """
        if not self.setup:
            return
        for key, value in json.loads(json.dumps(setup)).items():
            saved = self.setup.get(key, defaults.get(key))
            if isinstance(saved, dict):
                saved = defaults.get(key, {}) | saved
            if saved != value:
                saved_part, requested_part = _differing_entries(saved, value)
                raise RippleValueError(
                    f"{self.folder} holds another {self._kind}, with {key} {saved_part} where "
                    f"this one has {requested_part}. Repeat its command, or choose another `out=`"
                )

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Create and lock the folder, and recover from any earlier kill."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with lock_folder(self.folder):
            self._recover_from_kill()
            self.setup = self._read_setup()  # another run may have come and gone meanwhile
            yield

    def begin(self, setup: Mapping[str, Any]) -> None:
        """Prepare the folder for writing, and record `setup` if the folder is new."""
        if not self.setup:
            self.update_setup(**setup)
        (self.folder / WORK_FOLDER).mkdir(exist_ok=True)
        remove_temp_files(self.folder / WORK_FOLDER)

    def update_setup(self, **entries: Any) -> None:
        """Add or change entries of the saved setup."""
        setup = json.loads(json.dumps({"kind": self._kind, **self.setup, **entries}))
        if setup != self.setup:
            self.write_setup(setup, self.folder)

    def write_setup(self, setup: dict[str, Any], folder: Path) -> None:
        """Write the setup file into `folder`, which is this one or its staging folder."""
        write_json(folder / self.setup_file, FORMAT_VERSION, setup)
        self.setup = setup

    @contextmanager
    def replacing(self) -> Iterator[Path]:
        """Yield a staging folder. When the block ends, its files replace the old work."""
        draft = self.folder / _STAGING
        draft.mkdir()
        try:
            yield draft
            draft.rename(self.folder / _READY)
        finally:
            self._recover_from_kill()

    def _recover_from_kill(self) -> None:
        """Delete half-written files, and finish a replacement that was complete."""
        shutil.rmtree(self.folder / _STAGING, ignore_errors=True)
        remove_temp_files(self.folder)
        ready = self.folder / _READY
        if not ready.is_dir():
            return
        if (ready / self.setup_file).exists():  # it is moved first, so nothing new is there yet
            for path in [
                path for pattern in self.replaced_patterns for path in self.folder.glob(pattern)
            ]:
                if path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink()
        for path in sorted(ready.iterdir(), key=lambda path: path.name != self.setup_file):
            path.replace(self.folder / path.name)
        ready.rmdir()

    def path(self, name: str) -> Path:
        """Return the path of a file in the subfolder of saved work."""
        return self.folder / WORK_FOLDER / name

    def names(self, subfolder: str = "") -> list[str]:
        """Return the names of the saved archives, without their suffixes."""
        return sorted(path.stem for path in self.path(subfolder).glob("*.npz"))

    def read(self, name: str) -> Archive | None:
        """Read a saved archive, or return None if there is none of that name."""
        path = self.path(f"{name}.npz")
        return read_archive(path, self._kind) if path.exists() else None

    def write(self, name: str, meta: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
        """Save an archive atomically."""
        path = self.path(f"{name}.npz")
        path.parent.mkdir(exist_ok=True)
        write_archive(path, self._kind, meta, arrays)

    def log_error(self, heading: str, details: str | None) -> None:
        """Append an error's text to a log that only its owner can read, as it may hold a key."""
        with suppress(OSError):  # the terminal has it too
            log = os.open(self.folder / ERROR_LOG, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            with os.fdopen(log, "w", encoding="utf-8") as file:
                lines = [heading, *(details or "").splitlines(), ""]
                file.writelines(f"{escape_unprintable(line)}\n" for line in lines)

    def foreign_file_error(self, name: str) -> RippleValueError:
        """Return the error for a saved file that belongs to another folder's work."""
        return RippleValueError(
            f"{self.path(name)}.npz does not belong to this {self._kind}: it has been renamed, or "
            "copied in from another folder. Remove it, and its work will be done again"
        )

    def _read_setup(self) -> dict[str, Any]:
        """Return the saved setup, or nothing for an empty folder. Any other folder is refused."""
        if _is_empty(self.folder):
            return {}
        path = self.folder / _READY / self.setup_file  # a kill may have come before it was moved
        path = path if path.is_file() else self.folder / self.setup_file
        setup = read_json(path) if path.is_file() else {}
        if not setup or setup.get("kind", self._kind) != self._kind:
            raise RippleValueError(
                f"{self.folder} is not empty, and holds no {self._kind}: choose another `out=`"
            )
        check_format_version(path, setup.pop("format_version", None), FORMAT_VERSION)
        return setup


def _differing_entries(saved: Any, requested: Any) -> tuple[Any, Any]:
    """Return the two values. If both are dicts, the entries in which they agree are dropped."""
    if not (isinstance(saved, dict) and isinstance(requested, dict)):
        return saved, requested
    return (
        {key: value for key, value in saved.items() if requested.get(key, ...) != value},
        {key: value for key, value in requested.items() if saved.get(key, ...) != value},
    )
