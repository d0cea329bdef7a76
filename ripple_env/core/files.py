"""The one way to write an output, so that a crash or a full disk never leaves half of one."""

import os
import secrets
import shutil
import time
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

from .errors import BadValue

PathLike: TypeAlias = str | os.PathLike[str]
DRAFTS = ".*.part"  # what a kill in the middle of a write leaves behind
_NAME_IN_DRAFT = 40  # characters, so that a long name's draft is not too long
_REPLACE_TRIES, _REPLACE_PAUSE = 50, 0.1


def expanded(path: PathLike) -> Path:
    """The path, with a leading `~` expanded. A shell leaves it alone in `--flag=~/name`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111  (pathlib raises for an unknown user)


def is_stream(path: Path) -> bool:
    """Is it a pipe, a device or one of this process's descriptors? None may be replaced."""
    descriptor = path.absolute().as_posix().startswith(("/dev/std", "/dev/fd/", "/proc/"))
    return descriptor or (path.exists() and not path.is_file() and not path.is_dir())


def write_atomically(path: PathLike, content: str | bytes | Iterable[bytes]) -> None:
    """Write a whole file or none of it. A link is followed, and a pipe or device written to."""
    path = expanded(path)
    content = content.encode() if isinstance(content, str) else content
    parts = [content] if isinstance(content, bytes) else content
    try:
        if is_stream(path):
            with path.open("ab") as stream:
                stream.writelines(parts)
        else:
            _replace(Path(os.path.realpath(path)), parts)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def _draft_for(path: Path) -> Path:
    return path.with_name(
        DRAFTS.replace("*", f"{path.name[:_NAME_IN_DRAFT]}.{secrets.token_hex(6)}")
    )


def _replace(path: Path, parts: Iterable[bytes]) -> None:
    draft = _draft_for(path)
    try:
        with draft.open("xb") as file:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        for tries_left in reversed(range(_REPLACE_TRIES)):
            try:
                draft.replace(path)
                return
            except PermissionError:  # Windows refuses for as long as a reader has the file open
                if not tries_left:
                    raise
                time.sleep(_REPLACE_PAUSE)
    finally:
        draft.unlink(missing_ok=True)


def check_writable(path: PathLike, inputs: Iterable[Path] = ()) -> None:
    """Fail now, before the work whose result would go to `path`. No input may be replaced."""
    path = expanded(path)
    if path.is_dir():
        raise BadValue(f"cannot write {path}: it is a folder")
    if is_stream(path):
        return
    if path.exists() and any(each.exists() and path.samefile(each) for each in inputs):
        raise BadValue(f"cannot write {path}: that would overwrite an input of this command")
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise BadValue(f"cannot write {path}: there is no folder {target.parent}")
    try:
        (probe := _draft_for(target)).touch()
    except OSError as error:
        raise BadValue(f"cannot write {path}: {error.strerror}") from None
    probe.unlink()


def check_format(path: object, found: object, newest: int) -> None:
    if type(found) is not int or found < 1:
        raise BadValue(f"{path} needs a format_version that is a whole number from 1")
    if found > newest:
        raise BadValue(
            f"{path} is in format {found}, newer than this release reads ({newest}): upgrade Ripple"
        )
