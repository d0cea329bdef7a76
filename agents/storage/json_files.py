"""Store dataclasses as JSON. Fields are read by name, so files survive changes to them."""

import json
from collections.abc import Mapping
from dataclasses import MISSING, field, fields, is_dataclass
from pathlib import Path
from typing import Any, TypeVar

from ripple_env.core.errors import RippleValueError
from ripple_env.core.files import PathLike, check_format_version, expand_user, write_atomically

Stored = TypeVar("Stored")
_OPTIONAL, _UNSTORED = "optional", "unstored"


def optional(default: Any = None) -> Any:
    """Declare a dataclass field that is left out of the file while it has its default value."""
    return field(default=default, metadata={_OPTIONAL: True})


def unstored() -> Any:
    """Declare a dataclass field that is never written, compared or shown."""
    return field(default=None, compare=False, repr=False, metadata={_UNSTORED: True})


def to_json(value: Any) -> Any:
    """Convert a dataclass, or a list of them, to plain values that JSON can hold."""
    if isinstance(value, list):
        return [to_json(item) for item in value]
    if not is_dataclass(value):
        return value
    return {
        member.name: to_json(getattr(value, member.name))
        for member in fields(value)
        if not member.metadata.get(_UNSTORED)
        and not (member.metadata.get(_OPTIONAL) and getattr(value, member.name) == member.default)
    }


def from_json(cls: type[Stored], values: Mapping[str, Any], **lists: type) -> Stored:
    """Build a dataclass from JSON. Missing fields take their defaults. Others are ignored.

    `lists` gives the element class of each field that is a list of dataclasses.
    """
    arguments = {}
    for member in fields(cls):  # type: ignore[arg-type]
        is_required = member.default is MISSING and member.default_factory is MISSING
        if is_required or member.name in values:
            arguments[member.name] = values[member.name]
    for name, item_class in lists.items():
        if arguments.get(name) is not None:
            arguments[name] = [from_json(item_class, item) for item in arguments[name]]
    return cls(**arguments)


def read_json(path: Path) -> dict[str, Any]:
    """Read a file that must hold one JSON object."""
    try:
        values = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise RippleValueError(f"{path} is cut short or damaged: {error}") from None
    if not isinstance(values, dict):
        raise RippleValueError(f"{path} is damaged: it holds no JSON object")
    return values


def write_json(path: PathLike, version: int, values: Mapping[str, Any]) -> None:
    """Write a JSON object atomically, with its format version as the first key."""
    text = json.dumps({"format_version": version, **values}, indent=1, allow_nan=False)
    write_atomically(path, text + "\n")


def load_dataclass(
    cls: type[Stored], path: PathLike, version: int, what: str, **lists: type
) -> Stored:
    """Read a dataclass from a file that `write_json` wrote. `what` names the format in errors."""
    values = read_json(expand_user(path))
    check_format_version(path, values.get("format_version"), version)
    try:
        return from_json(cls, values, **lists)
    except (KeyError, TypeError) as error:
        raise RippleValueError(f"{path} is not a {what} file: {error!r}") from None
