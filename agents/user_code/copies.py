"""A copy of a user's code, which a file can hold, and which runs wherever that file goes.

A copy is imported as a package of its own. So its modules never meet those of the original, or of
another copy, though they have the same names.
"""

import builtins
import functools
import hashlib
import importlib
import logging
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any, Self

from ripple_env.core.errors import BadValue
from ripple_env.core.files import write_atomically
from ripple_env.core.text import printable

from . import import_module_of, source_file, user_code
from .files import is_installed
from .fingerprint import Fingerprint, listed
from .portable import inbox
from .reads import Reads, unrecorded

_PACKAGES = "ripple_copy_"


@dataclass(frozen=True)
class CodeCopy:
    module: str
    attribute: str
    files: Mapping[str, bytes]  # by their paths from the folder that `module` is imported from

    @classmethod
    def of(cls, spec: str, reads: Reads) -> Self:
        """`reads` has what was read as the spec was imported and used."""
        name, _, attribute = spec.rpartition(":")
        file = Path(getattr(import_module_of(spec), "__file__", None) or "")
        if source_file(spec) is None and (not file.is_file() or is_installed(str(file))):
            return cls(name, attribute, {})  # a library, which goes by its version
        if source_file(spec) is None:
            root, renamed = file.parents[name.count(".") + (file.stem == "__init__")], {}
        else:
            name = file.stem.replace(".", "_")
            root, renamed = file.parent, {file: file.with_stem(name)}
        paths = list(map(Path, Fingerprint.of(reads, [file]).files))
        if elsewhere := [str(path) for path in paths if not path.is_relative_to(root)]:
            logging.getLogger("ripple_agents").warning(
                printable(
                    f"Warning: only files under {root} are copied, so this network will always "
                    f"need {listed(elsewhere)}."
                )
            )
        files = {
            renamed.get(path, path).relative_to(root).as_posix(): path.read_bytes()
            for path in sorted(paths)
            if path.is_relative_to(root)
        }
        return cls(name, attribute, files)

    def differences(self, other: "CodeCopy") -> list[str]:
        """The names of the files that differ, or of the attribute."""
        names = sorted(self.files.keys() | other.files.keys())
        changed = [name for name in names if self.files.get(name) != other.files.get(name)]
        ours = self.module, self.attribute
        return changed or [":".join(ours)] * (ours != (other.module, other.attribute))

    def write(self, folder: Path) -> None:
        for name, content in self.files.items():
            if (path := PurePosixPath(name)).is_absolute() or ".." in path.parts:
                raise BadValue(f"a copy of code is damaged: it has a file named {name!r}")
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(folder / path, content)

    @unrecorded()
    def load(self) -> Any:
        name = self.module
        if self.files:
            package = _PACKAGES + hashlib.sha256(ascii(self.files).encode()).hexdigest()[:16]
            if package not in sys.modules:
                self.write(folder := inbox() / package)
                sys.modules[package] = ModuleType(package)
                sys.modules[package].__path__ = [str(folder)]
                _own_names[package] = {
                    each.split("/")[0].removesuffix(".py") for each in self.files
                }
            name = f"{package}.{name}"
        with user_code(f"{self.module}:{self.attribute}"):
            return getattr(importlib.import_module(name), self.attribute)


_own_names: dict[str, set[str]] = {}  # the top-level modules of each package


def _import(
    package: str,
    name: str,
    globals: Any = None,
    locals: Any = None,
    fromlist: Sequence[str] = (),
    level: int = 0,
) -> Any:
    """`__import__`, for the modules of a copy."""
    top = name.partition(".")[0]
    if level or top not in _own_names[package]:
        return builtins.__import__(name, globals, locals, fromlist, level)
    module = builtins.__import__(f"{package}.{name}", globals, locals, fromlist)
    return module if fromlist else sys.modules[f"{package}.{top}"]


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        own_import = functools.partial(_import, module.__name__.partition(".")[0])
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": own_import}
        super().exec_module(module)


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith(_PACKAGES) else None
        if spec is not None and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


sys.meta_path.insert(0, _Finder())
