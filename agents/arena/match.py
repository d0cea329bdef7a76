"""Playing one chunk of a match. A chunk's result depends on nothing but the `Chunk`."""

import time
from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from ripple_env import IllegalAction
from ripple_env.core.errors import Refusal
from ripple_env.core.types import Array
from ripple_env.game.array import GameArray
from ripple_env.policies.protocol import Policy
from ripple_env.policies.seating import Referee, Seating

from ..analysis.analyst import analyst_named
from ..analysis.mistakes import DECISIONS
from ..jobs.job import CALL, STATUS_SIZE, too_slow
from ..luck import Luck
from ..storage.provenance import rounding
from ..user_code import user_traceback
from ..user_code.reads import Reads
from . import tally
from .audit import Audit, costliest
from .chunk import Chunk, FailedMove, Played
from .findings import WorstMove
from .movelog import MoveLog

# The rest of the status says whose call is under way, for when it never returns.
_SIDE, _SEED, _SEAT, _MOVE, _TIMED = range(CALL + 1, CALL + 6)
_UNWATCHED = nullcontext()


@dataclass(frozen=True)
class ChunkJob:
    chunk: Chunk
    needs_fresh_process = False

    def run(self, status: Array) -> Played | FailedMove:
        return play(self.chunk, status)

    def time_limit(self, status: Array) -> float | None:
        return self.chunk.move_timeout if status[_TIMED] else None

    def blame(self, status: Array, cause: str) -> FailedMove:
        side, seed, seat, move = status[_SIDE:_TIMED].tolist()
        return FailedMove(side, seed, seat, move, cause)


class _ChunkAborted(Exception):
    def __init__(self, fault: FailedMove, game_is_known: bool) -> None:
        self.fault = fault
        self.game_is_known = game_is_known  # or else any game of a batch may be the cause


def play(chunk: Chunk, status: Array | None = None) -> Played | FailedMove:
    try:
        return _Match(chunk, np.zeros(STATUS_SIZE, np.int64) if status is None else status).play()
    except _ChunkAborted as failure:
        return failure.fault


class _Match(Referee):
    def __init__(self, chunk: Chunk, status: Array) -> None:
        self._chunk, self._status, self._calls = chunk, status, 0
        self._seeds, self._places = chunk.seeds(), chunk.places()
        self._sides = np.array(chunk.lineup)[self._places]
        self._games = GameArray.dealt([chunk.rules], self._seeds)
        self._seating = Seating(len(self._games), self._games.seats, referee=self, copies=False)
        self._counts = np.zeros((*self._sides.shape, tally.COUNTERS))
        self._histograms = np.zeros((len(chunk.sides), tally.SCORES), np.int64)
        self._seconds = np.zeros(len(chunk.sides))
        self._luck = np.zeros(self._sides.shape)
        self._log: MoveLog | None = None
        self._audit = None
        if chunk.analyst:
            self._audit = Audit(analyst_named(chunk.analyst), self._games, self._sides)
        self._worst: list[WorstMove] = []
        self._reads = [Reads() for _ in chunk.sides]

    def play(self) -> Played:
        chunk, games = self._chunk, self._games
        kept: dict[int, bytes] = {}
        policies, chosen = self._instances()
        to_keep = max(chunk.replays - chunk.games.start, 0)
        # A user's policy may fail in any game, and its earlier moves are then reported.
        to_log = (
            len(games) if chunk.analyst or any(side.foreign for side in chunk.sides) else to_keep
        )
        together = all(side.batched for side in chunk.sides)
        for group in [games.all_rows] if together else games.all_rows[:, None]:
            with closing(MoveLog(range(group[0], min(group[-1] + 1, to_log)))) as self._log:
                self._seating.start(games, group, policies, chosen[group])
                rows = group
                while len(rows := rows[games.running[rows]]):
                    self._move(rows, self._actions(rows))
                kept |= {row: self._log.actions_of(row) for row in group[group < to_keep].tolist()}
                self._keep_worst(group, self._log)

        counts = self._counts
        counts[..., tally.GAMES] = 1
        counts[..., tally.WINS] = games.win_shares(games.all_rows)
        counts[..., tally.CORRECTED_SCORE] = counts[..., tally.SCORE] + self._luck
        if self._audit is not None:
            # A point that one seat saves moves its margin against the rest by more than a point.
            saved = self._audit.luck * (games.seats - 1) / games.seats
            counts[..., tally.ANALYSED_SCORE] = counts[..., tally.SCORE] + saved
            counts[..., tally.LOST] = self._audit.lost
            counts[..., tally.LOST_BY_MISTAKE] = self._audit.mistakes
        figures = self._sides, counts, self._histograms, self._seconds
        return Played(*figures, kept, self._worst, self._reads, rounding() if kept else {})

    def _keep_worst(self, rows: Array, log: MoveLog) -> None:
        if self._audit is None:
            return
        labels = [entrant.label for entrant in self._chunk.sides]
        for side, label in enumerate(labels):
            for loss, row, move, phase, better in self._audit.worst(side, rows):
                seed, players = int(self._seeds[row]), [labels[side] for side in self._sides[row]]
                actions = list(log.actions_of(row))
                self._worst.append(
                    WorstMove(label, loss, DECISIONS[phase], move, better, seed, players, actions)
                )
        self._worst = costliest(self._worst)

    def _instances(self) -> tuple[list[Policy], Array]:
        """The policies that play, and which of them holds each seat of each game.

        One that may be stateful gets an instance for each place in each rotation. So no instance
        sees two seats' cards, or meets a deal twice.
        """
        chunk, numbers = self._chunk, {}
        policies: list[Policy] = []
        chosen = np.empty(self._sides.shape, np.int64)
        for (row, seat), side in np.ndenumerate(self._sides):
            entrant, rotation = chunk.sides[side], chunk.games[row] % chunk.rules.players
            key = (side, rotation, self._places[row, seat]) if entrant.needs_instances else side
            if key not in numbers:
                numbers[key] = len(policies)
                policies.append(self._watched(row, seat, False, entrant.make))
            chosen[row, seat] = numbers[key]
        return policies, chosen

    def _actions(self, rows: Array) -> Array:
        try:
            return self._seating.actions(self._games, rows)
        except _ChunkAborted as error:
            failure = error  # outside this block, it is no part of a later error's traceback
        if len(rows) > 1 and not failure.game_is_known:  # blame one that fails alone too
            for row in rows[self._sides[rows, self._games.movers[rows]] == failure.fault.side]:
                self._seating.actions(self._games, np.array([row]))
        raise failure

    def _move(self, rows: Array, actions: Array) -> None:
        games = self._games
        assert self._log is not None
        self._log.add(rows, actions)
        games.run(tally.count_moves, rows, actions, self._counts)
        if self._audit is not None:
            self._audit.before(rows, actions)
        if self._chunk.luck:
            result, saved = Luck().step(games, rows, actions)
            self._luck[rows] += saved
        else:
            result = games.step(rows, actions)
        if len(scored := rows[result.round_over]):
            games.run(tally.count_rounds, scored, self._sides, self._counts, self._histograms)
            if self._audit is not None:
                self._audit.after(scored)

    def call(self, row: int, seat: int, method: Callable[..., Any], *arguments: Any) -> Any:
        side, start = self._sides[row, seat], time.perf_counter()
        answer = self._watched(row, seat, True, method, *arguments)
        seconds, limit = time.perf_counter() - start, self._chunk.move_timeout
        self._seconds[side] += seconds
        if limit is not None and seconds > limit and self._chunk.sides[side].foreign:
            raise _ChunkAborted(self._fault(row, seat, too_slow(limit)), game_is_known=True)
        return answer

    def blame(self, row: int, seat: int, error: Refusal) -> Exception:
        return _ChunkAborted(self._fault(row, seat, str(error)), isinstance(error, IllegalAction))

    def _watched(
        self, row: int, seat: int, timed: bool, method: Callable[..., Any], *arguments: Any
    ) -> Any:
        """Run a policy's code. If it is a user's, say so in the status, and catch its errors."""
        side = self._sides[row, seat]
        entrant = self._chunk.sides[side]
        if not (entrant.foreign if timed else entrant.runs_users_code):
            return method(*arguments)
        self._calls += 1
        move = self._games.moves_played(row) + 1
        self._status[CALL : _TIMED + 1] = self._calls, side, self._seeds[row], seat, move, timed
        try:
            with self._reads[side] if entrant.fingerprint else _UNWATCHED:
                return method(*arguments)
        except (Exception, SystemExit) as error:
            cause = f"it raised {type(error).__name__}: {error}"
            fault = self._fault(row, seat, cause, user_traceback(error))
            raise _ChunkAborted(fault, game_is_known=False) from None
        finally:
            self._status[CALL] = 0

    def _fault(self, row: int, seat: int, cause: str, traceback: str | None = None) -> FailedMove:
        moves = int(self._games.moves_played(row))
        actions = list(self._log.actions_of(row)) if moves and self._log else []
        side, seed = int(self._sides[row, seat]), int(self._seeds[row])
        return FailedMove(side, seed, int(seat), moves + 1, cause, actions, traceback)
