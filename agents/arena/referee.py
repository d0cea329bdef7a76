"""Running the policies' code in a job: timing it, and naming the one that fails."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ripple_env import IllegalAction
from ripple_env.core.errors import RippleError
from ripple_env.core.types import Array
from ripple_env.game.array import GameArray
from ripple_env.policies.protocol import Policy
from ripple_env.policies.seating import Referee, Seating

from ..jobs.job import CALL, Job, timeout_cause
from ..user_code.errors import CodeFailed, describe_error
from ..user_code.secrets import redact
from .chunk import FailedMove
from .entrants import Entrant

# The rest of the status says whose call is under way, for when it never returns.
_SIDE, _SEED, _SEAT, _MOVE, _TIMED = range(CALL + 1, CALL + 6)


class RefereedJob(Job):
    """A job that reads the status which a `JobReferee` keeps."""

    needs_fresh_process = False
    move_timeout: float | None

    def time_limit(self, status: Array) -> float | None:
        return self.move_timeout if status[_TIMED] else None

    def result_for_dead_call(self, status: Array, cause: str) -> FailedMove:
        side, seed, seat, move = status[_SIDE:_TIMED].tolist()
        return FailedMove(side, seed, seat, move, cause)


class JobAborted(Exception):
    def __init__(self, fault: FailedMove, game_is_known: bool) -> None:
        self.fault = fault
        self.game_is_known = game_is_known  # or else any game of a batch may be the cause


class JobReferee(Referee):
    """`sides`, of shape (games, seats), says which entrant holds each seat."""

    def __init__(
        self,
        entrants: Sequence[Entrant],
        games: GameArray,
        sides: Array,
        status: Array,
        move_timeout: float | None,
        actions_of: Callable[[int], list[int]],
    ) -> None:
        self._entrants, self._games, self._sides = entrants, games, sides
        self._status, self._move_timeout, self._actions_of = status, move_timeout, actions_of
        self._seeds, self._calls = games.seeds(games.all_rows), 0
        self.seating = Seating(len(games), games.seats, referee=self, copies=False)
        self.seconds = np.zeros(len(entrants))

    def make(self, row: int, seat: int) -> Policy:
        """An instance of the entrant in this seat."""
        made: Policy = self._watched(row, seat, False, self._entrants[self._sides[row, seat]].make)
        return made

    def actions(self, rows: Array) -> Array:
        try:
            return self.seating.actions(self._games, rows)
        except JobAborted as error:
            failure = error  # outside this block, it is no part of a later error's traceback
        side = failure.fault.side
        # Blame a game that fails alone too, unless each try has to be paid for.
        if len(rows) > 1 and not failure.game_is_known and not self._entrants[side].is_text:
            for row in rows[self._sides[rows, self._games.movers[rows]] == side]:
                self.seating.actions(self._games, np.array([row]))
        raise failure

    def call(self, row: int, seat: int, method: Callable[..., Any], *arguments: Any) -> Any:
        side, start = self._sides[row, seat], time.perf_counter()
        answer = self._watched(row, seat, True, method, *arguments)
        seconds, limit = time.perf_counter() - start, self._move_timeout
        self.seconds[side] += seconds
        if limit is not None and seconds > limit and self._entrants[side].foreign:
            raise JobAborted(
                self._fault(row, seat, CodeFailed(timeout_cause(limit))), game_is_known=True
            )
        return answer

    def blame(self, row: int, seat: int, error: RippleError) -> Exception:
        failure = CodeFailed(redact(str(error)))  # it may quote the policy's answer
        return JobAborted(self._fault(row, seat, failure), isinstance(error, IllegalAction))

    def _watched(
        self, row: int, seat: int, timed: bool, method: Callable[..., Any], *arguments: Any
    ) -> Any:
        """Run a policy's code. If it is a user's, say so in the status, and catch its errors."""
        side = self._sides[row, seat]
        entrant = self._entrants[side]
        # A user's function may make one of our policies, whose moves then need no watching.
        runs_user_code = entrant.foreign or (entrant.has_user_code and not timed)
        if not runs_user_code:
            return method(*arguments)
        self._calls += 1
        move = self._games.moves_played(row) + 1
        self._status[CALL : _TIMED + 1] = (
            self._calls,
            side,
            int(self._seeds[row]),
            seat,
            move,
            timed,
        )
        try:
            return method(*arguments)
        except (Exception, SystemExit) as error:
            fault = self._fault(row, seat, describe_error(error))
            raise JobAborted(fault, game_is_known=False) from None
        finally:
            self._status[CALL] = 0

    def _fault(self, row: int, seat: int, error: CodeFailed) -> FailedMove:
        moves = int(self._games.moves_played(row))
        actions = self._actions_of(row) if moves else []
        side, seed = int(self._sides[row, seat]), int(self._seeds[row])
        where = side, seed, int(seat), moves + 1
        return FailedMove(*where, str(error), actions, error.traceback, error.details)
