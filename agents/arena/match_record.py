"""The saved state of one match: its sums, its CSV rows and its first games."""

import csv
import io
import itertools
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
from ..reports.tables import CSV_BOM, escape_for_csv
from ..storage import migrations
from ..storage.folder import ResumableFolder
from ..storage.json_files import from_json
from . import tally
from .findings import WorstMove
from .schedule import Chunk
from .tally import ChunkResult
from .totals import Totals

CSV_HEADER = (
    f"{CSV_BOM}policy,opponent,game,seed,seat,rounds,policy_total,opponent_total,win,luck\r\n"
).encode()
_BLOCK_BYTES = 2**20
# Of the folder's setup.
_IDENTIFYING_KEYS = ("hashes", "matches", "seed", "games", "mixed", "luck", "analyse")


class MatchRecord:
    """Everything that a tournament has of one match so far.

    With a `folder`, it starts from what is saved there, and saves itself after every chunk. CSV
    rows wait on disk, so that memory stays flat: in `folder`, or else in `spool_folder` if that is
    given.
    """

    def __init__(
        self,
        name: str,
        totals: Totals,
        first_chunk: Chunk,
        folder: ResumableFolder | None,
        spool_folder: Path | None,
    ) -> None:
        self.name, self.totals = name, totals
        self._folder, self._spool_folder = folder, spool_folder
        self._rows: IO[bytes] | None = None
        self._rows_size = self._rows_checksum = 0
        self._rows_error: OSError | None = None
        self._games: dict[str, tuple[int, list[str], bytes]] = {}  # seed, names and actions
        saved = None if folder is None else folder.read(name)
        if folder is not None and saved is not None:
            try:
                self._load_archive(*saved)
            except (KeyError, TypeError, ValueError, OSError) as error:
                raise RippleValueError(f"{folder.path(name)}.* is damaged ({error})") from None
            if not self._belongs_here(migrations.upgrade_match(saved.meta), first_chunk):
                raise folder.foreign_file_error(name)
        self.reused = self.totals.played

    @property
    def finished(self) -> bool:
        return self.totals.played == self.totals.games

    def add(self, chunk: Chunk, result: ChunkResult) -> None:
        """Add the match's next chunk, and save the record if it has a folder."""
        for row, actions in result.actions.items():
            names = [chunk.sides[side].label for side in result.sides[row]]
            self._games[f"game{chunk.games[row]}"] = int(chunk.seeds()[row]), names, actions
        if self._folder is not None:
            self._append_rows(
                self._folder.path(f"{self.name}.csv"), _format_csv_rows(chunk, result)
            )
        elif self._spool_folder is not None and self._rows_error is None:
            self._spool_rows(_format_csv_rows(chunk, result))
        self.totals.add(chunk, result)
        if self._folder is not None:
            self._folder.write(self.name, *self._to_archive())

    def csv_rows(self) -> Iterator[bytes]:
        """Yield the match's CSV rows, in blocks of bytes."""
        if self._rows_error is not None:
            raise self._rows_error
        file = (
            self._rows if self._folder is None else self._folder.path(f"{self.name}.csv").open("rb")
        )
        assert file is not None
        with file:
            file.seek(0)
            for start in range(0, self._rows_size, _BLOCK_BYTES):
                yield file.read(min(_BLOCK_BYTES, self._rows_size - start))

    def first_games(self) -> list[bytes]:
        """Return the actions of each of the first games, which are saved whole."""
        return [actions for _, _, actions in self._games.values()]

    def replays(self, rules: Rules) -> Iterator[tuple[str, Replay]]:
        """Yield a file name and a replay for each of the first games."""
        for game, (seed, names, actions) in self._games.items():
            yield f"{self.name}-{game}.json", Replay(rules, seed, tuple(actions), (), tuple(names))

    def close(self) -> None:
        if self._rows is not None:
            self._rows.close()

    def _spool_rows(self, rows: bytes) -> None:
        """Append CSV rows to a temporary file. An error is raised only when they are read."""
        try:
            if self._rows is None:
                self._rows = tempfile.TemporaryFile(buffering=0, dir=self._spool_folder)  # noqa: SIM115
            self._rows_size += len(rows)
            while rows:
                rows = rows[self._rows.write(rows) :]
        except OSError as error:  # a full disk should lose only the CSV
            self._rows_error = error

    def _append_rows(self, path: Path, rows: bytes) -> None:
        """Append CSV rows to the folder's file, and update their size and checksum."""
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

    def _belongs_here(self, meta: dict[str, Any], first_chunk: Chunk) -> bool:
        """Return whether a saved match has this folder's setup, seed and policies."""
        assert self._folder is not None
        seed, names, _ = self._games.get("game0", (None, [], b""))
        return (
            all(self._folder.setup.get(key) == value for key, value in meta["setup"].items())
            and meta["rules"].items() <= asdict(first_chunk.rules).items()
            and self.totals.played <= self.totals.games
            and seed == first_chunk.seeds()[0]
            and set(names) == {side.label for side in first_chunk.sides}
        )

    def _to_archive(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the metadata and the arrays that are saved."""
        assert self._folder is not None
        meta: dict[str, Any] = {
            "setup": {key: self._folder.setup[key] for key in _IDENTIFYING_KEYS},
            "rules": self._folder.setup["rules"],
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

    def _load_archive(self, meta: dict[str, Any], arrays: dict[str, Any]) -> None:
        """Restore and check a saved match. A counter that it lacks becomes NaN."""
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
        for block in self.csv_rows():
            checksum = zlib.crc32(block, checksum)
        if checksum != self._rows_checksum:
            raise ValueError("its rows fail their checksum")


def _format_csv_rows(chunk: Chunk, result: ChunkResult) -> bytes:
    """Return a CSV row for each game of a chunk, and each pair of its sides."""
    text, counts, seeds = io.StringIO(), result.by_side(), chunk.seeds().tolist()
    for side, other in itertools.combinations(range(len(chunk.sides)), 2):
        own, opposing = counts[:, side], counts[:, other]
        lead = opposing - own
        luck = (lead[:, tally.CORRECTED_SCORE] - lead[:, tally.SCORE]).round(4).tolist()
        wins = result.beats()[:, side, other] if len(chunk.sides) > 2 else own[:, tally.WINS]
        rows = zip(
            chunk.games,
            seeds,
            (result.sides == side).argmax(axis=1).tolist(),
            own[:, tally.ROUNDS].astype(int).tolist(),
            own[:, tally.SCORE].tolist(),
            opposing[:, tally.SCORE].tolist(),
            wins.tolist(),
            luck if chunk.luck else [""] * len(luck),
            strict=True,
        )
        names = escape_for_csv(chunk.sides[side].label), escape_for_csv(chunk.sides[other].label)
        csv.writer(text).writerows((*names, *values) for values in rows)
    return text.getvalue().encode()
