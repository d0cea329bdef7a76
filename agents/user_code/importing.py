"""Importing a user's policy, algorithm or network from `module:attribute` or `file.py:attribute`.

A file becomes a submodule of this package, with a name that spells out its path. So another process
can import it by that name alone, which is what unpickling one of its objects does.
"""

import importlib
import os
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from ripple_env.core.errors import RippleValueError, UserCodeError
from ripple_env.core.files import expand_user

from .errors import user_code
from .files import FILE_MODULES, content_hash, users_modules
from .imports import admit, files_named_in, source_files

_LARGEST_HASHED = 2**20  # bytes
# For `forget_edited_modules`: the stamps of the files behind the modules that we have imported,
# and those modules' globals as the import left them.
_imported_files: dict[Path, str] = {}
_first_globals: dict[str, dict[str, Any]] = {}


def source_file(spec: str) -> Path | None:
    """The file that a spec names; None if it names a module."""
    source = spec.rpartition(":")[0]
    if not source.lower().endswith(".py"):
        return None
    if not (path := expand_user(source)).is_file():
        raise RippleValueError(f"cannot load {spec}: there is no file {source}")
    return path


def import_module_of(spec: str) -> ModuleType:
    """Import a spec's module, or its file, once for each version of that file's text."""
    name, path = spec.rpartition(":")[0], source_file(spec)
    if path is not None:
        name = _module_name(path.resolve())
    if name in sys.modules:
        return sys.modules[name]
    if path is not None:
        admit(path.resolve())
    elif str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # only now, since the folder may be someone else's
    before = users_modules()
    try:
        with user_code(spec):
            module = importlib.import_module(name)
    except UserCodeError as error:
        absent = getattr(error.__cause__, "name", None)
        if isinstance(error.__cause__, ModuleNotFoundError) and f"{name}.".startswith(f"{absent}."):
            raise RippleValueError(f"cannot load {spec}: {error.__cause__}") from None
        raise
    _remember_import(module, before)
    return module


def class_from(given: Any, advice: str) -> Any:
    """What a spec names, as its file is now. Anything but a spec stands for itself."""
    if not isinstance(given, str):
        return given
    if not all(given.rpartition(":")):
        raise RippleValueError(f"{advice}, not {given!r}")
    forget_edited_modules()
    return import_attribute(given)


def import_attribute(spec: str) -> Any:
    module, (source, _, attribute) = import_module_of(spec), spec.rpartition(":")
    if not hasattr(module, attribute):
        raise RippleValueError(f"cannot load {spec}: {source} has no attribute {attribute!r}")
    return getattr(module, attribute)


def forget_edited_modules() -> None:
    """Let the modules that we imported load again, if one of them, or a file it names, has changed.

    Otherwise a second call in one process, as in a notebook, would play the code of the first.
    A module that the user imported is left alone. So is one whose globals have been assigned since
    its import, if only data has changed.
    """
    stamps = {path: _stamp(path) for path in _imported_files}
    edited = [path for path in stamps if stamps[path] != _imported_files[path]]
    if not edited:
        return
    is_only_data = all(path.suffix != ".py" for path in edited)
    for name, module in users_modules().items():
        first = _first_globals.get(name, {})
        is_assigned = any(vars(module).get(key) is not value for key, value in first.items())
        is_ours = Path(str(module.__file__)) in _imported_files
        if name.startswith(FILE_MODULES) or (is_ours and not (is_only_data and is_assigned)):
            del sys.modules[name]
    _imported_files.update(stamps)
    importlib.invalidate_caches()


def _stamp(path: Path) -> str:
    """A value that changes with the file. Hashing large weights on every load would be slow."""
    if path.is_file() and (status := path.stat()).st_size > _LARGEST_HASHED:
        return f"{status.st_size} bytes at {status.st_mtime_ns}"
    return content_hash(path)


def _remember_import(module: ModuleType, before: dict[str, ModuleType]) -> None:
    earlier = {Path(str(other.__file__)) for other in before.values()}
    for path in set(source_files(module)) - earlier:
        _imported_files.update({file: _stamp(file) for file in files_named_in(path)})
        if not (module.__name__.startswith(FILE_MODULES) and str(path) == module.__file__):
            _imported_files[path] = _stamp(path)  # a file's own hash is in its module's name
    for name, new in users_modules().items():
        if name not in before:
            _first_globals[name] = dict(vars(new))


def _module_name(path: Path) -> str:
    return f"{FILE_MODULES}{content_hash(path)[:16]}_{bytes(path).hex()}"


class _FileImporter:
    """Finds and loads the modules that `_module_name` names."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader) if name.startswith(FILE_MODULES) else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        """Load the file as it is now. A zip or Numba's cache may name it as it was."""
        name = module.__name__
        same_text, _, place = name.rpartition("_")
        copies = [other for other in sys.modules if other.startswith(same_text) and other != name]
        path = Path(os.fsdecode(bytes.fromhex(place)))
        if not path.is_file() and copies:  # its folder has moved
            sys.modules[name] = sys.modules[copies[-1]]
            return
        if not path.is_file():
            path = Path.cwd() / path.name
        if not path.is_file():
            raise ImportError(f"{path.name} has moved: work in the folder that now holds it")
        admit(path)
        module.__file__, module.__package__ = str(path), ""
        exec(compile(path.read_bytes(), path, "exec"), vars(module))


sys.meta_path.append(_FileImporter())
