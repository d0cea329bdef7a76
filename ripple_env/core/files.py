"""Writing files so that a crash or a full disk never leaves half of one."""

import io
import os
import shutil
from pathlib import Path
from typing import IO


def write_atomically(path: str | os.PathLike[str], content: str | bytes | IO[bytes]) -> None:
    path = Path(path)
    content = content.encode() if isinstance(content, str) else content
    draft = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        with draft.open("wb") as file:
            shutil.copyfileobj(io.BytesIO(content) if isinstance(content, bytes) else content, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def check_writable(path: str | os.PathLike[str]) -> None:
    """Fail now, before the work whose result would go to `path`."""
    path = Path(path)
    if path.is_dir():
        raise ValueError(f"cannot write {path}: it is a folder")
    if not path.parent.is_dir():
        raise ValueError(f"cannot write {path}: there is no folder {path.parent}")
    probe = path.with_name(f".{path.name}.probe")
    try:
        write_atomically(probe, b"")
    except OSError as error:
        raise ValueError(f"cannot write {path}: {error.strerror}") from None
    probe.unlink()


def check_format(path: object, found: object, newest: int) -> None:
    if type(found) is not int or found < 1:
        raise ValueError(f"{path} needs a format_version that is a whole number from 1")
    if found > newest:
        raise ValueError(
            f"{path} is in format {found}, newer than this release reads ({newest}): upgrade Ripple"
        )
