"""A bundle of a user's code, to send to a worker or another machine, or to put in a policy file.

Away from its own folder, a bundle is imported as a package of its own. So its modules never clash
with the originals, or with those of another bundle, though they have the same names.
"""

import builtins
import contextlib
import functools
import hashlib
import importlib
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path, PureWindowsPath
from types import ModuleType
from typing import Any, Self

from ripple_env.core.errors import RippleValueError
from ripple_env.core.files import write_atomically

from . import pickling
from .errors import wrap_user_errors
from .files import copies_folder
from .importing import import_attribute, import_module_of, source_file
from .imports import source_files
from .secrets import redact_file

_COPY_PACKAGE_PREFIX = "ripple_copy_"


@dataclass(frozen=True)
class Code:
    """A user's class or function: either source files and a name in them, or a pickle."""

    module: str
    attribute: str
    files: Mapping[str, bytes] = field(default_factory=dict)  # by their paths in the package
    # The data files that the user declared, or None if that is unknown.
    data: tuple[str, ...] | None = ()
    # Only for a bundle that was made on this machine: its spec, and the original path of each file,
    # with the main one first.
    spec: str | None = None
    paths: Mapping[str, Path] = field(default_factory=dict)
    pickled: bytes | None = None  # for code that another process cannot import
    note: str = ""  # what that pickle carries and leaves out

    def __post_init__(self) -> None:
        for name in [*self.files, self.module.replace(".", "/")]:
            path = PureWindowsPath(name)
            if path.anchor or ".." in path.parts:
                raise RippleValueError(f"a copy of code is damaged: it has a file named {name!r}")

    @classmethod
    def of(cls, spec: str) -> Self:
        """Bundle `file.py:attribute` or `module:attribute`, with the modules that it imports."""
        value, module = import_attribute(spec), import_module_of(spec)
        name, _, attribute = spec.rpartition(":")
        file = Path(getattr(module, "__file__", None) or "")
        if module.__name__ == "__main__" or not file.is_file():
            return cls.of_object(value, spec)
        paths = {relative_path: path for path, relative_path in source_files(module).items()}
        if source_file(spec) is not None:
            name, spec = file.stem.replace(".", "_"), f"{file}:{attribute}"
            paths = {f"{name}.py": paths.pop(file.name), **paths}
        files = {relative_path: path.read_bytes() for relative_path, path in paths.items()}
        return cls(name, attribute, files, spec=spec, paths=paths)

    @classmethod
    def of_object(cls, value: Any, name: str, dumps: Any = pickling.dumps) -> Self:
        """Bundle an object as a pickle, for code that another process cannot import."""
        try:
            return cls("", name, pickled=dumps(value))
        except Exception as error:  # whatever the object's own pickling raises
            raise RippleValueError(
                f"{name} cannot be pickled ({error}). Put it in a file, and give it as a spec such "
                'as "file.py:make"'
            ) from None

    def without_secrets(self) -> Self:
        """Return a bundle that is safe to store. A pickle also gets the user's modules by value."""
        files = {name: redact_file(name, content) for name, content in self.files.items()}
        if self.pickled is None:
            return replace(self, files=files)
        stored = pickling.dumps_without_secrets(self.load())
        return replace(self, files=files, pickled=stored.content, note=stored.note())

    @property
    def file(self) -> Path | None:
        """The original path of the main source file, if that is known."""
        return next(iter(self.paths.values()), None)

    def load(self) -> Any:
        """Return the class or function.

        It is imported from the original files, since it may need others beside them, unless those
        are gone or edited. Then the bundled copy is used.
        """
        if self.pickled is not None:
            return pickling.loads(self.pickled)
        if self.spec is not None and self.originals_are_unchanged():
            return import_attribute(self.spec)
        with self.in_copy_folder(), wrap_user_errors(f"{self.module}:{self.attribute}"):
            name = f"{self.unpack().name}.{self.module}" if self.files else self.module
            return getattr(importlib.import_module(name), self.attribute)

    def in_copy_folder(self) -> contextlib.AbstractContextManager[Any]:
        """Return a context in which `open("config.json")` finds the bundled data file."""
        if not self.data:
            return contextlib.nullcontext()
        home = self.unpack() / self.module.replace(".", "/")
        is_folder = not self.module or (home / "__init__.py").is_file()
        return contextlib.chdir(home if is_folder else home.parent)

    def unpack(self) -> Path:
        """Write the bundle to a temporary package, once in each process, and return its folder."""
        package = _COPY_PACKAGE_PREFIX + hashlib.sha256(ascii(self.files).encode()).hexdigest()[:16]
        if package not in sys.modules:
            self.write(copies_folder() / package)
            sys.modules[package] = ModuleType(package)
            sys.modules[package].__path__ = [str(copies_folder() / package)]
            modules = self.files.keys() - set(self.data or ())
            _top_level_modules[package] = {
                module.split("/")[0].removesuffix(".py") for module in modules
            }
        return copies_folder() / package

    def write(self, folder: Path) -> None:
        """Write the bundled files into a folder."""
        for name, content in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(folder / name, content)

    def originals_are_unchanged(self) -> bool:
        """Return whether the original files are on this machine, and equal the bundled ones."""
        return all(
            path.is_file() and path.read_bytes() == self.files[name]
            for name, path in self.paths.items()
        )


_top_level_modules: dict[str, set[str]] = {}  # the top-level modules of each copy


def _import_within_copy(
    package: str,
    name: str,
    globals: Any = None,
    locals: Any = None,
    fromlist: Sequence[str] = (),
    level: int = 0,
) -> Any:
    """Stand in for `__import__` in a bundle's modules, so that they import each other."""
    top = name.partition(".")[0]
    if level or top not in _top_level_modules[package]:
        return builtins.__import__(name, globals, locals, fromlist, level)
    module = builtins.__import__(f"{package}.{name}", globals, locals, fromlist)
    return module if fromlist else sys.modules[f"{package}.{top}"]


class _CopyLoader(SourceFileLoader):
    """Runs a bundle's module with `_import_within_copy` as its `__import__`."""

    def exec_module(self, module: ModuleType) -> None:
        own_import = functools.partial(_import_within_copy, module.__name__.partition(".")[0])
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": own_import}
        super().exec_module(module)


class _CopyFinder:
    """An import hook that gives `_CopyLoader` to the modules of every bundle."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith(_COPY_PACKAGE_PREFIX) else None
        if spec is not None and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _CopyLoader(name, spec.loader.path)
        return spec


sys.meta_path.insert(0, _CopyFinder())
