"""Sending a user's code to a worker process, which must see what its parent sees.

A worker imports the user's modules afresh. So it is given the parent's `sys.argv` first, and then
the parent's value of each global and class attribute that comes out differently there.
"""

import contextlib
import dis
import hashlib
import importlib
import re
import sys
import uuid
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from numba.core.dispatcher import Dispatcher

from ripple_env.core.errors import RippleValueError
from ripple_env.core.types import Array

from ..user_code import pickling
from ..user_code.code import Code
from ..user_code.errors import join_names
from ..user_code.files import FILE_MODULES, users_modules
from ..user_code.imports import source_files
from ..user_code.sources import repr_without_addresses
from .job import Job
from .processes import Workers

_FUNCTION_PARTS = ("__code__", "__defaults__", "__kwdefaults__")
_CONTAINER_OR_OBJECT = re.compile(r"[<\[{]|set\(")  # matches the start of its `repr`
_loaded: dict[str, Any] = {}  # in a worker, by shipment
_restored: dict[str, bool] = {}  # in a worker, by module: whether any of its values differed


@dataclass(frozen=True)
class Shipment(Job):
    """A user's code, together with the values that its modules have in the parent process.

    Attributes:
        code: The policy, the algorithm or the training request.
        argv: The parent's `sys.argv`.
        summaries: For each module, a `_summarise_value` of each of its values, by their dotted
            names.
        values: One pickle of all those values that can be pickled, by module and name.
    """

    code: Code
    argv: list[str]
    summaries: dict[str, dict[str, dict[str, str]]]
    values: bytes
    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    def load(self) -> Any:
        """Load the code, once in each process, so that its globals last from job to job."""
        if self.id not in _loaded:
            self._restore_state()
            if any(map(_restored.get, self.summaries)) and not self.code.originals_are_unchanged():
                # The copy of the code would run, and it has modules of its own.
                raise RippleValueError(f"{self.code.spec} was edited while the command was running")
            _loaded[self.id] = self.code.load()
        return _loaded[self.id]

    def _restore_state(self) -> None:
        """Import the user's modules, and overwrite each value that differs from the parent's."""
        sys.argv[:] = self.argv
        modules = {}
        for name in [name for name in self.summaries if name not in _restored]:
            with contextlib.suppress(ImportError):  # a cluster's machine may have only the copy
                modules[name] = importlib.import_module(name)
        differing = [
            (name, path)
            for name, module in modules.items()
            for path in _differing_names(self.summaries[name], dict(_module_values(module, name)))
        ]
        values = pickling.loads(self.values) if differing else {}
        missing = [path for name, path in differing if (name, path) not in values]
        if missing:
            raise RippleValueError(
                f"Cannot use a worker process: {join_names(missing)} cannot be pickled, and a "
                "worker would have another value. Make it in a function, under functools.cache."
            )
        _restored.update(dict.fromkeys(modules, False))
        for name, path in differing:
            *owners, attribute = path.split(".")
            owner = modules[name]
            for part in owners:
                owner = vars(owner)[part]
            setattr(owner, attribute, values[name, path])
            _restored[name] = True

    def run(self, status: Array) -> None:
        """Restore the state and do nothing else, as a test that a worker can use the shipment."""
        self._restore_state()


def pack_for_workers(
    code: Code, original: Any, preloaded: Collection[str], files: Iterable[Path] = ()
) -> Shipment:
    """Pack a user's code for workers, or refuse if they could not see what this process sees.

    Args:
        code: What the workers are to load.
        original: The object that the code stands for in this process.
        preloaded: The modules that were imported before the command began. Only these can have
            been changed since their import, so only their values are sent.
        files: The files of any other modules that the workers will import.
    """
    modules, mentioned = users_modules(), set[str]()

    def note_modules(part: Any) -> None:
        if isinstance(part, ModuleType):
            mentioned.add(part.__name__)
        elif isinstance(part, type | FunctionType | Dispatcher):
            mentioned.add(part.__module__)
        elif isinstance(part, CodeType):  # a function may import inside its body
            steps = dis.get_instructions(part)
            mentioned.update(step.argval for step in steps if step.opname == "IMPORT_NAME")

    if code.pickled is not None:
        pickling.dumps_with_hook(original, note_modules)
    reached = {*code.paths.values(), *files}
    summaries: dict[str, dict[str, dict[str, str]]] = {}
    values = {}
    unvisited = dict(modules)
    # Visiting a module may reach more files, and its values may mention more modules.
    while True:
        to_visit = [
            name
            for name, module in unvisited.items()
            if name in mentioned or Path(str(module.__file__)) in reached
        ]
        if not to_visit:
            break
        for name in to_visit:
            module = unvisited.pop(name)
            reached |= source_files(module).keys()
            summaries[name] = {}
            if name not in preloaded:
                continue
            for path, value in _module_values(module, name):
                summary = _summarise_value(value, note_modules)
                if "pickle" in summary:
                    values[name, path] = value
                # In a module that was loaded from a file spec, only the file's own code can have
                # set an unpicklable value, and it will do the same in the worker.
                if "pickle" in summary or not name.startswith(FILE_MODULES):
                    summaries[name][path] = summary
    in_import_order = {name: summaries[name] for name in modules if summaries.get(name)}
    shipment = Shipment(code, list(sys.argv), in_import_order, pickling.dumps(values))
    if len(values) < sum(map(len, summaries.values())):
        with contextlib.closing(Workers()) as workers:
            workers.run(shipment)
    return shipment


def _module_values(owner: Any, module: str, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted name and value of each global, class attribute and function part."""
    for name, value in list(vars(owner).items()):
        is_function, path = isinstance(value, FunctionType), prefix + name
        is_descriptor = prefix and hasattr(type(value), "__get__")  # such as a property
        if (name.startswith(("__", "_abc_")) or is_descriptor) and not is_function:
            continue
        is_code = is_function or isinstance(value, type)
        if not (is_code and (value.__module__, value.__qualname__) == (module, path)):
            yield path, value
        elif is_function:
            yield from ((f"{path}.{part}", getattr(value, part)) for part in _FUNCTION_PARTS)
        else:
            yield from _module_values(value, module, f"{path}.")


def _summarise_value(value: Any, hook: pickling.Hook = lambda part: None) -> dict[str, str]:
    """Return what is compared of a value: its pickle's hash, or else the `repr` of its settings."""
    try:
        pickled = pickling.dumps_with_hook(value, hook)
    except Exception:  # whatever the value's own pickling raises
        # Its settings count, but not its queues, locks and caches, which change as it is used.
        attributes = getattr(value, "__dict__", {}).items()
        texts = {name: repr_without_addresses(held) for name, held in attributes}
        settings = {
            name: text for name, text in texts.items() if not _CONTAINER_OR_OBJECT.match(text)
        }
        return settings | {"": repr_without_addresses(value)}
    return {"pickle": hashlib.sha256(pickled).hexdigest(), "": "it can be pickled"}


def _differing_names(summaries: dict[str, dict[str, str]], values: dict[str, Any]) -> Iterator[str]:
    """Yield the names whose values in this process do not match the parent's summaries."""
    for path, theirs in summaries.items():
        ours = _summarise_value(values[path]) if path in values else {"": "absent"}
        if any(ours.get(key, theirs[key]) != theirs[key] for key in theirs):
            yield path
