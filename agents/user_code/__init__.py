"""Importing a user's policy, algorithm or network from `module:attribute` or `file.py:attribute`.

A file becomes a submodule of this package, with a name that spells out its path. So another process
can import it by that name alone, which is what unpickling one of its objects does.
"""

import contextlib
import hashlib
import importlib
import os
import sys
import traceback
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from ripple_env.core.errors import BadValue, UserCodeError
from ripple_env.core.files import expanded

from .files import content_hash, is_installed
from .imports import admit
from .reads import Reads, read_in_this_process, read_on_import, unrecorded

FILE_MODULES = f"{__name__}.file_"
_NOT_THE_USERS = (
    f"{Path(__file__).parents[1]}{os.sep}",
    "<frozen importlib",
    importlib.__file__,
    contextlib.__file__,
)


@contextlib.contextmanager
def user_code(spec: str, doing: str = "load") -> Iterator[None]:
    """Mark whatever is raised here as an error in the code that `spec` names."""
    try:
        yield
    except (Exception, SystemExit) as error:
        raise UserCodeError(f"cannot {doing} {spec}: {type(error).__name__}: {error}") from error


def user_traceback(error: BaseException) -> str:
    """The traceback of an error in a user's code, without our frames that lead up to that code."""
    if isinstance(error, UserCodeError) and error.__cause__ is not None:
        error = error.__cause__
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(_NOT_THE_USERS):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames or error.__traceback__))


def source_file(spec: str) -> Path | None:
    """The file that a spec names; None if it names a module."""
    source = spec.rpartition(":")[0]
    if not source.lower().endswith(".py"):
        return None
    if not (path := expanded(source)).is_file():
        raise BadValue(f"cannot load {spec}: there is no file {source}")
    return path


def import_module_of(spec: str) -> ModuleType:
    """Import a spec's module, or its file, once for each version of that file's text."""
    name = spec.rpartition(":")[0]
    if (path := source_file(spec)) is not None:
        name = _module_name(path.resolve())
        if name not in sys.modules:
            admit(path.resolve())
    elif name not in sys.modules and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # only now, since the folder may be someone else's
    try:
        with user_code(spec), Reads():
            return importlib.import_module(name)
    except UserCodeError as error:
        absent = getattr(error.__cause__, "name", None)
        if isinstance(error.__cause__, ModuleNotFoundError) and f"{name}.".startswith(f"{absent}."):
            raise BadValue(f"cannot load {spec}: {error.__cause__}") from None
        raise


def class_from(given: Any, advice: str) -> Any:
    """What a spec names, as its file is now. Anything but a spec stands for itself."""
    if not isinstance(given, str):
        return given
    if not all(given.rpartition(":")):
        raise BadValue(f"{advice}, not {given!r}")
    forget_edited_modules()
    return import_attribute(given)


def import_attribute(spec: str) -> Any:
    module, (source, _, attribute) = import_module_of(spec), spec.rpartition(":")
    if not hasattr(module, attribute):
        raise BadValue(f"cannot load {spec}: {source} has no attribute {attribute!r}")
    return getattr(module, attribute)


def users_modules() -> dict[str, ModuleType]:
    """The modules in this process that are the user's own, and no script."""
    return {
        name: module
        for name, module in list(sys.modules.items())
        if isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str)
        and name not in ("__main__", "__mp_main__")
        and os.path.isabs(file)  # noqa: PTH117  (torch has modules with a made-up file)
        and not is_installed(file)
    }


def forget_edited_modules() -> None:
    """If a file that a user's code has read has changed, the modules that we imported load again.

    Otherwise a second call in one process, as in a notebook, would play the code of the first.
    """
    seen = read_in_this_process
    with unrecorded():
        inputs = seen.hashes.keys() - seen.written
        if all(content_hash(path) == seen.hashes[path] for path in inputs):
            return
    for name, module in users_modules().items():
        if name.startswith(FILE_MODULES) or module.__file__ in seen.hashes:
            del sys.modules[name]
    seen.hashes.clear()
    read_on_import.clear()
    importlib.invalidate_caches()


@unrecorded()
def _module_name(path: Path) -> str:
    text = hashlib.sha256(path.read_bytes()).hexdigest()[:16]
    return f"{FILE_MODULES}{text}_{bytes(path).hex()}"


class _FileImporter:
    """Finds and loads the modules that `_module_name` names."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader) if name.startswith(FILE_MODULES) else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        same_text, _, place = name.rpartition("_")
        path = Path(os.fsdecode(bytes.fromhex(place)))
        try:
            if not path.is_file() or _module_name(path) != name:
                raise ImportError(f"{path} is not here, or has changed since it was loaded")
            admit(path)
        except (ImportError, BadValue):
            # A cache, such as Numba's, names the module as it was before its folder moved.
            moved = [
                module for module in sys.modules if module.startswith(same_text) and module != name
            ]
            if not moved:
                raise
            sys.modules[name] = sys.modules[moved[-1]]
            return
        module.__file__, module.__package__ = str(path), ""
        read_on_import.pop(str(path), None)  # that was another version of the file
        with unrecorded():  # its name has its hash, so this text cannot differ unnoticed
            text = path.read_bytes()
        exec(compile(text, path, "exec"), vars(module))


sys.meta_path.append(_FileImporter())
