"""The files that a user's code opens, as Python's audit hook reports them.

The hook sees modules, settings and weights alike, but no file that compiled code opens.
"""

import contextlib
import functools
import importlib.util
import os
import sys
import threading
import time
import tokenize
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, Self

from .files import COPIES_PREFIX, content_hash, is_installed, version_stamp

# A file that is opened for update, as `np.memmap` does by default, is an input.
WRITING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
# Whatever these hold is made from something else: by Python, Numba, torch, Triton, or us.
_DERIVED = ("__pycache__", ".nbi", ".nbc", "torchinductor_", ".triton", COPIES_PREFIX)
_SCRIPTS = ("__main__", "__mp_main__")


@dataclass
class Reads:
    """Records what this thread opens, within `with`. All paths are absolute."""

    hashes: dict[str, str | None] = field(default_factory=dict)  # of each file as it was first read
    relative: set[str] = field(default_factory=set)  # those that were named by a relative path
    rewritten: set[str] = field(default_factory=set)  # those that differed at a later read
    written: set[str] = field(default_factory=set)
    # Those that had been written since the recording began. They may be inputs, or the outputs of
    # compiled code, such as `torch.save`.
    recent: set[str] = field(default_factory=set)
    began: int = field(default_factory=time.time_ns)

    def __enter__(self) -> Self:
        _install_hook()
        _this_thread.recorders.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _this_thread.recorders.pop()

    @contextlib.contextmanager
    def in_every_thread(self) -> Iterator[None]:
        """Record the whole process, which must be doing nothing else."""
        _install_hook()
        _in_every_thread.append(self)
        try:
            yield
        finally:
            _in_every_thread.remove(self)

    def add(self, path: str, content: str | None, relative: bool = False) -> None:
        if self.hashes.setdefault(path, content) != content:
            self.rewritten.add(path)
        if relative:
            self.relative.add(path)


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.recorders: list[Reads] = []
        self.paused = False


_this_thread = _ThisThread()
_in_every_thread: list[Reads] = []
# Python imports a module once, so a later recording would miss what it read then.
read_on_import: dict[str, Reads] = defaultdict(Reads)  # by the module's file
read_in_this_process = Reads()


@contextlib.contextmanager
def unrecorded() -> Iterator[None]:
    """For our own looks at a user's files."""
    before, _this_thread.paused = _this_thread.paused, True
    try:
        yield
    finally:
        _this_thread.paused = before


@functools.cache
def _install_hook() -> None:
    sys.addaudithook(_on_event)  # it cannot be removed, so it waits until there is a user's code


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" and event != "os.rename":
        return
    recorders = [*_this_thread.recorders, *_in_every_thread]
    name, writing = (arguments[0], arguments[2] & WRITING) if event == "open" else (arguments[1], 1)
    if recorders and not _this_thread.paused and isinstance(name, str | bytes | os.PathLike):
        with unrecorded():
            _record(os.fsdecode(name), bool(writing), [*recorders, read_in_this_process])


def is_users(path: str) -> bool:
    return not (is_installed(path) or any(mark in path for mark in _DERIVED))


def _record(name: str, writing: bool, recorders: list[Reads]) -> None:
    if name.endswith(".pyc") and not writing:
        with contextlib.suppress(ValueError):
            name = importlib.util.source_from_cache(name)
    path = os.path.abspath(name)  # noqa: PTH100  (a link may later point elsewhere, so it stays)
    if not is_users(path):
        return
    caller = sys._getframe(2)
    if caller.f_code.co_filename == tokenize.__file__:
        return  # only to show a line in a warning or a traceback
    if (importer := _importing_file(caller)) is not None:
        if is_installed(importer):
            return  # a library's own settings
        recorders.append(read_on_import[importer])
    if writing:
        for recorder in recorders:
            recorder.written.add(path)
    elif (stamp := version_stamp(path)) is not None:
        content = content_hash(path)
        for recorder in recorders:
            recorder.add(path, content, relative=not os.path.isabs(name))  # noqa: PTH117
            if recorder.began <= stamp[1] <= time.time_ns() and not path.endswith(".py"):
                recorder.recent.add(path)


def _importing_file(frame: FrameType | None) -> str | None:
    """The file of the module whose import is under way, if one's is."""
    while frame is not None:
        if frame.f_code.co_name == "<module>" and (file := frame.f_globals.get("__file__")):
            return None if frame.f_globals.get("__name__") in _SCRIPTS else str(file)
        frame = frame.f_back
    return None
