"""Pickles of users' objects, which leave the originals unchanged and load without a GPU."""

import contextlib
import copy
import functools
import inspect
import io
import operator
import os
import pickle
import pkgutil
import platform
import random
import sys
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from types import FunctionType, ModuleType
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import cloudpickle
import numpy as np
from numba.core.dispatcher import Dispatcher

from ripple_env.core.errors import RippleValueError

from ..storage.migrations import current_location
from . import secrets
from .errors import join_names
from .files import users_modules

_CLASS_MAKERS = ("_make_skeleton_class", "_make_skeleton_enum")
_TRACKING_ID = -2  # its place among those functions' arguments
# Each process has its own of these. After `from random import choice`, a copy would ignore `seed`.
_SINGLETONS = {
    id(os.environ): "os:environ",
    id(vars(random)["_inst"]): "random:_inst",
    id(vars(np.random.mtrand)["_rand"]): "numpy.random.mtrand:_rand",
}
_PICKLE_START = pickle.PROTO
_MAX_SEARCHED_BYTES = 4096  # longer bytes are data, and are not searched for secrets

# A hook sees every object that is pickled, and may return a persistent id to store in its place.
# It is a context variable so that it also sees a pickle that an object makes of its own parts.
Hook = Callable[[Any], Any]
_hook: ContextVar[Hook | None] = ContextVar("hook", default=None)
_shared_code: WeakValueDictionary[int, Any] = WeakValueDictionary()  # for `copy_object`, by id


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A cloudpickle pickler that keeps process-wide singletons and cached kernels by reference."""

    def reducer_override(self, value: Any) -> Any:
        """Let a class that is pickled by value load as a new class.

        By default, loading it in this process gives the original class the copy's methods. They
        have their own globals, so the user's class would no longer see a changed constant.
        """
        if id(value) in _SINGLETONS:
            return pkgutil.resolve_name, (_SINGLETONS[id(value)],)
        if isinstance(value, Dispatcher) and _is_importable(value):  # or Numba would copy it
            return pkgutil.resolve_name, (f"{value.__module__}:{value.__name__}",)
        torch = sys.modules.get("torch")
        if torch and type(value) is torch.device:
            return device_here, value.__reduce__()[1]
        if torch and value is torch.device:  # `_Unpickler` reads its own name as `device_here`
            return pkgutil.resolve_name, ("torch:device",)
        reduced = super().reducer_override(value)
        if isinstance(reduced, tuple) and getattr(reduced[0], "__name__", "") in _CLASS_MAKERS:
            arguments = list(reduced[1])
            arguments[_TRACKING_ID] = None
            return reduced[0], tuple(arguments), *reduced[2:]
        return reduced


def _is_importable(function: Any) -> bool:
    """Return whether another process can import this function by its module and name."""
    by_value = {"__main__", *cloudpickle.list_registry_pickle_by_value()}
    module = None if function.__module__ in by_value else sys.modules.get(function.__module__)
    return getattr(module, function.__name__, None) is function


class _HookedPickler(_Pickler):
    """A pickler that lets the current hook see, and replace, every object."""

    def persistent_id(self, value: Any) -> Any:
        hook = _hook.get()
        return None if hook is None else hook(value)


class _Unpickler(pickle.Unpickler):
    """An unpickler that restores secrets, follows moved classes and maps missing devices."""

    def persistent_load(self, stored: Any) -> Any:
        if isinstance(stored, int):
            return _shared_code[stored]
        if isinstance(stored, bytes):
            return secrets.restore(stored.decode("latin-1")).encode("latin-1")
        return secrets.restore(stored)

    def find_class(self, module: str, name: str) -> Any:
        value = super().find_class(*current_location(module, name))
        if (module, name) == ("torch.storage", "_load_from_bytes"):
            return _load_torch_storage
        return device_here if (module, name) == ("torch", "device") else value


class Sealed:
    """A wrapper that any unpickler, even the standard one, unpickles with our `loads`.

    The result is the pickled value, or that value's item `key`.
    """

    __slots__ = ("_key", "_pickled")  # SB3 would write the text of a `__dict__` into its zip

    def __init__(self, pickled: bytes, key: str | None = None) -> None:
        self._pickled, self._key = pickled, key

    def __reduce__(self) -> tuple[Any, ...]:
        if self._key is None:
            return loads, (self._pickled,)
        return operator.getitem, (Sealed(self._pickled), self._key)


class RedactedPickle(NamedTuple):
    """A pickle without secrets, with the names of its globals and of the secrets left out."""

    content: bytes
    globals: list[str]
    secrets: list[str]

    def note(self) -> str:
        """Return what a user should know before sharing it, as the end of a sentence, or ""."""
        parts = [f"carry the globals {', '.join(self.globals)}"] if self.globals else []
        if self.secrets:
            parts.append(f"leave out {join_names(self.secrets)}, to be read from the environment")
        return ", and ".join(parts)


def dumps(value: Any) -> bytes:
    """Pickle a value with cloudpickle. Importable modules are referred to by name."""
    pickler = _Pickler if _hook.get() is None else _HookedPickler
    file = io.BytesIO()
    pickler(file).dump(value)
    return file.getvalue()


def dumps_with_hook(value: Any, hook: Hook, dump: Callable[[Any], bytes] = dumps) -> bytes:
    """Pickle a value with `dump`, and call `hook` on every object that is pickled."""
    token = _hook.set(hook)
    try:
        return dump(value)
    finally:
        _hook.reset(token)


def dumps_by_value(value: Any) -> bytes:
    """Pickle a value together with the user's classes, and the globals that they now use."""
    registered = cloudpickle.list_registry_pickle_by_value()
    modules = [
        module
        for name, module in users_modules().items()
        if name == module.__name__ and name not in registered
    ]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return dumps(value)
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def dumps_without_secrets(
    value: Any, dump: Callable[[Any], bytes] = dumps_by_value
) -> RedactedPickle:
    """Pickle a value for a file. One pass finds its secrets, and a second leaves them out."""
    known_secrets, global_names, left_out = dict[str, str](), set[str](), set[str]()

    def find_secrets(part: Any) -> None:
        known_secrets.update(secrets.find_secrets_in(_named_values(part)))
        if type(part) is dict:  # cloudpickle keeps a function's or a module's globals in one
            namespace = part.get("__globals__", part if "__spec__" in part else {})
            global_names.update(name for name, item in namespace.items() if _is_data(name, item))

    def replace_secrets(part: Any) -> str | bytes | None:
        is_header = (
            type(part) is bytes and len(part) < _MAX_SEARCHED_BYTES and part[:1] != _PICKLE_START
        )
        if not (is_header or isinstance(part, str)):
            return None
        text = part.decode("latin-1") if is_header else str.__str__(part)
        redacted = secrets.redact(text, known_secrets)
        if redacted == text:
            return None
        left_out.update(secrets.MARKER.findall(redacted))
        return redacted.encode("latin-1") if is_header else redacted

    dumps_with_hook(value, find_secrets, dump)
    known_secrets |= secrets.environment_secrets()
    content = dumps_with_hook(value, replace_secrets, dump)
    if left_out:  # so that `pickle.load` can still read it
        content = pickle.dumps(Sealed(content))
    return RedactedPickle(content, sorted(global_names), sorted(left_out))


def _named_values(part: Any) -> Iterable[tuple[Any, Any]]:
    """Return (name, value) pairs of a dict, a named tuple, or a closure and its defaults."""
    if isinstance(part, dict):
        return part.items()
    if isinstance(part, tuple):
        return zip(getattr(part, "_fields", ()), part, strict=False)
    values = {}
    if isinstance(part, FunctionType):
        for name, cell in zip(part.__code__.co_freevars, part.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # the cell is empty
                values[name] = cell.cell_contents
        parameters = part.__code__.co_varnames[: part.__code__.co_argcount]
        values |= dict(zip(parameters[::-1], (part.__defaults__ or ())[::-1], strict=False))
    return values.items()


def _is_data(name: str, value: Any) -> bool:
    """Return whether a global is data, as opposed to a module, a class or a function."""
    is_code = isinstance(value, type | ModuleType) or inspect.isroutine(value)
    return not (is_code or name.startswith("__"))


def copy_object(value: Any) -> Any:
    """Make a deep copy that shares its classes and functions, and so their globals."""
    with contextlib.suppress(Exception):  # a module, or a network's output, can only be pickled
        return copy.deepcopy(value)

    def share_code(part: Any) -> int | None:
        if not isinstance(part, type | FunctionType | ModuleType):
            return None
        _shared_code[id(part)] = part
        return id(part)

    return loads(dumps_with_hook(value, share_code))


def loads(pickled: bytes) -> Any:
    """Unpickle what this module pickled. Stored pickles name this function, so it cannot move."""
    return _Unpickler(io.BytesIO(pickled)).load()


def check_python_version(path: object, theirs: str | None) -> None:
    """Check that a pickle's bytecode, from Python version `theirs`, can run on this Python."""
    ours = platform.python_version()
    if theirs and str(theirs).split(".")[:2] != ours.split(".")[:2]:
        raise RippleValueError(
            f"{path} holds code that was compiled by Python {theirs}, which Python {ours} cannot "
            f"run: play it with Python {str(theirs).rpartition('.')[0]}"
        )


def _load_torch_storage(saved: bytes) -> Any:
    """Load a pickled tensor's storage, onto the CPU if its own device is not available."""
    import torch

    def place(storage: Any, device: str) -> Any:
        return None if _is_device_available(device) else storage  # None leaves it to torch

    return torch.load(io.BytesIO(saved), map_location=place, weights_only=False)


def device_here(kind: str, *index: int) -> Any:
    """Return a torch device, or the CPU if it is missing. Stored pickles name this function."""
    import torch

    device = torch.device(kind, *index)
    return device if _is_device_available(str(device)) else torch.device("cpu")


@functools.cache
def _is_device_available(device: str) -> bool:
    """Return whether torch can allocate a tensor on this device."""
    import torch

    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError):
        return False
    return True
