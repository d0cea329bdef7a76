"""Atomic file writing, so that a crash or a full disk never leaves half of an output."""

import os
import secrets
import shutil
import time
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

from .errors import RippleValueError

PathLike: TypeAlias = str | os.PathLike[str]
TEMP_FILE_PATTERN = ".*.part"  # left behind if the process is killed during a write
_MAX_NAME_IN_TEMP_FILE = 40  # characters, to stay within the limit on a name's length
_REPLACE_TRIES, _REPLACE_PAUSE = 50, 0.1


def expand_user(path: PathLike) -> Path:
    """Expand a leading `~` in a path. A shell does not do that in `--flag=~/name`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111  (pathlib raises for an unknown user)


def is_stream(path: Path) -> bool:
    """Return whether a path is a pipe, a device or a file descriptor, which cannot be replaced."""
    descriptor = path.absolute().as_posix().startswith(("/dev/std", "/dev/fd/", "/proc/"))
    return descriptor or (path.exists() and not path.is_file() and not path.is_dir())


def write_atomically(path: PathLike, content: str | bytes | Iterable[bytes]) -> None:
    """Write a file completely or not at all.

    A symbolic link is followed. A pipe or a device is written to directly.
    """
    path = expand_user(path)
    content = content.encode() if isinstance(content, str) else content
    parts = [content] if isinstance(content, bytes) else content
    try:
        if is_stream(path):
            with path.open("ab") as stream:
                stream.writelines(parts)
        else:
            _replace_file(Path(os.path.realpath(path)), parts)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def _temp_path_for(path: Path) -> Path:
    """Return a unique name for a temporary file in the same folder as `path`."""
    return path.with_name(
        TEMP_FILE_PATTERN.replace(
            "*", f"{path.name[:_MAX_NAME_IN_TEMP_FILE]}.{secrets.token_hex(6)}"
        )
    )


def _replace_file(path: Path, parts: Iterable[bytes]) -> None:
    """Write `parts` to a temporary file, and then rename it to `path`."""
    temp_path = _temp_path_for(path)
    try:
        with temp_path.open("xb") as file:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, temp_path)
        for tries_left in reversed(range(_REPLACE_TRIES)):
            try:
                temp_path.replace(path)
                return
            except PermissionError:  # Windows refuses for as long as a reader has the file open
                if not tries_left:
                    raise
                time.sleep(_REPLACE_PAUSE)
    finally:
        temp_path.unlink(missing_ok=True)


def check_writable(path: PathLike, inputs: Iterable[Path] = ()) -> None:
    """Check that `path` can be written, and is not one of `inputs`.

    Call this before starting long work, so that its result is not lost.
    """
    path = expand_user(path)
    if path.is_dir():
        raise RippleValueError(f"cannot write {path}: it is a folder")
    if is_stream(path):
        return
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise RippleValueError(
            f"cannot write {path}: that would overwrite an input of this command"
        )
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise RippleValueError(f"cannot write {path}: there is no folder {target.parent}")
    probe = _temp_path_for(target)
    try:
        probe.touch()
    except OSError as error:
        raise RippleValueError(f"cannot write {path}: {error.strerror}") from None
    probe.unlink()


def check_format_version(path: object, found: object, newest: int) -> None:
    """Check that a file's format version, `found`, is one that this release can read."""
    if type(found) is not int or found < 1:
        raise RippleValueError(f"{path} needs a format_version that is a whole number from 1")
    if found > newest:
        raise RippleValueError(
            f"{path} is in format {found}, newer than this release reads ({newest}): upgrade Ripple"
        )
