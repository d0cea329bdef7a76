"""The cheap check for changed code: hashes of its source files and of a partial's keywords.

It runs nothing, and it cannot see environment variables or files that the code does not declare.
That is why saved work of a user's code is reused only when the user asks.
"""

import contextlib
import functools
import hashlib
import importlib.metadata
import json
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .files import content_hash
from .importing import import_attribute, import_module_of
from .imports import libraries_imported_by, source_files
from .secrets import MARKER, assignments_in, environment_secrets, find_secrets_in, redact

_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


@dataclass(frozen=True)
class Sources:
    """What can be seen of some code without running it.

    Attributes:
        hashes: A hash for each file or setting, by its name. Saved work stores these.
        paths: The files that were hashed.
        versions: The versions of the libraries that the files import.
    """

    hashes: dict[str, str] = field(default_factory=dict)
    paths: tuple[Path, ...] = ()
    versions: dict[str, str] = field(default_factory=dict)

    @property
    def sha256(self) -> str | None:
        """One hash of everything. A single file keeps its own, and a script's code has none."""
        parts = sorted((Path(name).name, value) for name, value in self.hashes.items())
        if not self.paths:
            return None
        return parts[0][1] if len(parts) == 1 else hashlib.sha256(ascii(parts).encode()).hexdigest()


def hash_sources(given: Any, *parts: Any) -> Sources:
    """Hash the source files of a spec, a class, a function or an object.

    `parts` are further functions that it depends on, such as a policy's `ask`.
    """
    modules = []
    if isinstance(given, str):
        modules, given = [import_module_of(given)], import_attribute(given)
    hashes, files, declared = dict[str, str](), dict[Path, str](), []
    for part in (given, *parts):
        if isinstance(part, functools.partial):
            hashes, part = hashes | settings_hashes(partial_settings(part)), part.func
        modules.append(sys.modules.get(getattr(part, "__module__", ""), sys))
        names = getattr(part, "files", ())
        if isinstance(names, list | tuple):
            declared += [name for name in names if isinstance(name, str | os.PathLike)]
    for module in modules:
        files |= source_files(module)
    # Names start from the first file's folder, so that they stay the same when that moves.
    folder = next(iter(files)).parent if files else Path.cwd()
    for path, name in files.items():
        name = path.relative_to(folder).as_posix() if path.is_relative_to(folder) else name
        hashes[name] = content_hash(path)
    data = {name: folder / name if (folder / name).exists() else Path(name) for name in declared}
    hashes |= {Path(name).as_posix(): content_hash(path) for name, path in data.items()}
    return Sources(hashes, (*files, *data.values()), _library_versions(list(files)))


def changed_sources(saved: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """Return the files and settings whose hashes differ. One that only one side has is ignored."""
    changed = [name for name in now if saved.get(name, now[name]) != now[name]]
    saved_code = {value for name, value in saved.items() if name.endswith(".py")}
    code = {value: name for name, value in now.items() if name.endswith(".py")}
    if not changed and saved_code and saved_code.isdisjoint(code):
        return list(code.values())  # the code now comes from other files altogether
    return changed


def partial_settings(function: Any) -> dict[str, Any] | None:
    """Return a partial's keywords as JSON without secrets, or None for any other function.

    A value that JSON cannot hold is recorded as text.
    """
    if not isinstance(function, functools.partial):
        return None

    def plain(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else repr_without_addresses(value)

    settings = {}
    for name, value in sorted(function.keywords.items()):
        try:
            settings[name] = json.loads(json.dumps(value, default=plain, allow_nan=False))
        except (TypeError, ValueError):  # such as infinity, or a dict whose keys are tuples
            settings[name] = repr_without_addresses(value)
    return dict(redact_settings(settings))


def settings_hashes(settings: Mapping[str, Any] | None) -> dict[str, str]:
    """Hash each of a partial's keywords, and the list of their names."""
    named = {f"the setting {name}": value for name, value in (settings or {}).items()}
    named["the list of settings"] = sorted(named)
    return {
        name: hashlib.sha256(ascii(value).encode()).hexdigest() for name, value in named.items()
    }


def redact_settings(value: Any, name: str = "") -> Any:
    """Replace each secret in some JSON by `<secret>`, so that a rotated key is no change."""
    if isinstance(value, dict):
        return {key: redact_settings(item, key) for key, item in value.items()}
    if isinstance(value, list):
        return [redact_settings(item, name) for item in value]
    if isinstance(value, str):
        found = find_secrets_in([(name, value), *assignments_in(value)]) | environment_secrets()
        return MARKER.sub("<secret>", redact(value, found))
    return value


def repr_without_addresses(value: Any) -> str:
    """Return a `repr` without memory addresses, so that it is the same in every process."""
    return _ADDRESS.sub("", repr(value))


def _library_versions(files: list[Path]) -> dict[str, str]:
    """Return the version of each third-party library that these files import."""
    versions = {}
    ours = {"ripple_env", "ripple_agents"}
    for name in sorted(libraries_imported_by(files) - sys.stdlib_module_names - ours):
        with contextlib.suppress(AttributeError, KeyError):
            try:
                versions[name.replace("_", "-")] = importlib.metadata.version(name)
            except ImportError:  # its distribution has another name
                versions[name] = str(sys.modules[name].__version__)
    return versions
