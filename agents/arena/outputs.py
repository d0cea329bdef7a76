"""The files that a tournament writes when it ends, however it ends."""

import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ripple_env import Replay, Rules
from ripple_env.core.errors import RippleValueError
from ripple_env.core.files import (
    TEMP_FILE_PATTERN,
    PathLike,
    check_writable,
    is_stream,
    write_atomically,
)

from ..reports import opponents, positions, tournament_page
from ..storage.folder import ERROR_LOG, LOCK_FILE, WORK_FOLDER, remove_temp_files
from ..storage.paths import SETUP_FILE, check_outputs
from . import suites
from .match_record import MatchRecord
from .results import Results

RESULTS_FILE = "results.json"
_WORST_MOVE_FILES = "worst-*.json"
_MAX_NAME_LENGTH = 40  # of a policy, in the name of a replay


@dataclass(frozen=True)
class Outputs:
    """The paths that `evaluate` was given. None means that an output is not wanted."""

    json: Path | None = None
    csv: Path | None = None
    html: Path | None = None
    replays: Path | None = None
    out: Path | None = None

    def check(self, inputs: Sequence[Path]) -> None:
        """Refuse, before any game, whatever could not be written at the end. Nothing is changed."""
        out = self.out and self.out.resolve()
        if out is not None:
            self._check_clear_of_saved_work(out)
        folder_to_make = out if out and not out.exists() else None
        check_outputs(self._files_by_kind(), inputs, folder_to_make)
        if self.replays is not None:
            self._check_replay_folder(self.replays)

    def check_replays(self, records: Sequence[MatchRecord], rules: Rules) -> None:
        """Check that the folder for replays holds only this tournament's own, from before."""
        if self.replays is None:
            return
        own = {replay for record in records for _, replay in record.replays(rules)}
        own |= {move.replay(rules) for record in records for move in record.totals.worst}
        for path in self.replays.glob("*"):
            if not (own and (path.match(TEMP_FILE_PATTERN) or _try_load_replay(path) in own)):
                raise RippleValueError(
                    f"{self.replays} is not empty: choose another folder for replays"
                )

    def prepare(self) -> None:
        """Create the folder for replays, and check that it can be written."""
        if self.replays is not None:
            self.replays.mkdir(parents=True, exist_ok=True)
            remove_temp_files(self.replays)
            check_writable(self.replays / "replay.json")

    @property
    def spool_folder(self) -> Path | None:
        """The folder in which CSV rows can wait until the end, or None if no CSV is wanted."""
        if self.csv is None:
            return None
        return Path(tempfile.gettempdir()) if is_stream(self.csv) else self.csv.resolve().parent

    def write(
        self, results: Results, csv_rows: Iterable[bytes], replays: Iterable[tuple[str, Replay]]
    ) -> list[Exception]:
        """Write each output that can be written, and return the errors of those that cannot."""
        writers: list[tuple[Path | None, Callable[[Path], None]]] = [
            (self.out and self.out / RESULTS_FILE, results.save),
            (self.json, results.save),
            (self.csv, lambda path: write_atomically(path, csv_rows)),
            (self.html, lambda path: write_report(results, path)),
            (self.replays, lambda path: _write_replays(path, [*replays, *_worst_replays(results)])),
        ]
        errors: list[Exception] = []
        for path, write in writers:
            if path is None:
                continue
            try:
                # Another file may have appeared there while the games were being played.
                files = self._files_by_kind().items()
                check_outputs({kind: file for kind, file in files if file == path})
                write(path)
            except (OSError, RippleValueError) as error:
                errors.append(error)
        return errors

    def _files_by_kind(self) -> dict[str, Path | None]:
        return {"results file": self.json, "CSV": self.csv, "report": self.html}

    def _check_clear_of_saved_work(self, out: Path) -> None:
        """Check that no other output would replace a file that the folder `out` needs."""
        reserved = [out / name for name in (SETUP_FILE, LOCK_FILE, WORK_FOLDER, ERROR_LOG)]
        files = [path for path in (self.json, self.csv, self.html) if path and not is_stream(path)]
        for path in filter(None, [*files, self.replays]):
            if any(path.resolve().is_relative_to(place) for place in reserved):
                raise RippleValueError(f"cannot write {path}: `out=` stores its work there")
        for path in filter(None, (self.csv, self.html, self.replays)):
            if path.resolve() == out / RESULTS_FILE:
                raise RippleValueError(f"cannot write {path}: `out=` stores its results there")

    def _check_replay_folder(self, folder: Path) -> None:
        """Check the folder for replays. It must be empty, unless the tournament is resuming."""
        if folder.exists() and not folder.is_dir():
            raise RippleValueError(f"{folder} is a file: `replays=` needs a folder")
        if self.out is not None and folder.resolve() == self.out.resolve():
            raise RippleValueError(
                "`replays=` needs a folder of its own, which may be inside `out=`"
            )
        if self.out is None or not (self.out / SETUP_FILE).exists():
            self.check_replays([], Rules())


def write_report(results: Results, path: PathLike) -> None:
    """Write the results as one self-contained HTML page, in the form that fits their suite."""
    if results.suite in suites.OPPONENTS:
        page = opponents.render_page(results, suites.load_opponent_suite(results.suite))
    elif results.position_scores is not None:
        page = positions.render_page(results)
    else:
        page = tournament_page.render_page(results)
    write_atomically(path, page)


def _write_replays(folder: Path, replays: Iterable[tuple[str, Replay]]) -> None:
    """Save named replays, and delete earlier worst moves that are no longer among the worst."""
    by_name = dict(replays)
    for name, replay in by_name.items():
        replay.save(folder / name)
    for path in folder.glob(_WORST_MOVE_FILES):
        if path.name not in by_name:
            path.unlink()


def _worst_replays(results: Results) -> Iterator[tuple[str, Replay]]:
    """Yield each worst move's game, with a file name that gives its policy, kind and loss."""
    ranks: Counter[str] = Counter()
    for move in results.worst_moves or ():
        policy = _slug(move.policy)[-_MAX_NAME_LENGTH:].strip("-")
        ranks[policy] += 1
        kind = _slug(move.mistake or move.kind)
        name = f"{policy}-{ranks[policy]}-{kind}-lost-{move.loss:.1f}-at-move-{move.move}"
        yield _WORST_MOVE_FILES.replace("*", name), move.replay(Rules(**results.rules))


def _slug(text: str) -> str:
    """Reduce text to lower-case letters, digits and hyphens, for a file name."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower().replace("'", ""))


def _try_load_replay(path: Path) -> Replay | None:
    try:
        return Replay.load(path) if path.is_file() else None
    except (RippleValueError, OSError):
        return None
