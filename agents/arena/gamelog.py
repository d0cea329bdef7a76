"""What is kept of single games: a CSV row each, and replays of the first few."""

import csv
import io
import itertools
import tempfile
from pathlib import Path

from ripple_env import Replay
from ripple_env.core.files import check_writable, write_atomically
from ripple_env.core.text import printable

from . import tally
from .match import Chunk, Played
from .totals import by_side

COLUMNS = "policy,opponent,game,seed,seat,rounds,policy_total,opponent_total,win,luck"


def _as_text(name: str) -> str:
    """A cell that no spreadsheet takes for a formula."""
    name = printable(name)
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name


class GameLog:
    """Rows wait on disk, so memory stays flat. Only finished matches reach the file."""

    def __init__(self, csv_path: Path | None, replay_folder: Path | None) -> None:
        self._csv_path, self._replay_folder = csv_path, replay_folder
        if csv_path is not None:
            check_writable(csv_path)
        if replay_folder is not None:
            if replay_folder.exists() and any(replay_folder.iterdir()):
                raise ValueError(f"{replay_folder} is not empty: choose another folder for replays")
            replay_folder.mkdir(parents=True, exist_ok=True)
            check_writable(replay_folder / "replay.json")
        self._rows = tempfile.TemporaryFile(dir=csv_path and csv_path.parent)  # noqa: SIM115
        self._kept = self._rows.write(
            f"\ufeff{COLUMNS}\r\n".encode()
        )  # the mark tells Excel: UTF-8

    def add(self, match: int, chunk: Chunk, played: Played) -> None:
        seeds = chunk.seeds().tolist()
        if self._replay_folder is not None:
            for row, actions in played.actions.items():
                names = tuple(chunk.sides[side].label for side in played.sides[row])
                path = self._replay_folder / f"match{match}-game{chunk.games[row]}.json"
                Replay(chunk.rules, seeds[row], tuple(actions), players=names).save(path)
        if self._csv_path is None:
            return
        text, counts = io.StringIO(), by_side(played)
        for side, other in itertools.combinations(range(len(chunk.sides)), 2):
            ours, theirs = counts[:, side], counts[:, other]
            ahead = theirs - ours
            luck = (ahead[:, tally.CORRECTED_SCORE] - ahead[:, tally.SCORE]).round(4).tolist()
            columns = zip(
                chunk.games,
                seeds,
                (played.sides == side).argmax(axis=1).tolist(),
                ours[:, tally.ROUNDS].astype(int).tolist(),
                ours[:, tally.SCORE].tolist(),
                theirs[:, tally.SCORE].tolist(),
                ours[:, tally.WINS].tolist(),
                luck if chunk.luck else [""] * len(luck),
                strict=True,
            )
            names = _as_text(chunk.sides[side].label), _as_text(chunk.sides[other].label)
            csv.writer(text).writerows((*names, *values) for values in columns)
        self._rows.write(text.getvalue().encode())

    def keep_match(self) -> None:
        self._kept = self._rows.tell()

    def drop_match(self) -> None:
        self._rows.truncate(self._rows.seek(self._kept))

    def save(self) -> None:
        self.drop_match()
        if self._csv_path is not None:
            self._rows.seek(0)
            write_atomically(self._csv_path, self._rows)

    def close(self) -> None:
        self._rows.close()
