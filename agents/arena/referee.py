"""Call policies inside a job: time them, catch their errors, and name the one that fails."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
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
from .entrants import Entrant
from .findings import Failure

# The rest of the status describes the call that is under way, in case it never returns.
_SIDE, _SEED, _SEAT, _MOVE, _TIMED = range(CALL + 1, CALL + 6)


@dataclass(frozen=True)
class FailedMove:
    """A side failed at move `move` (from 1) of `Game(rules, seed)`, after `actions` if known."""

    side: int
    seed: int
    seat: int
    move: int
    cause: str
    actions: list[int] | None = None
    traceback: str | None = None
    details: str | None = None

    def as_failure(self, labels: Sequence[str]) -> Failure:
        """Return the failure as results record it, given the label of each side."""
        opponents = [label for side, label in enumerate(labels) if side != self.side]
        return Failure(
            labels[self.side],
            opponents,
            self.seed,
            self.seat,
            self.move,
            self.cause,
            self.actions,
            self.traceback,
            self.details,
        )


class RefereedJob(Job):
    """A job whose status is kept by a `JobReferee`, so a hang or a crash can be located."""

    needs_fresh_process = False
    move_timeout: float | None

    def time_limit(self, status: Array) -> float | None:
        return self.move_timeout if status[_TIMED] else None

    def result_for_dead_call(self, status: Array, cause: str) -> FailedMove:
        side, seed, seat, move = status[_SIDE:_TIMED].tolist()
        return FailedMove(side, seed, seat, move, cause)


class JobAborted(Exception):
    """Raised inside a job when a policy fails."""

    def __init__(self, failed_move: FailedMove, game_is_known: bool) -> None:
        self.failed_move = failed_move
        self.game_is_known = game_is_known  # otherwise any game of a batch may be the cause


class JobReferee(Referee):
    """Makes and calls the entrants' policies, for the games of one job.

    `sides`, of shape (games, seats), says which entrant holds each seat. `actions_of` returns the
    moves so far of the game in a row, for the report of a failure.
    """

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
        """Return a new instance of the entrant that holds this seat."""
        policy: Policy = self._call_monitored(
            row, seat, False, self._entrants[self._sides[row, seat]].make
        )
        return policy

    def actions(self, rows: Array) -> Array:
        """Return the policies' actions in these games.

        If a batched call fails, its games are tried one by one, to find one that fails alone.
        """
        try:
            return self.seating.actions(self._games, rows)
        except JobAborted as error:
            failure = error  # outside this block, it is no part of a later error's traceback
        side = failure.failed_move.side
        # A text policy is not asked again, since each call may cost money.
        if len(rows) > 1 and not failure.game_is_known and not self._entrants[side].is_text:
            for row in rows[self._sides[rows, self._games.movers[rows]] == side]:
                self.seating.actions(self._games, np.array([row]))
        raise failure

    def call(self, row: int, seat: int, method: Callable[..., Any], *arguments: Any) -> Any:
        """Call a policy's method, add up its time, and enforce the move timeout."""
        side, start = self._sides[row, seat], time.perf_counter()
        answer = self._call_monitored(row, seat, True, method, *arguments)
        seconds, limit = time.perf_counter() - start, self._move_timeout
        self.seconds[side] += seconds
        if limit is not None and seconds > limit and self._entrants[side].is_monitored:
            raise JobAborted(
                self._failed_move(row, seat, CodeFailed(timeout_cause(limit))), game_is_known=True
            )
        return answer

    def blame(self, row: int, seat: int, error: RippleError) -> Exception:
        """Return the exception for a policy that has given an unusable answer."""
        failure = CodeFailed(redact(str(error)))  # it may quote the policy's answer
        return JobAborted(self._failed_move(row, seat, failure), isinstance(error, IllegalAction))

    def _call_monitored(
        self, row: int, seat: int, timed: bool, method: Callable[..., Any], *arguments: Any
    ) -> Any:
        """Call a policy's code. For a user's code, update the status and catch its errors."""
        side = self._sides[row, seat]
        entrant = self._entrants[side]
        # A user's function may make one of our policies, whose moves then need no watching.
        runs_user_code = entrant.is_monitored or (entrant.has_user_code and not timed)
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
            failed_move = self._failed_move(row, seat, describe_error(error))
            raise JobAborted(failed_move, game_is_known=False) from None
        finally:
            self._status[CALL] = 0

    def _failed_move(self, row: int, seat: int, error: CodeFailed) -> FailedMove:
        """Describe a failure of the policy in this seat, at its game's current move."""
        moves = int(self._games.moves_played(row))
        return FailedMove(
            side=int(self._sides[row, seat]),
            seed=int(self._seeds[row]),
            seat=int(seat),
            move=moves + 1,
            cause=str(error),
            actions=self._actions_of(row) if moves else [],
            traceback=error.traceback,
            details=error.details,
        )
