"""Dataclasses as JSON. They are read by name, so a file outlives the fields that come and go."""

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
    """A field that is left out of the file while it has this default."""
    return field(default=default, metadata={_OPTIONAL: True})


def unstored() -> Any:
    """A field that exists only in memory. It is never written, compared or shown."""
    return field(default=None, compare=False, repr=False, metadata={_UNSTORED: True})


def as_json(value: Any) -> Any:
    if isinstance(value, list):
        return [as_json(each) for each in value]
    if not is_dataclass(value):
        return value
    return {
        member.name: as_json(getattr(value, member.name))
        for member in fields(value)
        if not member.metadata.get(_UNSTORED)
        and not (member.metadata.get(_OPTIONAL) and getattr(value, member.name) == member.default)
    }


def from_json(kind: type[Stored], values: Mapping[str, Any], **lists: type) -> Stored:
    """A missing field takes its default, and an unknown one is passed over.

    `lists` gives the dataclass of each field that is a list of them.
    """
    known = {}
    for each in fields(kind):  # type: ignore[arg-type]
        if each.name in values or each.default is each.default_factory is MISSING:
            known[each.name] = values[each.name]
    for name, member in lists.items():
        if known.get(name) is not None:
            known[name] = [from_json(member, each) for each in known[name]]
    return kind(**known)


def read_json(path: Path) -> dict[str, Any]:
    try:
        values = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise RippleValueError(f"{path} is cut short or damaged: {error}") from None
    if not isinstance(values, dict):
        raise RippleValueError(f"{path} is damaged: it holds no JSON object")
    return values


def write_json(path: PathLike, version: int, values: Mapping[str, Any]) -> None:
    text = json.dumps({"format_version": version, **values}, indent=1, allow_nan=False)
    write_atomically(path, text + "\n")


def load(kind: type[Stored], path: PathLike, version: int, what: str, **lists: type) -> Stored:
    """Read a file that `write_json` wrote of a dataclass. `what` names it in an error."""
    values = read_json(expand_user(path))
    check_format_version(path, values.get("format_version"), version)
    try:
        return from_json(kind, values, **lists)
    except (KeyError, TypeError) as error:
        raise RippleValueError(f"{path} is no {what} file: {error!r}") from None
