"""Which files are a user's own, the hash of what one holds, and where copies of them go."""

import atexit
import functools
import hashlib
import os
import shutil
import stat
import sysconfig
import tempfile
import time
from pathlib import Path

import ripple_env

MAX_HASHED_BYTES = 4 * 2**30
COPIES_PREFIX, COPIES_VARIABLE = "ripple-code-", "RIPPLE_CODE_FOLDER"
_INSTALLED = tuple(
    f"{form(str(folder))}{os.sep}"
    for form in (os.path.abspath, os.path.realpath)
    for folder in (
        *map(sysconfig.get_path, ("stdlib", "platstdlib", "purelib", "platlib")),
        Path(ripple_env.__file__).parent,
        Path(__file__).parents[1],
        *("/proc", "/sys", "/etc", "/usr/share", "/usr/lib", "/dev/fd"),
    )
)
_LIBRARY_FOLDERS = ("site-packages", "dist-packages", ".dist-info", ".egg-info")
_CACHED_FROM_BYTES = 2**20
_SETTLED_SECONDS = 0.05  # a file's times are too coarse to tell apart two writes closer than this


@functools.lru_cache(maxsize=2**14)
def is_installed(path: str) -> bool:
    """Is the file part of Python, a library, Ripple or the system? Those go by their versions."""
    in_library = any(f"{folder}{os.sep}" in path for folder in _LIBRARY_FOLDERS)
    return in_library or path.startswith((*_INSTALLED, "<frozen"))


def version_stamp(path: str) -> tuple[int, ...] | None:
    """What changes whenever a file is written or replaced. None unless it is an ordinary file."""
    try:
        found = os.stat(path)  # noqa: PTH116  (this runs for each file that a policy opens)
    except (OSError, ValueError):
        return None
    stamp = found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino
    return stamp if stat.S_ISREG(found.st_mode) else None


def content_hash(path: str) -> str | None:
    """The file's SHA-256. None if it is absent, unreadable or too large."""
    if (stamp := version_stamp(path)) is None or stamp[0] > MAX_HASHED_BYTES:
        return None
    size, _, changed, _ = stamp
    reusable = size > _CACHED_FROM_BYTES and time.time() - changed / 1e9 > _SETTLED_SECONDS
    return _hash(path, stamp) if reusable else _hash.__wrapped__(path, stamp)


@functools.lru_cache(maxsize=1024)
def _hash(path: str, stamp: tuple[int, ...]) -> str | None:
    try:
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


@functools.cache
def copies_folder() -> Path:
    """A temporary folder for copies of code. A worker is killed, so it borrows its parent's."""
    if (borrowed := os.getenv(COPIES_VARIABLE)) and Path(borrowed).is_dir():
        return Path(borrowed)
    folder = tempfile.mkdtemp(prefix=COPIES_PREFIX)
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
