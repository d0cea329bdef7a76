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

from .errors import wrap_user_errors
from .files import FILE_MODULES, content_hash, users_modules
from .imports import allow_sibling_imports, files_named_in, source_files

_LARGEST_HASHED = 2**20  # bytes
# For `forget_edited_modules`: the stamps of the files behind the modules that we have imported,
# and those modules' globals as the import left them.
_imported_files: dict[Path, str] = {}
_first_globals: dict[str, dict[str, Any]] = {}


def source_file(spec: str) -> Path | None:
    """Return the file that a spec names, or None if it names a module."""
    source = spec.rpartition(":")[0]
    if not source.lower().endswith(".py"):
        return None
    path = expand_user(source)
    if not path.is_file():
        raise RippleValueError(f"cannot load {spec}: there is no file {source}")
    return path


def import_module_of(spec: str) -> ModuleType:
    """Import a spec's module or file. A file is imported again whenever its text changes."""
    name, path = spec.rpartition(":")[0], source_file(spec)
    if path is not None:
        name = _module_name(path.resolve())
    if name in sys.modules:
        return sys.modules[name]
    if path is not None:
        allow_sibling_imports(path.resolve())
    elif str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # only now, since the folder may be someone else's
    modules_before = users_modules()
    try:
        with wrap_user_errors(spec):
            module = importlib.import_module(name)
    except UserCodeError as error:
        absent = getattr(error.__cause__, "name", None)
        if isinstance(error.__cause__, ModuleNotFoundError) and f"{name}.".startswith(f"{absent}."):
            raise RippleValueError(f"cannot load {spec}: {error.__cause__}") from None
        raise
    _remember_import(module, modules_before)
    return module


def resolve_class(given: Any, advice: str) -> Any:
    """Import what a spec names, as its file is now. Any other value is returned unchanged.

    `advice` starts the error message for a string that is not a spec.
    """
    if not isinstance(given, str):
        return given
    if not all(given.rpartition(":")):
        raise RippleValueError(f"{advice}, not {given!r}")
    forget_edited_modules()
    return import_attribute(given)


def import_attribute(spec: str) -> Any:
    """Import a spec's module or file, and return the attribute that the spec names."""
    module = import_module_of(spec)
    source, _, attribute = spec.rpartition(":")
    if not hasattr(module, attribute):
        raise RippleValueError(f"cannot load {spec}: {source} has no attribute {attribute!r}")
    return getattr(module, attribute)


def forget_edited_modules() -> None:
    """Unload the user's modules if one of them, or a file that it names, has changed.

    Otherwise a second call in one process, as in a notebook, would play the code of the first.
    A module that the user imported is left alone. So is one whose globals have been assigned since
    its import, if only data has changed.
    """
    stamps = {path: _file_stamp(path) for path in _imported_files}
    edited = [path for path in stamps if stamps[path] != _imported_files[path]]
    if not edited:
        return
    is_only_data = all(path.suffix != ".py" for path in edited)
    for name, module in users_modules().items():
        initial_globals = _first_globals.get(name, {})
        is_assigned = any(
            vars(module).get(key) is not value for key, value in initial_globals.items()
        )
        we_imported_it = Path(str(module.__file__)) in _imported_files
        if name.startswith(FILE_MODULES) or (we_imported_it and not (is_only_data and is_assigned)):
            del sys.modules[name]
    _imported_files.update(stamps)
    importlib.invalidate_caches()


def _file_stamp(path: Path) -> str:
    """Return a value that changes with the file: its hash, or its size and time if it is large."""
    if path.is_file() and path.stat().st_size > _LARGEST_HASHED:
        status = path.stat()
        return f"{status.st_size} bytes at {status.st_mtime_ns}"
    return content_hash(path)


def _remember_import(module: ModuleType, modules_before: dict[str, ModuleType]) -> None:
    """Record the state of a module that was just imported, so that a later edit can be detected.

    That is a stamp of each source and data file that it brought in, and each new module's globals.
    `modules_before` holds the user's modules from before the import.
    """
    files_before = {Path(str(other.__file__)) for other in modules_before.values()}
    for path in set(source_files(module)) - files_before:
        for data_file in files_named_in(path):
            _imported_files[data_file] = _file_stamp(data_file)
        # A file that a spec names needs no stamp, since its hash is in its module's name.
        is_spec_file = module.__name__.startswith(FILE_MODULES) and str(path) == module.__file__
        if not is_spec_file:
            _imported_files[path] = _file_stamp(path)
    for name, new_module in users_modules().items():
        if name not in modules_before:
            _first_globals[name] = dict(vars(new_module))


def _module_name(path: Path) -> str:
    """Return the module name for a file, which encodes its content's hash and its path."""
    return f"{FILE_MODULES}{content_hash(path)[:16]}_{bytes(path).hex()}"


class _FileImporter:
    """An import hook for the modules that `_module_name` names."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader) if name.startswith(FILE_MODULES) else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        """Run the file as it is now, even if a zip or Numba's cache names an older version."""
        name = module.__name__
        name_without_path, _, hex_path = name.rpartition("_")
        copies = [
            other for other in sys.modules if other.startswith(name_without_path) and other != name
        ]
        path = Path(os.fsdecode(bytes.fromhex(hex_path)))
        if not path.is_file() and copies:  # its folder has moved
            sys.modules[name] = sys.modules[copies[-1]]
            return
        if not path.is_file():
            path = Path.cwd() / path.name
        if not path.is_file():
            raise ImportError(f"{path.name} has moved: work in the folder that now holds it")
        allow_sibling_imports(path)
        module.__file__, module.__package__ = str(path), ""
        exec(compile(path.read_bytes(), path, "exec"), vars(module))


sys.meta_path.append(_FileImporter())
