"""Starting a kept run again, to see whether an algorithm is still the one that made it."""

import contextlib
import hashlib
import os
import shutil
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..storage.provenance import round_alike, rounding
from ..user_code.files import content_hash, is_installed
from ..user_code.fingerprint import NEWLY_READ, Fingerprint, listed
from ..user_code.reads import WRITING, Reads, is_users, unrecorded

_FEWEST_POINTS, _SECONDS = 2, 2.0  # after both, a run that has repeated so far is left
_HINT_DIGITS = 6  # a variable may hold a secret, of which this tells too little
_STANDARD_FRAMES = ("<frozen os>", "<frozen _collections_abc>", os.__file__)


@dataclass(frozen=True)
class KeptRun:
    """What a run that is started again is compared with."""

    curve: Sequence[Mapping[str, Any]]
    spread: float  # of the first margins of the algorithm's seeds on this task
    rounding: Mapping[str, str] | None  # Ripple 0.3 kept none
    fingerprint: Fingerprint | None  # Ripple 0.2 kept none
    hints: Mapping[str, str | None]

    def doubts(self, ours: Fingerprint, reads: Reads) -> list[str]:
        """What may or may not matter, and is not as it was. Then all of the run has to repeat."""
        if self.fingerprint is None:
            return []
        found = ours.after(reads).since(self.fingerprint)
        hinted = [key for key, value in self.hints.items() if _hint(key, ours) != value]
        return hinted + found.unread + found.doubtful

    def has_seen_enough(
        self, curve: Sequence[Mapping[str, Any]], began: float, ours: Fingerprint, reads: Reads
    ) -> bool:
        if len(curve) >= len(self.curve):  # its last point is from a longer test
            return len(curve) > len(self.curve)
        if self._first_difference(curve) is not None:
            return len(curve) >= _FEWEST_POINTS
        is_brief = len(curve) < _FEWEST_POINTS or time.monotonic() - began < _SECONDS
        return not (is_brief or self.fingerprint is None or self.doubts(ours, reads))

    def verdict(
        self, curve: Sequence[Mapping[str, Any]], is_whole: bool, ours: Fingerprint, reads: Reads
    ) -> str | None:
        """Why the run cannot be said to repeat, if it cannot."""
        reads = replace(reads, recent=reads.recent | set(map(ours.path_of, self.hints)))
        changed = ours.after(reads).since(self.fingerprint).changed if self.fingerprint else []
        if self.rounding is None:  # Ripple 0.3 saw fewer of the files
            changed = [name for name in changed if not name.endswith(NEWLY_READ)]
        if changed:
            return f"{listed(changed)} changed"
        at = self._first_difference(curve)
        if at is None and (not is_whole or len(curve) == len(self.curve)):
            return None
        is_exact = self.rounding is not None and round_alike(
            rounding() | ours.versions, self.rounding
        )
        # Another processor or library rounds otherwise, which changes a run as another seed would.
        pairs = list(zip(curve, self.curve, strict=False))
        far = [index for index, pair in enumerate(pairs) if not self._are_close(*pair)]
        if not (is_exact or far):
            doubts = self.doubts(ours, reads) if self.rounding else []
            if not doubts:
                return None
            return (
                f"this machine rounds otherwise, so there is no telling if {listed(doubts)} matters"
            )
        if at is None:
            return "it now yields other policies"
        now, then = pairs[at if is_exact else far[0]]
        return (
            f"it now has {now['margin']:+.2f} after {now['steps']:,} steps, where it had "
            f"{then['margin']:+.2f} after {then['steps']:,}. So a variable or a file that it "
            "depends on has changed, or else it learns by unseeded chance"
        )

    def _first_difference(self, curve: Sequence[Mapping[str, Any]]) -> int | None:
        for index, (now, then) in enumerate(zip(curve, self.curve, strict=False)):
            if any(now[key] != then[key] for key in ("steps", "margin")):
                return index
        return None

    def _are_close(self, *points: Mapping[str, Any]) -> bool:
        noise = sum(point["margin_ci"][1] - point["margin"] for point in points)
        return bool(abs(points[0]["margin"] - points[1]["margin"]) <= noise + self.spread)


def hints_of(variables: set[str], ours: Fingerprint, reads: Reads) -> dict[str, str | None]:
    """The variables that a run has read, and the files that changed before it read them."""
    hints = {f"${name}": _hint(f"${name}", ours) for name in sorted(variables)}
    recent = filter(os.path.isfile, sorted(reads.recent - reads.written))
    return hints | {ours.after(reads).key(path): reads.hashes[path] for path in recent}


@unrecorded()
def _hint(key: str, ours: Fingerprint) -> str | None:
    if key.startswith("$"):
        return hashlib.sha256(ascii(os.getenv(key[1:])).encode()).hexdigest()[:_HINT_DIGITS]
    return content_hash(path) if ours.is_near(path := ours.path_of(key)) else None


@contextlib.contextmanager
def watching_variables(names: set[str]) -> Iterator[None]:
    """Within this, the environment variables that a user's own code reads are added to `names`."""
    plain: Any = type(os.environ)

    class Watched(plain):  # type: ignore[misc]
        def __getitem__(self, name: str) -> Any:
            frame = sys._getframe(1)
            while frame.f_back and frame.f_code.co_filename in _STANDARD_FRAMES:
                frame = frame.f_back
            if not is_installed(frame.f_code.co_filename):
                names.add(name)
            return super().__getitem__(name)

    os.environ.__class__ = Watched
    try:
        yield
    finally:
        os.environ.__class__ = plain


class OutputGuard:
    """A run that is started again must not leave its early files in place of its finished ones.

    Each is copied before it is changed, and put back at the end. After a kill the copy is still
    there, for the next check to put back.
    """

    def __init__(self) -> None:
        self._copies: dict[Path, Path | None] = {}
        self._is_on = False

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        sys.addaudithook(self._on_event)
        self._is_on, torch = True, sys.modules.get("torch")
        if torch is not None:  # its `save` opens files in C++, which the hook cannot see
            save = torch.save
            vars(torch)["save"] = lambda obj, f, *more, **keywords: (
                self._protect(f) or save(obj, f, *more, **keywords)
            )
        try:
            yield
        finally:
            self._is_on = False
            if torch is not None:
                vars(torch)["save"] = save
            with unrecorded():
                for path, copy in self._copies.items():
                    with contextlib.suppress(OSError):
                        copy.replace(path) if copy else path.unlink()

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self._is_on and event == "open" and arguments[2] & (WRITING | os.O_RDWR):
            self._protect(arguments[0])
        elif self._is_on and event == "os.rename":
            self._protect(arguments[0])
            self._protect(arguments[1])
        elif self._is_on and event == "os.remove" and arguments[1] in (None, -1):
            self._protect(arguments[0])

    @unrecorded()
    def _protect(self, name: object) -> None:
        if not isinstance(name, str | bytes | os.PathLike):
            return
        path = Path(os.path.realpath(os.fsdecode(name)))
        copy = path.with_name(f".{path.name}.before-check")
        if path in self._copies or not is_users(str(path)):
            return
        self._is_on = False  # the copying is no output
        try:
            if path.is_file() and not copy.exists():
                Path(shutil.copy2(path, copy.with_suffix(".part"))).replace(copy)
            if copy.exists() or not path.exists():
                self._copies[path] = copy if copy.exists() else None
        finally:
            self._is_on = True
