"""One run of a study: an algorithm learns one task from one seed, and is tested as it goes."""

import contextlib
import logging
import random
import sys
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ripple_env.core.errors import BadValue, Refusal
from ripple_env.core.text import printable
from ripple_env.core.types import Array
from ripple_env.policies.protocol import checked_policy

from ..arena.entrants import Entrant, enter
from ..arena.quick import QuickPairingFailed, corrected_margin
from ..jobs.job import CALL
from ..storage.archive import MAX_UNPACKED_BYTES
from ..storage.provenance import rounding, versions
from ..user_code import pickling, user_traceback
from ..user_code.fingerprint import Fingerprint, listed
from ..user_code.reads import Reads
from .entries import Entry
from .repeat import KeptRun, OutputGuard, hints_of, watching_variables
from .task import OVERSHOOT_PERCENT, BudgetSpent, Task
from .testing import TESTS, play_test, what_is_forbidden

CURVE_POINTS = 20
# Copying a policy takes time too. A run may make this many copies at once, and this many more over
# its budget. A policy that is yielded beyond that counts only if no step follows it.
_FREE_COPIES, _COPIES_PER_BUDGET = 100, 1000
_LIBRARIES = ("numpy", "numba", "torch", "stable-baselines3", "sb3-contrib")


@dataclass
class TrialResult:
    curve: list[dict[str, Any]] = field(default_factory=list)  # the last point is the result
    error: str | None = None
    traceback: str | None = None
    overran: str | None = None  # the limit that it passed
    simulated: int | None = None
    simulated_per_move: float | None = None  # in its last test
    forbidden_policy: str | None = None
    policy: bytes | None = None  # the last one, pickled
    seconds: float = 0.0
    test_seconds: float = 0.0
    versions: dict[str, str] = field(default_factory=dict)
    reads: Reads = field(default_factory=Reads)
    rounding: dict[str, str] = field(default_factory=dict)
    hints: dict[str, str | None] = field(default_factory=dict)


def edited_since_start(fingerprint: Fingerprint, reads: Reads) -> str | None:
    """The cause of a run's failure, if it has met other files than the study began with."""
    edited = fingerprint.edited(reads)
    return f"{listed(edited)} changed while the study was running" if edited else None


@dataclass(frozen=True)
class Trial:
    entry: Entry
    task: str
    seed: int
    steps: int
    kept: KeptRun | None = None  # with this, it is only a check, whose `error` is its verdict
    needs_fresh_process = True  # so that nothing left by one run can change another

    def run(self, status: Array) -> TrialResult:
        status[CALL] = 1
        return _RunUnderWay(self).carry_out()

    def time_limit(self, status: Array) -> None:
        return None

    def blame(self, status: Array, cause: str) -> TrialResult:
        return TrialResult(error=cause)


class _Yielded(NamedTuple):
    steps: int
    entrant: Entrant


class _RunUnderWay:
    def __init__(self, trial: Trial) -> None:
        self._trial, self._task = trial, Task(trial.task, trial.seed, trial.steps)
        self._outcome = TrialResult(versions=versions(*_LIBRARIES))
        self._copy: _Yielded | None = None  # the latest policy of which there is a copy
        self._copies = self._last_yield = 0
        self._watches = contextlib.ExitStack()
        self._latest: tuple[int, Any] | None = None  # a later one, with its steps

    def carry_out(self) -> TrialResult:
        outcome, start, variables = self._outcome, time.monotonic(), set[str]()
        ours, kept = self._trial.entry.fingerprint, self._trial.kept
        try:
            with self._watches:
                self._watches.enter_context(outcome.reads.in_every_thread())
                self._watches.enter_context(watching_variables(variables))
                self._watches.enter_context(self._task._counting_every_game())
                if is_whole := self._learn():
                    self._finish()
            if kept is not None:
                outcome.error = kept.verdict(outcome.curve, is_whole, ours, outcome.reads)
                outcome.policy = None
        except (QuickPairingFailed, _NoResult) as error:
            outcome.error, outcome.traceback = str(error), getattr(error, "traceback", None)
        outcome.rounding = rounding() | ours.versions
        outcome.hints = hints_of(variables, ours, outcome.reads)
        outcome.simulated = self._task.simulated_used
        outcome.seconds = time.monotonic() - start
        return outcome

    def _learn(self) -> bool:
        """Return whether it ran to its end."""
        kept, outcome, began = self._trial.kept, self._outcome, 0.0
        with contextlib.closing(self._policies()) as policies:
            for policy in policies:
                try:
                    checked_policy(policy)
                except Refusal as error:
                    raise _NoResult(f"it yielded no policy: {error}") from None
                points = len(outcome.curve)
                outcome.forbidden_policy = what_is_forbidden(policy, self._trial.task)
                self._take(policy)
                if kept is not None and len(outcome.curve) > points:
                    began, ours = began or time.monotonic(), self._trial.entry.fingerprint
                    if kept.has_seen_enough(outcome.curve, began, ours, outcome.reads):
                        return False
        return True

    def _policies(self) -> Generator[Any, None, None]:
        """What the algorithm yields. Only here does its own code run."""
        try:
            learn = self._trial.entry.load(self._trial.task)
            if cause := edited_since_start(self._trial.entry.fingerprint, self._outcome.reads):
                raise _NoResult(cause)
            if self._trial.kept is not None:
                self._watches.enter_context(OutputGuard()())
            seed_global_generators(self._trial.seed)
            yielded = learn(self._task, self._trial.seed)
            if isinstance(yielded, Iterator):
                yield from yielded
                return
        except BudgetSpent as spent:
            self._outcome.overran = str(spent)
            return
        except _NoResult:
            raise
        except (Exception, SystemExit) as error:
            cause = f"it raised {type(error).__name__}: {error}"
            raise _NoResult(cause, user_traceback(error)) from None
        raise _NoResult(f"it yielded nothing: it must yield its policies, but returned {yielded!r}")

    def _take(self, policy: Any) -> None:
        steps, curve = self._task.steps_used, self._outcome.curve
        on_curve = not curve or self._slot(steps) > self._slot(curve[-1]["steps"])
        may_be_last = abs(self._task.steps - steps) < steps - self._last_yield
        self._latest, self._last_yield = (steps, policy), steps
        if (
            on_curve
            or may_be_last
            or self._copies < _FREE_COPIES + _COPIES_PER_BUDGET * steps / self._task.steps
        ):
            self._copies += 1
            entrant = self._entrant(policy)
            if entrant.policy is None:
                self._copy, self._latest = _Yielded(steps, entrant), None
            if on_curve:
                curve.append(self._test(_Yielded(steps, entrant), final=False))

    def _finish(self) -> None:
        curve, last = self._outcome.curve, self._copy
        if not curve and self._outcome.overran:
            raise _NoResult(
                f"it was ended {OVERSHOOT_PERCENT}% past its budget of {self._outcome.overran}, "
                "before it had yielded a policy: shorten the rollout, or yield earlier"
            )
        if not curve:
            raise _NoResult("it yielded nothing")
        if self._latest is not None and self._latest[0] == self._task.steps_used:
            last = _Yielded(self._latest[0], self._entrant(self._latest[1]))
        if last is None or last.steps < curve[-1]["steps"]:
            return  # it could not be copied and has learned since, so its last test stands
        point = self._test(last, final=True)
        if curve[-1]["steps"] == last.steps or len(curve) == CURVE_POINTS:
            curve.pop()
        curve.append(point)
        if (pickled := last.entrant.pickled) is None or len(pickled) > MAX_UNPACKED_BYTES:
            return
        self._outcome.policy = pickled
        if last.entrant.policy is not None and self._trial.kept is None:
            logging.getLogger("ripple_agents").warning(
                printable(
                    f"Note: the saved policy of {self._trial.entry.name} needs its own files where "
                    "they are now, since a global that it uses cannot be pickled."
                )
            )

    def _slot(self, steps: int) -> int:
        return min(steps * CURVE_POINTS // self._task.steps, CURVE_POINTS - 1)

    def _entrant(self, policy: Any) -> Entrant:
        """The policy as it is now: a copy, if it can be pickled with the globals that it uses."""
        start, entrant = time.monotonic(), replace(enter(policy), label="its policy")
        if entrant.pickled is not None:
            with contextlib.suppress(Exception):  # whatever pickling a module's globals raises
                pickled = pickling.self_contained(policy)
                pickling.loads(pickled)
                entrant = replace(entrant, policy=None, pickled=pickled)
        self._outcome.test_seconds += time.monotonic() - start
        return entrant

    def _test(self, yielded: _Yielded, final: bool) -> dict[str, Any]:
        start, test = time.monotonic(), TESTS[self._trial.task]
        games = test.final_games if final else test.curve_games
        pairing, self._outcome.simulated_per_move = play_test(
            yielded.entrant, self._trial.task, self._trial.seed, games
        )
        self._outcome.test_seconds += time.monotonic() - start
        margin, *interval = corrected_margin(pairing)
        return {
            "steps": yielded.steps,
            "margin": margin,
            "margin_ci": interval,
            "win_rate": pairing.win_rate,
            "games": games,
        }


class _NoResult(BadValue):
    def __init__(self, cause: str, traceback: str | None = None) -> None:
        super().__init__(cause)
        self.traceback = traceback


def seed_global_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)
