"""What can be seen of a user's code: its files and its values.

That is never all of it, so kept work is reused only if the code also repeats some of that work.
"""

import contextlib
import functools
import hashlib
import importlib.metadata
import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from ..storage.provenance import versions
from .files import content_hash, is_installed, version_stamp
from .imports import imports_of, modules_named
from .reads import Reads, read_on_import, unrecorded
from .values import WHOLE, Values

_IN_WORKING_FOLDER = "./"
_MOST_NAMED = 4
NEWLY_READ = "(which was not read before)"


class Differences(NamedTuple):
    changed: list[str]  # the names of files and values
    unread: list[str]  # files elsewhere that only the kept work names, and so are not opened
    doubtful: list[str]  # values that an upgrade of Ripple may have changed


@dataclass(frozen=True)
class Fingerprint:
    """A hash is None where a file or a value cannot be looked into."""

    root: Path  # the code's own folder
    files: dict[str, str | None]  # by absolute path
    relative: frozenset[str] = frozenset()  # the files that the code finds from the working folder
    written: frozenset[str] = frozenset()  # the code's own outputs, which are none of its `files`
    values: dict[str, str | None] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)

    @classmethod
    @unrecorded()
    def of(cls, reads: Reads, files: Iterable[Path] = (), held: Any = None) -> Self:
        """From what loading the code has read, the files that name it, and an object's values."""
        paths = [Path(os.path.abspath(file)) for file in files]  # noqa: PTH100
        root = paths[0].parent if paths else _folder_of(held)
        values, libraries = None if held is None else Values(held, root), set()
        for name in values.modules - {"__main__"} if values else ():
            loaded = getattr(sys.modules.get(name), "__file__", None)
            for path in [Path(loaded)] if loaded else dict(modules_named(name)):
                if is_installed(str(path)):
                    libraries.add(name.partition(".")[0])
                else:
                    paths.append(path)
        hashes, recordings = dict[str, str | None](), [reads]
        while paths:
            if str(first := paths.pop()) not in hashes:
                own, installed = imports_of(first, root)
                libraries |= installed
                hashes |= dict.fromkeys(map(str, own))
                recordings += [read_on_import[str(item)] for item in own]
                read = (path for recording in recordings for path in recording.hashes)
                paths += [Path(path) for path in read if path.endswith(".py")]
        used = versions() | _versions(libraries)
        fingerprint = cls(root, hashes, values=values.hashes if values else {}, versions=used)
        for recording in recordings:
            fingerprint = fingerprint.after(recording)
        # A module may have been imported before the last edit of a file that it read.
        return replace(fingerprint, files={path: content_hash(path) for path in fingerprint.files})

    @property
    def sha256(self) -> str:
        """One hash for it all. That of a lone file is the file's own."""
        files = [(Path(path).name, value) for path, value in self.files.items()]
        parts = sorted((name, each) for name, each in [*files, *self.values.items()] if each)
        return parts[0][1] if len(parts) == 1 else hashlib.sha256(ascii(parts).encode()).hexdigest()

    def after(self, reads: Reads, out: Path | None = None) -> Self:
        """With what the code has read and written since. The files in `out` are ours."""
        outputs = self._outputs(reads)
        written = self.written | set(filter(version_stamp, outputs))
        new = {
            path: content
            for path, content in reads.hashes.items()
            if path not in outputs | reads.recent
            and version_stamp(path)  # or it is on another machine, or has been removed already
            and not (out and Path(path).is_relative_to(out.absolute()) and path[-3:] != ".py")
        }
        files = {path: value for path, value in (new | self.files).items() if path not in written}
        return replace(self, files=files, relative=self.relative | reads.relative, written=written)

    def edited(self, reads: Reads) -> list[str]:
        """The files that these reads found to differ from what is known of them."""
        outputs = self.written | self._outputs(reads) | (reads.recent - self.files.keys())
        return [
            _shown(path)
            for path, content in reads.hashes.items()
            if path not in outputs
            and (path in reads.rewritten or self.files.get(path) not in (None, content))
        ]

    def _outputs(self, reads: Reads) -> set[str]:
        """What the code has written. Its own modules are inputs, whoever writes to them."""
        return reads.written - {path for path in self.files if path.endswith(".py")}

    @unrecorded()
    def including(self, kept: "Fingerprint") -> Self:
        """With the files that only came to light as the same code made some kept work."""
        written = self.written | kept.written
        present = {path: value for path, value in kept.files.items() if version_stamp(path)}
        files = {
            path: value for path, value in (present | self.files).items() if path not in written
        }
        return replace(self, files=files, relative=self.relative | kept.relative, written=written)

    @unrecorded()
    def since(self, kept: "Fingerprint") -> Differences:
        """How this code, and the files as they are now, differ from what made some kept work."""
        changed, unread, left_out = [], [], set(self.written | kept.written)
        if upgraded := self.versions.get("ripple") != kept.versions.get("ripple"):  # is no edit
            left_out.update(filter(is_installed, [*self.files, *kept.files]))
        moved = {content for path, content in self.files.items() if path not in kept.files}
        for path, content in kept.files.items():
            if path in left_out or not content or (path not in self.files and content in moved):
                continue
            if path not in self.files and not self.is_near(path):
                unread.append(_shown(path))
            elif content != (self.files.get(path) or content_hash(path)):
                changed.append(_shown(path) + ("" if version_stamp(path) else " (which is gone)"))
        changed += [
            f"{_shown(path)} {NEWLY_READ}"
            for path, content in self.files.items()
            if path not in kept.files.keys() | left_out and content not in kept.files.values()
        ]
        # Another Python compiles the same source to other instructions.
        same_python = _minor(self.versions) == _minor(kept.versions)
        values = [
            name
            for name, ours in self.values.items()
            if ours
            and kept.values.get(name) not in (None, ours)
            and (same_python or not name.startswith("the code of"))
        ]
        if upgraded:  # only a value that may hold objects of ours can differ for that reason
            plain = [name for name in values if name.startswith(("the built-in", "the code of"))]
            return Differences(changed + plain, unread, values)
        return Differences(changed + sorted(set(values) - {WHOLE}) or values, unread, [])

    def is_near(self, path: str) -> bool:
        """Is it in a folder that this command has named? A stored path is opened only there."""
        return any(map(Path(path).is_relative_to, (self.root, Path.cwd())))

    def as_json(self) -> dict[str, Any]:
        """Paths are relative to the code's folder or the working folder, so both can move."""
        paths = [*self.files, *self.written]
        return {
            "files": {self.key(path): content for path, content in sorted(self.files.items())},
            "written": sorted(map(self.key, self.written)),
            # Those that the code may name by an absolute path, which stays when its folder moves.
            "outside": {key: path for path in paths if (key := self.key(path)).startswith("..")},
            "values": self.values,
            "versions": self.versions,
        }

    def key(self, path: str) -> str:
        if path in self.relative and not path.endswith(".py"):
            return _IN_WORKING_FOLDER + os.path.relpath(path)
        return os.path.relpath(path, self.root)

    def path_of(self, key: str) -> str:
        return os.path.abspath(key if key.startswith(_IN_WORKING_FOLDER) else self.root / key)  # noqa: PTH100

    def of_kept_work(self, stored: Mapping[str, Any]) -> "Fingerprint":
        """From `as_json`, given that the code's folder is now this one's."""

        def found(key: str) -> str:
            if version_stamp(path := self.path_of(key)):
                return path
            return os.path.abspath(str(stored.get("outside", {}).get(key, path)))  # noqa: PTH100

        keys, written = dict(stored["files"]), stored.get("written", [])
        return Fingerprint(
            self.root,
            {found(key): content for key, content in keys.items()},
            frozenset(
                found(key) for key in [*keys, *written] if key.startswith(_IN_WORKING_FOLDER)
            ),
            frozenset(map(found, written)),
            dict(stored.get("values", {})),
            dict(stored.get("versions", {})),
        )


def listed(names: Iterable[str]) -> str:
    """The first few of some names, for a message."""
    names = list(dict.fromkeys(names))
    if len(names) > _MOST_NAMED:
        names[_MOST_NAMED:] = [f"{len(names) - _MOST_NAMED} more"]
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last


def _shown(path: str) -> str:
    return os.path.relpath(path) if Path(path).is_relative_to(Path.cwd()) else path


def _folder_of(held: Any) -> Path:
    held = held.func if isinstance(held, functools.partial) else held
    file = getattr(sys.modules.get(getattr(held, "__module__", "")), "__file__", None)
    return Path(file).absolute().parent if file and not is_installed(file) else Path.cwd()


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
