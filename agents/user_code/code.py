"""The one way to carry a user's code: to a worker, to another machine, or in a policy file.

Away from its own folder, it is imported as a package of its own. So its modules never meet those of
the original, or of another copy, though they have the same names.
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
from .errors import user_code
from .files import copies_folder
from .importing import import_attribute, import_module_of, source_file
from .imports import source_files
from .secrets import redact_file

_PACKAGES = "ripple_copy_"


@dataclass(frozen=True)
class Code:
    module: str
    attribute: str
    files: Mapping[str, bytes] = field(default_factory=dict)  # by their paths in the package
    data: tuple[str, ...] | None = ()  # those that the user named; None in a copy by Ripple 0.3
    # While the code is at hand: its spec, and where each of its files is, its own first.
    spec: str | None = None
    paths: Mapping[str, Path] = field(default_factory=dict)
    pickled: bytes | None = None  # for what another process cannot import
    note: str = ""  # what that pickle carries and leaves out

    def __post_init__(self) -> None:
        for name in [*self.files, self.module.replace(".", "/")]:
            if (path := PureWindowsPath(name)).anchor or ".." in path.parts:
                raise RippleValueError(f"a copy of code is damaged: it has a file named {name!r}")

    @classmethod
    def of(cls, spec: str) -> Self:
        """From `file.py:attribute` or `module:attribute`, with every module that it may import."""
        found, module = import_attribute(spec), import_module_of(spec)
        name, _, attribute = spec.rpartition(":")
        file = Path(getattr(module, "__file__", None) or "")
        if module.__name__ == "__main__" or not file.is_file():
            return cls.of_object(found, spec)
        paths = {place: path for path, place in source_files(module).items()}
        if source_file(spec) is not None:
            name, spec = file.stem.replace(".", "_"), f"{file}:{attribute}"
            paths = {f"{name}.py": paths.pop(file.name), **paths}
        files = {place: path.read_bytes() for place, path in paths.items()}
        return cls(name, attribute, files, spec=spec, paths=paths)

    @classmethod
    def of_object(cls, found: Any, name: str, dumps: Any = pickling.dumps) -> Self:
        try:
            return cls("", name, pickled=dumps(found))
        except Exception as error:  # whatever the object's own pickling raises
            raise RippleValueError(
                f"{name} cannot be pickled ({error}). Put it in a file, and give it as a spec such "
                'as "file.py:make"'
            ) from None

    def without_secrets(self) -> Self:
        """This code as a policy file may hold it. A pickle also gets the user's modules."""
        files = {name: redact_file(name, content) for name, content in self.files.items()}
        if self.pickled is None:
            return replace(self, files=files)
        stored = pickling.for_storage(self.load())
        return replace(self, files=files, pickled=stored.content, note=stored.note())

    @property
    def file(self) -> Path | None:
        return next(iter(self.paths.values()), None)

    def load(self) -> Any:
        """From the original, since files beside it may be needed, unless it is gone or edited."""
        if self.pickled is not None:
            return pickling.loads(self.pickled)
        if self.spec is not None and self.is_at_hand():
            return import_attribute(self.spec)
        with self.in_its_folder(), user_code(f"{self.module}:{self.attribute}"):
            name = f"{self.unpacked().name}.{self.module}" if self.files else self.module
            return getattr(importlib.import_module(name), self.attribute)

    def in_its_folder(self) -> contextlib.AbstractContextManager[Any]:
        """Within this, `open("config.json")` finds the data file of that name in the copy."""
        if not self.data:
            return contextlib.nullcontext()
        home = self.unpacked() / self.module.replace(".", "/")
        is_folder = not self.module or (home / "__init__.py").is_file()
        return contextlib.chdir(home if is_folder else home.parent)

    def unpacked(self) -> Path:
        """The folder of the copy, whose name is that of its package."""
        package = _PACKAGES + hashlib.sha256(ascii(self.files).encode()).hexdigest()[:16]
        if package not in sys.modules:
            self.write(copies_folder() / package)
            sys.modules[package] = ModuleType(package)
            sys.modules[package].__path__ = [str(copies_folder() / package)]
            modules = self.files.keys() - set(self.data or ())
            _own_names[package] = {module.split("/")[0].removesuffix(".py") for module in modules}
        return copies_folder() / package

    def write(self, folder: Path) -> None:
        for name, content in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(folder / name, content)

    def is_at_hand(self) -> bool:
        """Are the original files on this machine, and as they were when they were copied?"""
        return all(
            path.is_file() and path.read_bytes() == self.files[name]
            for name, path in self.paths.items()
        )


_own_names: dict[str, set[str]] = {}  # the top-level modules of each copy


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
