"""Load an algorithm as an `Entry`, which results can name and workers can rebuild."""

import functools
import hashlib
import importlib
import inspect
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

from ripple_env import __version__
from ripple_env.core.errors import RippleTypeError, RippleValueError
from ripple_env.tasks import SELF_PLAY_TASKS

from ..jobs.shipping import Shipment, pack_for_workers
from ..storage.migrations import ALGORITHM_HASH, algorithm_in_file_names
from ..user_code.code import Code
from ..user_code.files import content_hash
from ..user_code.importing import forget_edited_modules, import_attribute
from ..user_code.sources import Sources, hash_sources, partial_settings, settings_hashes
from .task import Task

Algorithm: TypeAlias = str | Callable[[Task, int], Iterator[Any]]
SINGLE_SEAT = ("maskable-ppo", "ppo", "dqn", "ripple-ppo")
SELF_PLAY = ("maskable-ppo", "ripple-ppo", "td", "alphazero")
BOTH_TRACKS = "ripple-ppo"  # its one module serves both single-seat and self-play tasks
BUILT_IN = tuple(dict.fromkeys(SINGLE_SEAT + SELF_PLAY))
_RESERVED_SUFFIX = re.compile(r" \((reference|earlier code)[^()]*\)$")
_PLAIN = (bool, int, float, str, tuple, list, type(None))


@dataclass(frozen=True)
class Entry:
    """An algorithm in a study: either a `built_in` reference, or a `shipment` of a user's code."""

    name: str
    sources: Sources
    has_user_code: bool
    shipment: Shipment | None = None
    built_in: str | None = None
    settings: dict[str, Any] | None = None  # a partial's keywords, as JSON
    sha256: str | None = None  # of a user's files and settings
    is_named: bool = False  # whether its user chose the name

    @property
    def source(self) -> tuple[Path, str] | None:
        """The file and the attribute that a spec names, however it is spelled."""
        if self.shipment is None or self.shipment.code.file is None or self.is_named:
            return None
        return self.shipment.code.file, self.name.rpartition(":")[2]

    def check_supports(self, task: str) -> None:
        """Check that a built-in algorithm is for this task's track."""
        fitting = SELF_PLAY if task in SELF_PLAY_TASKS else SINGLE_SEAT
        if self.built_in not in (None, *fitting):
            kind, advice = (
                ("self-play", 'add `tasks="self-play"`')
                if self.built_in in SELF_PLAY
                else ("single-seat", f"for self-play there are {', '.join(SELF_PLAY)}")
            )
            raise RippleValueError(
                f"{self.built_in} is for the {kind} tasks, and not for {task}: {advice}"
            )

    def load(self, task: str) -> Any:
        """Return the algorithm's `learn` function for this task."""
        if self.shipment is not None:
            return self.shipment.load()
        return importlib.import_module(reference_module(str(self.built_in), task)).learn


def reference_module(built_in: str, task: str) -> str:
    """Return the name of a reference algorithm's module, without importing it and torch."""
    track = "self_play." if task in SELF_PLAY_TASKS else "single_seat."
    return f"{__package__}.{'' if built_in == BOTH_TRACKS else track}{built_in.replace('-', '_')}"


def load_entries(algorithms: Sequence[Algorithm | Mapping[str, Algorithm]]) -> list[Entry]:
    """Load a study's algorithms, and check that their names are distinct and not reserved."""
    entries, preloaded = [], set(sys.modules)
    for algorithm in algorithms:
        if isinstance(algorithm, Mapping):
            entries += [
                _with_user_name(name, load_entry(value, preloaded))
                for name, value in algorithm.items()
            ]
        else:
            entries.append(load_entry(algorithm, preloaded))
    for entry in entries:
        if re.sub(r"-v\d+$", "", entry.name) in BUILT_IN and entry.name != entry.built_in:
            raise RippleValueError(
                f"{entry.name} is the name of a built-in algorithm: give yours another, as in "
                f'run_study({{"my-{entry.name}": learn}}, ...)'
            )
    names = {entry.name for entry in entries}
    sources = {entry.source or entry.name for entry in entries}
    if min(len(names), len(sources)) < len(entries):
        raise RippleValueError("two of the algorithms have the same name, or are the same function")
    return entries


def _with_user_name(name: str, entry: Entry) -> Entry:
    """Return the entry under a name that its user has chosen."""
    if not isinstance(name, str) or not name.strip() or _RESERVED_SUFFIX.search(name):
        raise RippleValueError(
            f'an algorithm\'s name must be text that does not end in "(reference)" or '
            f'"(earlier code)", not {name!r}'
        )
    return replace(entry, name=name, is_named=True)


def load_entry(algorithm: Algorithm, preloaded: Collection[str] = ()) -> Entry:
    """Load an algorithm, check its signature, and hash its code.

    `preloaded` names the modules that were imported beforehand, for `pack_for_workers`.
    """
    if isinstance(algorithm, str) and algorithm in BUILT_IN:
        sources = Sources(_reference_hashes(algorithm) | settings_hashes(None))
        return Entry(algorithm, sources, has_user_code=False, built_in=algorithm)
    if isinstance(algorithm, str):
        if not all(algorithm.rpartition(":")):
            raise RippleValueError(
                f"unknown algorithm {algorithm!r}: choose from {', '.join(BUILT_IN)}, or give "
                "file.py:function or module:function"
            )
        forget_edited_modules()
        name, code, learn = algorithm, Code.of(algorithm), import_attribute(algorithm)
    elif inspect.isfunction(_unwrap_partial(algorithm)):
        name = _function_label(algorithm)
        code, learn = Code.of_object(algorithm, name), algorithm
    else:
        raise RippleTypeError(
            "an algorithm must be a name, a spec, a function or a functools.partial of one, "
            f"not {algorithm!r}"
        )
    try:
        inspect.signature(learn).bind("task", "seed")
    except (TypeError, ValueError) as error:
        cause = error.__cause__ or error
        raise RippleTypeError(f"{name} must be a function learn(task, seed): {cause}") from None
    sources = hash_sources(algorithm)
    module = getattr(_unwrap_partial(learn), "__module__", None) or ""
    is_reference = module.startswith(f"{__package__}.")  # perhaps with other settings
    reference_hashes = _reference_hashes(
        module.rpartition(".")[2].replace("_", "-") if is_reference else ""
    )
    hashes = settings_hashes(None) | sources.hashes | reference_hashes
    is_plain = all(isinstance(value, _PLAIN) for value in getattr(learn, "keywords", {}).values())
    return Entry(
        name,
        replace(sources, hashes=hashes),
        has_user_code=not (is_reference and is_plain),
        shipment=pack_for_workers(code, learn, preloaded),
        settings=partial_settings(learn),
        sha256=sources.sha256,
    )


def _function_label(algorithm: Any) -> str:
    """Return a function's name, followed by a partial's keywords, as in "learn(rate=2)"."""
    name: str = _unwrap_partial(algorithm).__name__
    settings = [f"{key}={value!r}" for key, value in (partial_settings(algorithm) or {}).items()]
    return f"{name}({', '.join(settings)})" if settings else name


def _reference_hashes(built_in: str) -> dict[str, str]:
    """Return the hashes of a reference algorithm's versioned name, and of its source files.

    They stop a study from pooling its runs with those of other code under the same name. A file's
    key includes Ripple's version, so its hash is compared only within one release, where it detects
    an edit in a checkout. For a user's algorithm, `built_in` is empty, and no file is hashed.
    """
    versioned_name = algorithm_in_file_names(built_in)
    hashes = {ALGORITHM_HASH: hashlib.sha256(versioned_name.encode()).hexdigest()}
    if built_in:
        package = Path(__file__).parent
        files = [*package.rglob(f"{built_in.replace('-', '_')}.py"), *package.glob("kit/*.py")]
        for path in files:
            key = f"{path.relative_to(package).as_posix()} in Ripple {__version__}"
            hashes[key] = content_hash(path)
    return hashes


def _unwrap_partial(algorithm: Any) -> Any:
    return algorithm.func if isinstance(algorithm, functools.partial) else algorithm
