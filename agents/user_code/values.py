"""Hashes of the values that a user's object holds, or that a function closes over.

The hash of a pickle will not do. It has memory addresses, paths and line numbers in it, and it
cannot say which value has changed.
"""

import dis
import functools
import hashlib
import inspect
import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from . import FILE_MODULES
from .files import is_installed

WHOLE = "the object"
_NUMBERS = frozenset({type(None), type(...), bool, int, float, complex})
_PICKLE_PROTOCOL = 4


class Values:
    """Walks over all that an object reaches. A hash is None where a value cannot be looked into.

    Code in a module is left to the hash of that module's file, and `modules` lists those.
    """

    def __init__(self, found: Any, root: Path) -> None:
        self.modules: set[str] = set()
        self._moving = [f"{folder}{os.sep}" for folder in (root, Path.cwd())]
        self._known: dict[int, tuple[Any, str | None]] = {}
        self._named: dict[str, list[str | None]] = defaultdict(list)
        if not isinstance(found, type | FunctionType):
            for name, value in _attributes(found).items():
                self._name(f"the attribute {name}", value)
        for name, value in found.keywords.items() if isinstance(found, functools.partial) else ():
            self._name(f"the setting {name}", value)
        self._name(WHOLE, found)
        self.hashes = {name: _joined(value) for name, value in self._named.items()}

    def _name(self, name: str, value: Any) -> None:
        self._named[name].append(self._hash(value))

    def _hash(self, value: Any) -> str | None:
        if type(value) in _NUMBERS:
            return repr(value)
        if id(value) not in self._known:
            self._known[id(value)] = value, "a cycle"  # keeping the value keeps its id its own
            try:
                parts = list(self._parts(value))
            except Exception:  # whatever the value's own pickling raises
                parts = [None]
            self._known[id(value)] = value, _hash_of(parts)
        return self._known[id(value)][1]

    def _parts(self, value: Any) -> Iterator[Any]:
        kind, torch = type(value), sys.modules.get("torch")
        if kind is str or isinstance(value, PurePath):
            yield repr(self._wherever_it_is(str(value)))
        elif kind in (bytes, bytearray):
            yield value
        elif kind in (list, tuple) and set(map(type, value)) <= _NUMBERS:
            yield repr(value)
        elif kind in (list, tuple):
            yield from [kind.__name__, *map(self._hash, value)]
        elif kind in (set, frozenset, dict):  # their order may vary from process to process
            members = value.items() if kind is dict else value
            yield from [kind.__name__, _joined(list(map(self._hash, members)))]
        elif kind in (np.ndarray, np.memmap) and not value.dtype.hasobject:
            yield from [f"{value.dtype} {value.shape}", np.ravel(value).view(np.uint8).data]
        elif torch is not None and isinstance(value, torch.Tensor):
            raw = value.detach().cpu().to_dense().contiguous().view(-1).view(torch.uint8)
            yield from [f"{value.dtype} {tuple(value.shape)}", raw.numpy().data]
        elif isinstance(value, ModuleType):
            self.modules.add(value.__name__)
            yield self._wherever_it_is(value.__name__)
        elif isinstance(value, CodeType):
            yield value.co_code
            yield self._hash((value.co_consts, value.co_names, value.co_exceptiontable))
        elif isinstance(value, type | FunctionType):
            self.modules.add(str(value.__module__))
            if not _is_importable(value):
                self._visit_class(value) if isinstance(value, type) else self._visit_function(value)
            yield value.__qualname__
        elif callable(inner := getattr(value, "__wrapped__", None)):  # as `lru_cache` gives
            yield from [kind.__qualname__, self._hash(inner)]
        else:
            yield self._hash(_reduced(value))

    def _visit_class(self, kind: type) -> None:
        file = getattr(sys.modules.get(kind.__module__), "__file__", "")
        # A launcher, such as a profiler, may stand in `sys.modules` as the script.
        is_library = kind.__module__ != "__main__" and is_installed(str(file))
        if kind.__module__ == "builtins" or is_library:
            return
        self._name(f"the bases of {kind.__qualname__}", kind.__bases__)
        for name, value in vars(kind).items():
            is_code = isinstance(value, FunctionType | staticmethod | classmethod | property)
            if is_code or not name.startswith(("__", "_abc_")):
                self._name(f"{kind.__qualname__}.{name}", value)

    def _visit_function(self, function: FunctionType) -> None:
        code, names = function.__code__, function.__globals__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._name(f"the value of {name}", cell.cell_contents)
        if any(defaults := (function.__defaults__, function.__kwdefaults__)):
            self._name(f"the defaults of {function.__qualname__}", defaults)
        if is_installed(code.co_filename):
            return
        self._name(f"the code of {function.__qualname__}", code)
        for step in _instructions(code):
            if step.opname == "IMPORT_NAME":
                self.modules.add(step.argval)
            elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in names:
                self._name(f"the value of {step.argval}", names[step.argval])

    def _wherever_it_is(self, text: str) -> str:
        """The text without what changes when the user's folder is moved."""
        if text.startswith(FILE_MODULES):
            return FILE_MODULES
        for folder in self._moving:
            if f"{text}{os.sep}".startswith(folder):
                return f".{text[len(folder) - 1 :]}"
        return text


def _reduced(value: Any) -> Any:
    """What pickle would keep of a value. A class can give something steadier, as `_identity`."""
    if hasattr(type(value), "_identity"):
        return type(value), (), value._identity()
    reduce = cloudpickle.Pickler.dispatch_table.get(type(value))
    reduced = reduce(value) if reduce else value.__reduce_ex__(_PICKLE_PROTOCOL)
    if isinstance(reduced, str):
        return reduced
    return tuple(list(each) if isinstance(each, Iterator) else each for each in reduced)


def _attributes(value: Any) -> Mapping[str, Any]:
    try:
        state = _reduced(value)[2]
    except Exception:  # whatever the value's own pickling raises
        return {}
    return state if isinstance(state, dict) else {}


def _is_importable(found: type | FunctionType) -> bool:
    """Would another process get it from its module, and not from a pickle of it?"""
    try:
        module: Any = sys.modules[found.__module__]
        named = functools.reduce(getattr, found.__qualname__.split("."), module)
    except (KeyError, AttributeError):
        return False
    for inside in ("__func__", "fget"):  # a method, or a property
        named = getattr(named, inside, named)
    named = inspect.unwrap(named, stop=lambda each: each is found)
    return named is found and found.__module__ != "__main__"


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


def _joined(hashes: list[str | None]) -> str | None:
    """One hash for several, in whatever order they come."""
    return _hash_of(sorted(set(hashes), key=str))


def _hash_of(parts: Iterable[Any]) -> str | None:
    digest = hashlib.sha256()
    for part in parts:
        if part is None:
            return None
        digest.update(ascii(part).encode() if isinstance(part, str) else part)
        digest.update(b"\0")
    return digest.hexdigest()
