"""Pickles of users' objects, which leave the originals alone and load on a machine with no GPU."""

import functools
import io
import pickle
import pkgutil
import platform
import sys
from typing import Any

import cloudpickle

from ripple_env.core.errors import BadValue

from ..storage.migrations import present_home
from . import users_modules

_CLASS_MAKERS = ("_make_skeleton_class", "_make_skeleton_enum")
_TRACKING_ID = -2  # its place among those functions' arguments


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        """Let a class that is pickled by value load as a new class.

        By default, loading it in this process gives the original class the copy's methods. They
        have their own globals, so the user's class would no longer see a changed constant.
        """
        if (torch := sys.modules.get("torch")) and type(value) is torch.device:
            return device_here, value.__reduce__()[1]
        if torch and value is torch.device:  # in older pickles, its own name makes a device
            return pkgutil.resolve_name, ("torch:device",)
        reduced = super().reducer_override(value)
        if isinstance(reduced, tuple) and getattr(reduced[0], "__name__", "") in _CLASS_MAKERS:
            arguments = list(reduced[1])
            arguments[_TRACKING_ID] = None
            return reduced[0], tuple(arguments), *reduced[2:]
        return reduced


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(*present_home(module, name))
        if (module, name) == ("torch.storage", "_load_from_bytes"):
            return _torch_storage
        return device_here if (module, name) == ("torch", "device") else found


def dumps(value: Any) -> bytes:
    _Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


def self_contained(value: Any) -> bytes:
    """A pickle that holds the user's classes too, and the globals that they now use."""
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


def loads(pickled: bytes) -> Any:
    return _Unpickler(io.BytesIO(pickled)).load()


def check_python(path: object, theirs: str | None) -> None:
    """For a pickle that holds compiled code."""
    if theirs and str(theirs).split(".")[:2] != (ours := platform.python_version()).split(".")[:2]:
        raise BadValue(
            f"{path} holds code that was compiled by Python {theirs}, which Python {ours} cannot "
            f"run: play it with Python {str(theirs).rpartition('.')[0]}"
        )


def _torch_storage(saved: bytes) -> Any:
    import torch

    def place(storage: Any, device: str) -> Any:
        return None if _is_here(device) else storage  # None leaves it to torch

    return torch.load(io.BytesIO(saved), map_location=place, weights_only=False)


def device_here(kind: str, *index: int) -> Any:
    """Stored pickles name this function."""
    import torch

    device = torch.device(kind, *index)
    return device if _is_here(str(device)) else torch.device("cpu")


@functools.cache
def _is_here(device: str) -> bool:
    import torch

    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError):
        return False
    return True
