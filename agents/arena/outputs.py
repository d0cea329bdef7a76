"""The files that a tournament writes when it ends, however it ends."""

import functools
import itertools
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ripple_env import Replay, Rules
from ripple_env.core.errors import RippleValueError
from ripple_env.core.files import TEMP_FILE_PATTERN, check_writable, is_stream, write_atomically

from ..storage.folder import ERROR_LOG, LOCK_FILE, WORK_FOLDER, remove_temp_files
from ..storage.paths import SETUP_FILE, check_outputs
from . import habit_suite, worst
from .gamelog import HEADING
from .habit_report import write_page
from .match_record import MatchRecord
from .report import write_report
from .results import Results

RESULTS_FILE = "results.json"


@dataclass(frozen=True)
class Outputs:
    json: Path | None
    csv: Path | None
    html: Path | None
    replays: Path | None
    out: Path | None

    def check(self, inputs: Sequence[Path]) -> None:
        """Refuse, before any game, what could not be written at the end. It changes nothing."""
        files = [path for path in (self.json, self.csv, self.html) if path and not is_stream(path)]
        out = self.out and self.out.resolve()
        own = (
            [out / name for name in (SETUP_FILE, LOCK_FILE, WORK_FOLDER, ERROR_LOG)] if out else []
        )
        for path in [*files, *filter(None, [self.replays])]:
            if any(path.resolve().is_relative_to(item) for item in own):
                raise RippleValueError(f"cannot write {path}: --out keeps its work there")
        for path in filter(None, (self.csv, self.html, self.replays)):
            if out and path.resolve() == out / RESULTS_FILE:
                raise RippleValueError(f"cannot write {path}: --out keeps its results there")
        folder_to_make = out if out and not out.exists() else None
        check_outputs(self._by_kind(), inputs, folder_to_make)
        if self.replays is not None:
            self._check_place_for_replays(self.replays)

    def _by_kind(self) -> dict[str, Path | None]:
        return {"results file": self.json, "CSV": self.csv, "report": self.html}

    def _check_place_for_replays(self, folder: Path) -> None:
        if folder.exists() and not folder.is_dir():
            raise RippleValueError(f"{folder} is a file: --replays needs a folder")
        if self.out is not None and folder.resolve() == self.out.resolve():
            raise RippleValueError("--replays needs a folder of its own, which may be inside --out")
        if self.out is None or not (self.out / SETUP_FILE).exists():
            self.check_replays([], Rules())

    def check_replays(self, records: Sequence[MatchRecord], rules: Rules) -> None:
        """The folder for replays may hold only those that an earlier command of this one wrote."""
        own = {replay for record in records for _, replay in record.replays(rules)}
        own |= {move.replay(rules) for record in records for move in record.totals.worst}
        for path in self.replays.glob("*") if self.replays else ():
            if not (own and (path.match(TEMP_FILE_PATTERN) or _replay_in(path) in own)):
                raise RippleValueError(
                    f"{self.replays} is not empty: choose another folder for replays"
                )

    def prepare(self) -> None:
        if self.replays is not None:
            self.replays.mkdir(parents=True, exist_ok=True)
            remove_temp_files(self.replays)
            check_writable(self.replays / "replay.json")

    @property
    def rows_folder(self) -> Path | None:
        """Where the CSV's rows can wait."""
        if self.csv is None:
            return None
        return Path(tempfile.gettempdir()) if is_stream(self.csv) else self.csv.resolve().parent

    def write(
        self, results: Results, records: Sequence[MatchRecord], rules: Rules
    ) -> list[Exception]:
        """Write all that can be written, for the finished matches. Return what went wrong."""
        finished = [record for record in records if record.finished]
        rows = itertools.chain([HEADING], *(record.rows() for record in finished))

        def write_replays(folder: Path) -> None:
            first_games = (record.replays(rules) for record in finished)
            replays = dict(itertools.chain(*first_games, worst.replays(results)))
            for name, replay in replays.items():
                replay.save(folder / name)
            for path in folder.glob(worst.FILES):
                if (
                    path.name not in replays
                ):  # it has lost its rank since this tournament carried on
                    path.unlink()

        write = write_page if results.suite in habit_suite.OPPONENTS else write_report
        page = functools.partial(write, results)
        return self.write_files(results, rows, page, (self.replays, write_replays))

    def write_files(
        self,
        results: Results,
        rows: Iterable[bytes],
        page: Callable[[Path], None],
        *others: tuple[Path | None, Callable[[Path], None]],
    ) -> list[Exception]:
        writers: list[tuple[Path | None, Callable[[Path], None]]] = [
            (self.out and self.out / RESULTS_FILE, results.save),
            (self.json, results.save),
            (self.csv, lambda path: write_atomically(path, rows)),
            (self.html, page),
            *others,
        ]
        errors: list[Exception] = []
        for path, write in writers:
            try:
                if path is not None:
                    # Another file may have appeared there while the games were being played.
                    check_outputs({kind: at for kind, at in self._by_kind().items() if at == path})
                    write(path)
            except (OSError, RippleValueError) as error:
                errors.append(error)
        return errors


def _replay_in(path: Path) -> Replay | None:
    try:
        return Replay.load(path) if path.is_file() else None
    except (RippleValueError, OSError):
        return None
