"""An algorithm in a form that can be named in results and sent to another machine."""

import hashlib
import importlib
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from ripple_env.core.errors import BadType, BadValue

from ..user_code.portable import PortableCode
from .task import Task

Algorithm: TypeAlias = str | Callable[[Task, int], Iterator[Any]]
BUILT_IN = ("maskable-ppo", "ppo", "dqn", "ripple-ppo")


@dataclass(frozen=True)
class Entry:
    name: str
    sha256: str | None = None  # of a user's code; a built-in algorithm never changes
    code: PortableCode | None = None

    def load(self) -> Any:
        if self.code is not None:
            return self.code.load()
        algorithms = importlib.import_module(".algorithms", __package__)  # it imports torch
        return getattr(algorithms, self.name.replace("-", "_"))


def entry_for(algorithm: Algorithm) -> Entry:
    """Load an algorithm once, to prove that it loads, and describe it."""
    if algorithm in BUILT_IN:
        return Entry(str(algorithm))
    if isinstance(algorithm, str):
        if not all(algorithm.rpartition(":")):
            raise BadValue(
                f"unknown algorithm {algorithm!r}: choose from {', '.join(BUILT_IN)}, or give "
                "file.py:function or module:function"
            )
        name, code = algorithm, PortableCode.of(algorithm)
        content = [code.content, *(file.read_bytes() for file in code.files[1:])]
    elif inspect.isfunction(algorithm):
        name, code = algorithm.__name__, PortableCode.of_object(algorithm, algorithm.__name__)
        content = _content_of(algorithm) or [code.content]
    else:
        raise BadType(f"an algorithm must be a name, a spec or a function, not {algorithm!r}")
    if name in BUILT_IN:
        raise BadValue(f"{name} is the name of a built-in algorithm: rename your function")
    try:
        inspect.signature(code.load()).bind("task", "seed")
    except TypeError as error:
        raise BadType(f"{name} must be a function learn(task, seed): {error}") from None
    return Entry(name, hashlib.sha256(b"".join(content)).hexdigest(), code)


def _content_of(function: Any) -> list[bytes]:
    """The text of a function's file or notebook cell, and the plain values that it closes over."""
    try:
        source = "".join(inspect.findsource(function)[0])
    except OSError:
        return []
    values = [*inspect.getclosurevars(function).nonlocals.values(), *(function.__defaults__ or ())]
    plain = [value for value in values if isinstance(value, int | float | str)]
    return [source.encode(), repr(plain).encode()]
