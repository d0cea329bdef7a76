"""What a tournament has of one match so far: its sums, its CSV rows and its first games."""

import os
import tempfile
import zlib
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import IO, Any

import numpy as np

from ripple_env import Replay, Rules
from ripple_env.core.errors import RippleValueError

from ..analysis.mistakes import DECISIONS
from ..storage import migrations
from ..storage.folder import ResumableFolder
from ..storage.json_files import from_json
from . import tally
from .chunk import Chunk, Played
from .findings import WorstMove
from .gamelog import csv_rows
from .totals import Totals

_BLOCK = 2**20
_IDENTITY = ("hashes", "matches", "seed", "games", "mixed", "luck", "analyse")  # of a setup


class MatchRecord:
    """With `kept`, it starts from what is there, and is written there after every chunk.

    CSV rows wait on disk, so memory stays flat: in `kept`, or else in `rows_folder` if given.
    `first` is the match's first chunk.
    """

    def __init__(
        self,
        name: str,
        totals: Totals,
        first: Chunk,
        kept: ResumableFolder | None,
        rows_folder: Path | None,
    ) -> None:
        self.name, self.totals = name, totals
        self._kept, self._rows_folder = kept, rows_folder
        self._rows: IO[bytes] | None = None
        self._rows_size = self._rows_checksum = 0
        self._rows_error: OSError | None = None
        self._games: dict[str, tuple[int, list[str], bytes]] = {}  # seed, names and actions
        if kept is not None and (saved := kept.read(name)) is not None:
            try:
                self._restore(*saved)
            except (KeyError, TypeError, ValueError, OSError) as error:
                raise RippleValueError(f"{kept.path(name)}.* is damaged ({error})") from None
            if not self._is_own(saved.meta, first):
                raise kept.foreign_file_error(name)
        self.reused = self.totals.played

    @property
    def finished(self) -> bool:
        return self.totals.played == self.totals.games

    def add(self, chunk: Chunk, played: Played) -> None:
        for row, actions in played.actions.items():
            names = [chunk.sides[side].label for side in played.sides[row]]
            self._games[f"game{chunk.games[row]}"] = int(chunk.seeds()[row]), names, actions
        if self._kept is not None:
            self._keep_rows(self._kept.path(f"{self.name}.csv"), csv_rows(chunk, played))
        elif self._rows_folder is not None and self._rows_error is None:
            self._spool_rows(csv_rows(chunk, played))
        self.totals.add(chunk, played)
        if self._kept is not None:
            self._kept.write(self.name, *self._state())

    def rows(self) -> Iterator[bytes]:
        if self._rows_error is not None:
            raise self._rows_error
        file = self._rows if self._kept is None else self._kept.path(f"{self.name}.csv").open("rb")
        assert file is not None
        with file:
            file.seek(0)
            for start in range(0, self._rows_size, _BLOCK):
                yield file.read(min(_BLOCK, self._rows_size - start))

    def first_games(self) -> list[bytes]:
        """The actions of the games that are kept whole."""
        return [actions for _, _, actions in self._games.values()]

    def replays(self, rules: Rules) -> Iterator[tuple[str, Replay]]:
        for game, (seed, names, actions) in self._games.items():
            yield f"{self.name}-{game}.json", Replay(rules, seed, tuple(actions), (), tuple(names))

    def close(self) -> None:
        if self._rows is not None:
            self._rows.close()

    def _spool_rows(self, rows: bytes) -> None:
        try:
            if self._rows is None:
                self._rows = tempfile.TemporaryFile(buffering=0, dir=self._rows_folder)  # noqa: SIM115
            self._rows_size += len(rows)
            while rows:
                rows = rows[self._rows.write(rows) :]
        except OSError as error:  # a full disk costs the CSV, and not the tournament
            self._rows_error = error

    def _keep_rows(self, path: Path, rows: bytes) -> None:
        try:
            with path.open("ab") as file:
                file.truncate(self._rows_size)  # a kill may have left rows that no sums count
                file.write(rows)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from None
        self._rows_size += len(rows)
        self._rows_checksum = zlib.crc32(rows, self._rows_checksum)

    def _is_own(self, meta: dict[str, Any], first: Chunk) -> bool:
        """A file of Ripple 0.2 names no setup, but its first game tells its seed and policies."""
        assert self._kept is not None
        seed, names, _ = self._games.get("game0", (None, [], b""))
        return (
            all(self._kept.setup.get(key) == value for key, value in meta.get("setup", {}).items())
            and meta.get("rules", {}).items() <= asdict(first.rules).items()
            and self.totals.played <= self.totals.games
            and seed == first.seeds()[0]
            and set(names) == {side.label for side in first.sides}
        )

    def _state(self) -> tuple[dict[str, Any], dict[str, Any]]:
        assert self._kept is not None
        meta: dict[str, Any] = {
            "setup": {key: self._kept.setup[key] for key in _IDENTITY},
            "rules": self._kept.setup["rules"],
            "played": self.totals.played,
            "rows": [self._rows_size, self._rows_checksum],
            "worst": [asdict(move) for move in self.totals.worst],
            "games": {game: [seed, names] for game, (seed, names, _) in self._games.items()},
        }
        arrays = {name: getattr(self.totals, name) for name in Totals.ARRAYS}
        counted = np.flatnonzero(~np.isnan(self.totals.sums[0, 0]))
        arrays["sums"] = self.totals.sums[..., counted]
        meta["counters"] = [tally.NAMES[index] for index in counted]
        moves = {game: np.frombuffer(value[2], np.uint8) for game, value in self._games.items()}
        return meta, arrays | moves

    def _restore(self, meta: dict[str, Any], arrays: dict[str, Any]) -> None:
        columns = migrations.match_counters(meta, arrays["sums"])
        uncounted = np.full(arrays["sums"].shape[:-1], np.nan)
        arrays["sums"] = np.stack([columns.get(name, uncounted) for name in tally.NAMES], axis=-1)
        for name in Totals.ARRAYS:
            getattr(self.totals, name)[...] = arrays[name].reshape(getattr(self.totals, name).shape)
        self.totals.played = int(meta["played"])
        self.totals.worst = [from_json(WorstMove, move) for move in meta["worst"]]
        self._rows_size, self._rows_checksum = map(int, meta["rows"])
        # These become parts of the replays' file names.
        if list(meta["games"]) != [f"game{number}" for number in range(len(meta["games"]))]:
            raise ValueError("its games are misnamed")
        if any(
            move.kind not in DECISIONS or type(move.move) is not int for move in self.totals.worst
        ):
            raise ValueError("its worst moves are misnamed")
        for game, (seed, names) in meta["games"].items():
            self._games[game] = int(seed), list(names), arrays[game].tobytes()
        checksum = 0
        for block in self.rows():
            checksum = zlib.crc32(block, checksum)
        if checksum != self._rows_checksum:
            raise ValueError("its rows fail their checksum")
