"""A user's class or function, in a form that another process or machine can load."""

import atexit
import functools
import hashlib
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from ripple_env.core.errors import BadValue
from ripple_env.core.files import write_atomically

from . import import_attribute, import_module_of, pickling, source_file
from .imports import imported_siblings
from .reads import INBOX_PREFIX, unrecorded

_INBOX_VARIABLE = "RIPPLE_INBOX"


@dataclass(frozen=True)
class PortableCode:
    spec: str
    content: bytes  # the text of its file or module; its pickle, if it has neither
    files: tuple[Path, ...] = ()  # its own, and then the siblings that it imports
    pickled: bytes | None = None  # for code that another process cannot import

    @classmethod
    def of(cls, spec: str) -> Self:
        """From `file.py:attribute` or `module:attribute`."""
        found, module = import_attribute(spec), import_module_of(spec)
        with unrecorded():
            return cls._of(spec, found, module)

    @classmethod
    def _of(cls, spec: str, found: Any, module: ModuleType) -> Self:
        file = getattr(module, "__file__", None)
        path = Path(file).resolve() if file and Path(file).is_file() else None
        if module.__name__ == "__main__" or path is None:
            return cls.of_object(found, spec, path)
        if source_file(spec) is None:
            return cls(spec, path.read_bytes(), (path,))
        files = path, *imported_siblings(path).values()
        return cls(f"{path}:{spec.rpartition(':')[2]}", path.read_bytes(), files)

    @classmethod
    def of_object(cls, found: Any, name: str, path: Path | None = None) -> Self:
        try:
            pickled = pickling.dumps(found)
        except Exception as error:  # whatever the object's own pickling raises
            raise BadValue(f"{name} cannot be pickled ({error}): put it in a file") from None
        return cls(name, path.read_bytes() if path else pickled, (path,) if path else (), pickled)

    def load(self) -> Any:
        if self.pickled is not None:
            return pickling.loads(self.pickled)
        source, _, attribute = self.spec.rpartition(":")
        if not source.endswith(".py"):
            return import_attribute(self.spec)
        return import_attribute(f"{self._file(Path(source))}:{attribute}")

    @unrecorded()
    def _file(self, original: Path) -> Path:
        """The original, since files beside it may be needed; a copy, if it is absent or edited."""
        if original.is_file() and original.read_bytes() == self.content:
            return original
        copy = inbox() / hashlib.sha256(self.content).hexdigest() / original.name
        if not copy.exists():
            copy.parent.mkdir(exist_ok=True)
            write_atomically(copy, self.content)
        return copy


@functools.cache
def inbox() -> Path:
    """A temporary folder for copies of code. A worker is killed, so it borrows its parent's."""
    if (borrowed := os.getenv(_INBOX_VARIABLE)) and Path(borrowed).is_dir():
        return Path(borrowed)
    folder = tempfile.mkdtemp(prefix=INBOX_PREFIX)
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def inbox_variables() -> dict[str, str]:
    """The environment variables that lend a worker this process's `inbox`, if it has one."""
    return {_INBOX_VARIABLE: str(inbox())} if inbox.cache_info().currsize else {}
