"""The file format of policies and saved work: a NumPy `.npz` with JSON metadata, and no pickle."""

import io
import json
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ripple_env.core.errors import RippleValueError
from ripple_env.core.files import check_format_version, write_atomically
from ripple_env.core.types import Array

FORMAT_VERSION = 1
MAX_UNPACKED_BYTES = 256 * 2**20
_META_KEY = "meta.json"
_READ_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    ValueError,
    EOFError,
    MemoryError,
    RuntimeError,
    struct.error,
)


class Archive(NamedTuple):
    """The contents of an archive."""

    meta: dict[str, Any]
    arrays: dict[str, Array]


def write_archive(
    path: Path, kind: str, meta: Mapping[str, Any], arrays: Mapping[str, Array]
) -> None:
    """Write an archive atomically. `kind`, such as "policy", is checked when it is read."""
    header = json.dumps({"kind": kind, "format_version": FORMAT_VERSION, **meta}, indent=1)
    members: dict[str, Any] = {_META_KEY: np.frombuffer(header.encode(), np.uint8), **arrays}
    buffer = io.BytesIO()
    np.savez(buffer, **members)
    size = buffer.tell()
    if size > MAX_UNPACKED_BYTES:
        raise RippleValueError(
            f"Cannot write {path}: it would take {size // 2**20} MiB, and could not be read back. "
            f"The limit is {MAX_UNPACKED_BYTES // 2**20} MiB, and any earlier file is unchanged."
        )
    write_atomically(path, buffer.getvalue())


def _damaged_file_error(path: Path, kind: str, error: Exception) -> ValueError:
    return RippleValueError(f"{path} is cut short, damaged or not a {kind} file ({error})")


def check_unpacked_size(path: Path, kind: str) -> None:
    """Check that a zip file is readable, and unpacks to no more than the limit."""
    try:
        with zipfile.ZipFile(path) as members:
            unpacked = sum(member.file_size for member in members.infolist())
    except _READ_ERRORS as error:
        raise _damaged_file_error(path, kind, error) from None
    if unpacked > MAX_UNPACKED_BYTES:
        raise RippleValueError(
            f"{path} unpacks to more than the limit of {MAX_UNPACKED_BYTES // 2**20} MiB"
        )


def read_meta(path: Path) -> dict[str, Any]:
    """Read only an archive's metadata, which is quick however large its arrays are."""
    try:
        with np.load(path, allow_pickle=False) as members:
            return dict(json.loads(members[_META_KEY].tobytes()))
    except (*_READ_ERRORS, KeyError, TypeError) as error:
        raise _damaged_file_error(path, "Ripple", error) from None


def read_archive(path: Path, kind: str) -> Archive:
    """Read an archive, after checking its size, checksums, kind, version and values."""
    check_unpacked_size(path, kind)
    try:
        with zipfile.ZipFile(path) as members:  # NumPy parses a header before its checksum is read
            damaged = members.testzip()
            if damaged is not None:
                raise zipfile.BadZipFile(f"{damaged} fails its checksum")
        with np.load(path, allow_pickle=False) as members:
            arrays = {name: np.asarray(members[name]) for name in members}
        meta = dict(json.loads(arrays.pop(_META_KEY).tobytes()))
    except (*_READ_ERRORS, KeyError, TypeError, OSError, tokenize.TokenError) as error:
        raise _damaged_file_error(path, kind, error) from None
    if meta.get("kind") != kind:
        raise RippleValueError(
            f"{path} is not a Ripple {kind} file: it holds a {meta.get('kind')!r}"
        )
    check_format_version(path, meta.get("format_version"), FORMAT_VERSION)
    for name, array in arrays.items():
        if array.dtype.kind not in "fiu" or not np.isfinite(array).all():
            raise RippleValueError(
                f"{path}: the array {name!r} holds values that are not finite numbers"
            )
    return Archive(meta, arrays)
