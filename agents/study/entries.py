"""An algorithm in a form that can be named in results and sent to another machine."""

import functools
import hashlib
import importlib
import inspect
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

from ripple_env.core.errors import BadType, BadValue
from ripple_env.tasks import SELF_PLAY_TASKS

from ..storage.migrations import algorithm_in_file_names
from ..user_code import forget_edited_modules
from ..user_code.code import Code
from ..user_code.fingerprint import Fingerprint
from ..user_code.reads import Reads
from .task import Task

Algorithm: TypeAlias = str | Callable[[Task, int], Iterator[Any]]
SINGLE_SEAT = ("maskable-ppo", "ppo", "dqn", "ripple-ppo")
SELF_PLAY = ("maskable-ppo", "ripple-ppo", "td", "alphazero")
BOTH_TRACKS = "ripple-ppo"  # one file serves them
BUILT_IN = tuple(dict.fromkeys(SINGLE_SEAT + SELF_PLAY))
_OUR_MARKS = re.compile(r" \((reference|earlier code)[^()]*\)$")
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


@dataclass(frozen=True)
class Entry:
    name: str
    fingerprint: Fingerprint
    code: Code | None = None
    built_in: str | None = None
    settings: dict[str, Any] | None = None  # a partial's keywords, as JSON
    is_named: bool = False  # by its user

    @property
    def source(self) -> tuple[Path, str] | None:
        """The file and the attribute that a spec names, however it is spelled."""
        if self.code is None or self.code.file is None or self.is_named:
            return None
        return self.code.file, self.name.rpartition(":")[2]

    def check_fits(self, task: str) -> None:
        fitting = SELF_PLAY if task in SELF_PLAY_TASKS else SINGLE_SEAT
        if self.built_in not in (None, *fitting):
            kind, advice = (
                ("self-play", "add --tasks self-play")
                if self.built_in in SELF_PLAY
                else ("single-seat", f"for self-play there are {', '.join(SELF_PLAY)}")
            )
            raise BadValue(f"{self.built_in} is for the {kind} tasks, and not for {task}: {advice}")

    def load(self, task: str) -> Any:
        if self.code is not None:
            return self.code.load()
        return importlib.import_module(module_of(str(self.built_in), task)).learn


def module_of(built_in: str, task: str) -> str:
    """A reference algorithm's module, by name, since it imports torch."""
    track = "self_play." if task in SELF_PLAY_TASKS else "single_seat."
    return f"{__package__}.{'' if built_in == BOTH_TRACKS else track}{built_in.replace('-', '_')}"


def entries_for(algorithms: Sequence[Algorithm | Mapping[str, Algorithm]]) -> list[Entry]:
    """Load each algorithm once, to prove that it loads, and describe it."""
    entries = []
    for each in algorithms:
        if isinstance(each, Mapping):
            entries += [_named(name, algorithm) for name, algorithm in each.items()]
        else:
            entries.append(entry_for(each))
    for entry in entries:
        if re.sub(r"-v\d+$", "", entry.name) in BUILT_IN and entry.name != entry.built_in:
            raise BadValue(
                f"{entry.name} is the name of a built-in algorithm: give yours another, as in "
                f'run_study({{"my-{entry.name}": learn}}, ...)'
            )
    names, sources = (
        {entry.name for entry in entries},
        {entry.source or entry.name for entry in entries},
    )
    if min(len(names), len(sources)) < len(entries):
        raise BadValue("two of the algorithms have the same name, or are the same function")
    return entries


def _named(name: str, algorithm: Algorithm) -> Entry:
    if not isinstance(name, str) or not name.strip() or _OUR_MARKS.search(name):
        raise BadValue(
            f'an algorithm\'s name must be text that does not end in "(reference)" or '
            f'"(earlier code)", not {name!r}'
        )
    entry = entry_for(algorithm)
    if entry.built_in not in (None, name):  # so that the name cannot pass to another unnoticed
        values: dict[str, str | None] = {
            "the built-in algorithm": hashlib.sha256(
                algorithm_in_file_names(entry.name).encode()
            ).hexdigest()
        }
        entry = replace(entry, fingerprint=replace(entry.fingerprint, values=values))
    return replace(entry, name=name, is_named=True)


def entry_for(algorithm: Algorithm) -> Entry:
    if isinstance(algorithm, str) and algorithm in BUILT_IN:
        return Entry(algorithm, Fingerprint.of(Reads(), _files_of(algorithm)), built_in=algorithm)
    reads = Reads()
    if isinstance(algorithm, str):
        if not all(algorithm.rpartition(":")):
            raise BadValue(
                f"unknown algorithm {algorithm!r}: choose from {', '.join(BUILT_IN)}, or give "
                "file.py:function or module:function"
            )
        forget_edited_modules()
        with reads:
            name, code = algorithm, Code.of(algorithm)
        learn = code.load()
        fingerprint = Fingerprint.of(reads, filter(None, [code.file]), code.pickled and learn)
    elif inspect.isfunction(function := _inside_partial(algorithm)):
        given = [f"{key}={value!r}" for key, value in (_settings(algorithm) or {}).items()]
        name = function.__name__ + (f"({', '.join(given)})" if given else "")
        code = Code.of_object(algorithm, name)
        learn, file = algorithm, Path(inspect.getfile(inspect.unwrap(function)))
        is_ours = file.is_relative_to(Path(__file__).parent)  # a reference, given other settings
        fingerprint = Fingerprint.of(reads, [file] if is_ours else [], learn)
    else:
        raise BadType(
            "an algorithm must be a name, a spec, a function or a functools.partial of one, "
            f"not {algorithm!r}"
        )
    try:
        inspect.signature(learn).bind("task", "seed")
    except (TypeError, ValueError) as error:
        cause = error.__cause__ or error
        raise BadType(f"{name} must be a function learn(task, seed): {cause}") from None
    return Entry(name, fingerprint, code, settings=_settings(learn))


def _files_of(built_in: str) -> list[Path]:
    """Its own source, which someone may have edited in a checkout."""
    here = Path(__file__).parent
    return sorted([*here.rglob(f"{built_in.replace('-', '_')}.py"), *here.glob("kit/*.py")])


def _inside_partial(algorithm: Any) -> Any:
    return algorithm.func if isinstance(algorithm, functools.partial) else algorithm


def _settings(algorithm: Any) -> dict[str, Any] | None:
    """A partial's keywords. A value that JSON cannot hold is recorded as text."""

    def plain(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else _ADDRESS.sub("", repr(value))

    def recorded(value: Any) -> Any:
        try:
            return json.loads(json.dumps(value, default=plain, allow_nan=False))
        except (TypeError, ValueError):  # such as infinity, or a dict whose keys are tuples
            return _ADDRESS.sub("", repr(value))

    if not isinstance(algorithm, functools.partial):
        return None
    return {key: recorded(value) for key, value in sorted(algorithm.keywords.items())}
