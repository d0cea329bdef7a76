"""An algorithm in a form that can be named in results and sent to another machine."""

import hashlib
import importlib
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from ripple_env.core.errors import BadType, BadValue

from ..user_code import forget_edited_modules
from ..user_code.fingerprint import Fingerprint
from ..user_code.portable import PortableCode
from ..user_code.reads import Reads
from .task import Task

Algorithm: TypeAlias = str | Callable[[Task, int], Iterator[Any]]
BUILT_IN = ("maskable-ppo", "ppo", "dqn", "ripple-ppo")


@dataclass(frozen=True)
class Entry:
    """A built-in algorithm never changes, so it has only a name."""

    name: str
    code: PortableCode | None = None
    fingerprint: Fingerprint | None = None
    first_format_hash: str | None = None  # as Ripple 0.2 made it, to compare with its folders

    @property
    def source(self) -> tuple[Path, str] | None:
        """The file and the attribute that a spec names, however it is spelled."""
        if self.code is None or not self.code.files:
            return None
        return self.code.files[0], self.name.rpartition(":")[2]

    def load(self) -> Any:
        if self.code is not None:
            return self.code.load()
        algorithms = importlib.import_module(".algorithms", __package__)  # it imports torch
        return getattr(algorithms, self.name.replace("-", "_"))


def entry_for(algorithm: Algorithm) -> Entry:
    """Load an algorithm once, to prove that it loads, and describe it."""
    if algorithm in BUILT_IN:
        return Entry(str(algorithm))
    reads = Reads()
    if isinstance(algorithm, str):
        if not all(algorithm.rpartition(":")):
            raise BadValue(
                f"unknown algorithm {algorithm!r}: choose from {', '.join(BUILT_IN)}, or give "
                "file.py:function or module:function"
            )
        forget_edited_modules()
        with reads:
            name, code = algorithm, PortableCode.of(algorithm)
        learn, content = code.load(), [code.content, *map(Path.read_bytes, code.files[1:])]
    elif inspect.isfunction(algorithm):
        name, code = algorithm.__name__, PortableCode.of_object(algorithm, algorithm.__name__)
        learn, content = algorithm, _first_format_content(algorithm) or [code.content]
    else:
        raise BadType(f"an algorithm must be a name, a spec or a function, not {algorithm!r}")
    if name in BUILT_IN:
        raise BadValue(f"{name} is the name of a built-in algorithm: rename your function")
    try:
        inspect.signature(learn).bind("task", "seed")
    except TypeError as error:
        raise BadType(f"{name} must be a function learn(task, seed): {error}") from None
    files = code.files if code.pickled is None else ()  # a script also holds the call of the study
    fingerprint = Fingerprint.of(reads, files, learn, module_globals=True)
    return Entry(name, code, fingerprint, hashlib.sha256(b"".join(content)).hexdigest())


def _first_format_content(function: Any) -> list[bytes]:
    """The text of a function's file or notebook cell, and the plain values that it closes over."""
    try:
        source = "".join(inspect.findsource(function)[0])
    except OSError:
        return []
    values = [*inspect.getclosurevars(function).nonlocals.values(), *(function.__defaults__ or ())]
    plain = [value for value in values if isinstance(value, int | float | str)]
    return [source.encode(), repr(plain).encode()]
