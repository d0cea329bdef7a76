"""The moves of games that are played side by side. They wait on disk, so memory stays flat."""

import tempfile

import numpy as np

from ripple_env.core.types import Array

_NO_MOVE = -1
_IN_MEMORY = 2**20  # bytes


class MoveLog:
    """Keeps the moves of the games in a range of rows, and passes over any others."""

    def __init__(self, rows: range) -> None:
        self._rows = rows
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115

    def add(self, rows: Array, actions: Array) -> None:
        kept = rows < self._rows.stop
        if kept.any():
            line = np.full(len(self._rows), _NO_MOVE, np.int8)
            line[rows[kept] - self._rows.start] = actions[kept]
            self._file.write(line.tobytes())

    def actions_of(self, row: int) -> bytes:
        width, parts = len(self._rows), []
        self._file.seek(0)
        while block := self._file.read(_IN_MEMORY // width * width):
            column = np.frombuffer(block, np.int8)[row - self._rows.start :: width]
            parts.append(column[column != _NO_MOVE].tobytes())
        return b"".join(parts)

    def close(self) -> None:
        self._file.close()
