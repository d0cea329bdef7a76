"""What a user's code consists of, by content, so that kept work is never credited to other code."""

import contextlib
import functools
import hashlib
import importlib.metadata
import logging
import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from ripple_env.core.text import printable

from ..provenance import versions
from .files import content_hash, is_installed, version_stamp
from .imports import imports_of, modules_named
from .reads import Reads, read_on_import, unrecorded
from .values import WHOLE, Values

_IN_WORKING_FOLDER = "./"
_MOST_NAMED = 4


class Differences(NamedTuple):
    """The names of files and values."""

    changed: list[str]
    unknown: list[str]  # these cannot be compared


@dataclass(frozen=True)
class Fingerprint:
    """A hash is None where there is no telling what a file or a value holds."""

    root: Path  # the code's own folder
    files: dict[str, str | None]  # by absolute path
    relative: frozenset[str] = frozenset()  # the files that the code finds from the working folder
    written: frozenset[str] = frozenset()  # the code's own outputs, which are none of its `files`
    values: dict[str, str | None] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)

    @classmethod
    @unrecorded()
    def of(
        cls,
        reads: Reads,
        files: Iterable[Path] = (),
        held: Any = None,
        module_globals: bool = False,
    ) -> Self:
        """From what loading the code has read, the files that it was named by, and an object.

        `held` is the object whose values count: see `Values`.
        """
        paths = [os.path.abspath(file) for file in files]  # noqa: PTH100
        root = Path(paths[0]).parent if paths else _folder_of(held)
        values, libraries = {}, set()
        if held is not None:
            walked = Values(held, root, module_globals)
            values = walked.held | walked.in_modules
            for name in walked.modules - {"__main__"}:
                loaded = getattr(sys.modules.get(name), "__file__", None)
                found = [loaded] if loaded else list(map(str, modules_named(name)))
                paths += [each for each in found if not is_installed(each)]
                libraries |= {name.partition(".")[0] for each in found if is_installed(each)}
        hashes, recordings = dict[str, str | None](), [reads]
        while paths:
            if (path := paths.pop()) not in hashes:
                hashes[path] = content_hash(path)
                own, installed = imports_of(Path(path))
                libraries |= installed
                paths += map(str, own)
                if path in read_on_import:
                    recordings.append(read_on_import[path])
                    paths += [each for each in recordings[-1].hashes if each.endswith(".py")]
        fingerprint = cls(root, hashes, values=values, versions=versions() | _versions(libraries))
        for each in recordings:
            fingerprint = fingerprint.after(each)
        # A module may have been imported before the last edit of a file that it read.
        return replace(fingerprint, files={path: content_hash(path) for path in fingerprint.files})

    @property
    def sha256(self) -> str:
        """One hash for it all. That of a lone file is the file's own."""
        files = [(Path(path).name, each) for path, each in self.files.items()]
        parts = sorted((name, each) for name, each in [*files, *self.values.items()] if each)
        return parts[0][1] if len(parts) == 1 else hashlib.sha256(ascii(parts).encode()).hexdigest()

    def after(self, reads: Reads, out: Path | None = None) -> Self:
        """With what the code has read and written since. The files in `out` are ours."""
        outputs = self._outputs(reads)
        written = self.written | {path for path in outputs if version_stamp(path)}
        # A file that is not here was read on another machine, or has been removed already.
        new = {
            path: content if version_stamp(path) else None
            for path, content in reads.hashes.items()
            if path not in outputs and not _is_output(path, out)
        }
        files = {path: each for path, each in (new | self.files).items() if path not in written}
        return replace(self, files=files, relative=self.relative | reads.relative, written=written)

    def edited(self, reads: Reads) -> list[str]:
        """The files that these reads found to differ from what is known of them."""
        outputs = self.written | self._outputs(reads)
        return [
            self._shown(path)
            for path, content in reads.hashes.items()
            if path not in outputs
            and (path in reads.rewritten or self.files.get(path) not in (None, content))
        ]

    def _outputs(self, reads: Reads) -> set[str]:
        """What the code has written. Its own modules are inputs, whoever writes to them."""
        modules = {path for path in self.files if path.endswith(".py")}
        return (reads.written - modules) | (reads.recent - self.files.keys())

    def including(self, kept: "Fingerprint") -> Self:
        """With the files that only came to light as the same code made some kept work."""
        written = self.written | kept.written
        present = {
            path: each for path, each in kept.files.items() if not each or version_stamp(path)
        }
        files = {path: each for path, each in (present | self.files).items() if path not in written}
        return replace(self, files=files, relative=self.relative | kept.relative, written=written)

    @unrecorded()
    def since(self, kept: "Fingerprint") -> Differences:
        """How this code, and the files as they are now, differ from what made some kept work."""
        changed, unknown, written = [], [], self.written | kept.written
        elsewhere = {content for path, content in self.files.items() if path not in kept.files}
        for path, content in kept.files.items():
            only_moved = path not in self.files and content in elsewhere
            if path in written or (content and only_moved):
                continue
            if content is None:
                unknown.append(self._shown(path))
            elif content != (self.files.get(path) or content_hash(path)):
                changed.append(self._shown(path) + " (which is gone)" * (not version_stamp(path)))
        changed += [
            f"{self._shown(path)} (which was not read before)"
            for path, content in self.files.items()
            if path not in kept.files.keys() | written and content not in kept.files.values()
        ]
        # Another Python compiles the same source to other instructions.
        same_python = _minor(self.versions) == _minor(kept.versions)
        for name in sorted(self.values.keys() & kept.values.keys(), key=lambda name: name == WHOLE):
            ours, theirs = self.values[name], kept.values[name]
            if name == WHOLE and (changed or (unknown and not (ours and theirs))):
                continue  # a part of it has been named
            if not (ours and theirs and (same_python or not name.startswith("the code of"))):
                unknown.append(name)
            elif ours != theirs:
                changed.append(name)
        return Differences(changed, unknown)

    def as_json(self) -> dict[str, Any]:
        """Paths are relative to the code's folder or the working folder, so both can move."""
        paths = [*self.files, *self.written]
        return {
            "files": {self._key(path): content for path, content in sorted(self.files.items())},
            "written": sorted(map(self._key, self.written)),
            # Those that the code may name by an absolute path, which stays when its folder moves.
            "outside": {key: path for path in paths if (key := self._key(path)).startswith("..")},
            "values": self.values,
            "versions": self.versions,
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], root: Path) -> Self:
        """`root` is where the code's folder is now."""

        def path_of(key: str) -> str:
            path = os.path.abspath(key if key.startswith(_IN_WORKING_FOLDER) else root / key)  # noqa: PTH100
            return path if version_stamp(path) else stored.get("outside", {}).get(key, path)

        keys, written = dict(stored["files"]), stored.get("written", [])
        return cls(
            root,
            {path_of(key): content for key, content in keys.items()},
            frozenset(
                path_of(key) for key in [*keys, *written] if key.startswith(_IN_WORKING_FOLDER)
            ),
            frozenset(map(path_of, written)),
            dict(stored.get("values", {})),
            dict(stored.get("versions", {})),
        )

    def _key(self, path: str) -> str:
        if path in self.relative and not path.endswith(".py"):
            return _IN_WORKING_FOLDER + os.path.relpath(path)
        return os.path.relpath(path, self.root)

    def _shown(self, path: str) -> str:
        return os.path.relpath(path) if Path(path).is_relative_to(Path.cwd()) else path


def listed(names: Iterable[str]) -> str:
    """The first few of some names, for a message."""
    names = list(dict.fromkeys(names))
    rest = [f"{len(names) - _MOST_NAMED} more"] * (len(names) > _MOST_NAMED)
    *first, last = [*names[:_MOST_NAMED], *rest]
    return f"{', '.join(first)} and {last}" if first else last


def warn_of_unknown(label: str, names: Iterable[str]) -> None:
    logging.getLogger("ripple_agents").warning(
        printable(
            f"Warning: the kept work of {label} is reused, but there is no telling whether this "
            f"is as it was: {listed(names)}. If it is not, choose another --out."
        )
    )


def _folder_of(held: Any) -> Path:
    held = held.func if isinstance(held, functools.partial) else held
    file = getattr(sys.modules.get(getattr(held, "__module__", "")), "__file__", None)
    return Path(file).absolute().parent if file and not is_installed(file) else Path.cwd()


def _is_output(path: str, out: Path | None) -> bool:
    return out is not None and Path(path).is_relative_to(out.absolute()) and path[-3:] != ".py"


def _minor(used: Mapping[str, str]) -> str:
    return used.get("python", "").rpartition(".")[0]


def _versions(libraries: Iterable[str]) -> dict[str, str]:
    found = {}
    for name in sorted(set(libraries) - sys.stdlib_module_names - {"ripple_env", "ripple_agents"}):
        with contextlib.suppress(AttributeError, KeyError):
            try:
                found[name.replace("_", "-")] = importlib.metadata.version(name)
            except ImportError:  # its distribution has another name
                found[name] = str(sys.modules[name].__version__)
    return found
