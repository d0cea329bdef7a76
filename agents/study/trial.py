"""One run of a study: an algorithm learns one task from one seed, and is tested as it goes."""

import contextlib
import os
import random
import sys
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import psutil

from ripple_env.core.errors import RippleError
from ripple_env.core.types import Array
from ripple_env.policies.protocol import check_policy

from ..arena.entrants import Entrant, load_entrant
from ..arena.match import corrected_margin
from ..jobs.job import CALL, Job
from ..policies.usage import record_loads
from ..storage.archive import MAX_UNPACKED_BYTES
from ..storage.provenance import software_versions
from ..user_code import pickling
from ..user_code.errors import CodeFailed, describe_error, join_names
from ..user_code.secrets import redact
from .entries import Entry
from .task import OVERSHOOT_PERCENT, BudgetSpent, Task
from .testing import TESTS, find_protocol_breach, play_test

CURVE_POINTS = 20
# Copying a policy takes time too. A run may make this many copies at once, and this many more over
# its budget. A policy that is yielded beyond that counts only if no step follows it.
_FREE_COPIES, _COPIES_PER_BUDGET = 100, 1000
_FINISHED = object()
_LIBRARIES = ("numpy", "numba", "torch", "stable-baselines3", "sb3-contrib")


@dataclass
class TrialResult:
    """What a trial sends back from its worker."""

    curve: list[dict[str, Any]] = field(default_factory=list)  # the last point is the result
    error: str | None = None
    traceback: str | None = None
    details: str | None = None
    overran: str | None = None  # the limit that it passed
    simulated: int | None = None
    simulated_per_move: float | None = None  # in its last test
    forbidden_policy: str | None = None
    policy: bytes | None = None  # the last one, pickled
    policy_note: str = ""  # what a user should know of that pickle
    seconds: float = 0.0  # of wall time, as `test_seconds` are
    test_seconds: float = 0.0
    cpu_seconds: float | None = None  # of learning, without the tests
    versions: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Trial(Job):
    """The job of training one algorithm on one task from one seed."""

    entry: Entry
    task: str
    seed: int
    steps: int

    def run(self, status: Array) -> TrialResult:
        status[CALL] = 1
        return _TrialRunner(self).run()

    def result_for_dead_call(self, status: Array, cause: str) -> TrialResult:
        return TrialResult(error=cause)


class _Snapshot(NamedTuple):
    """A yielded policy, and the steps that had been used by then."""

    steps: int
    entrant: Entrant


class _TrialRunner:
    """Runs a trial's algorithm, and tests the policies that it yields."""

    def __init__(self, trial: Trial) -> None:
        self._trial, self._task = trial, Task(trial.task, trial.seed, trial.steps)
        self._result = TrialResult(versions=software_versions(*_LIBRARIES))
        self._last_copy: _Snapshot | None = None  # the latest policy of which there is a copy
        self._copies = self._last_yield = 0
        self._uncopied: tuple[int, Any] | None = None  # a later one, with its steps
        self._loaded: set[str] = set()  # the built-in policies that the algorithm has loaded
        self._test_cpu_seconds = 0.0

    def run(self) -> TrialResult:
        """Train and test, and return the result. An error in the algorithm is recorded in it."""
        result, start = self._result, time.monotonic()
        cpu_start = _cpu_seconds_with_children()
        try:
            with self._task._counting_every_game():
                self._learn()
                self._finish()
        except CodeFailed as error:
            result.error = redact(str(error))  # it may quote what was yielded
            result.traceback, result.details = error.traceback, error.details
        result.simulated = self._task.simulated_used
        if self._loaded and result.forbidden_policy is None:
            result.forbidden_policy = f"loaded {join_names(sorted(self._loaded))}"
        result.seconds = time.monotonic() - start
        result.cpu_seconds = _cpu_seconds_with_children() - cpu_start - self._test_cpu_seconds
        return result

    def _learn(self) -> None:
        """Take each policy that the algorithm yields, until it finishes or its budget is spent."""
        with contextlib.closing(self._run_algorithm()) as policies:
            while True:
                with record_loads(self._loaded):  # not around the tests, which load the champion
                    policy = next(policies, _FINISHED)
                if policy is _FINISHED:
                    return
                try:
                    check_policy(policy)
                except RippleError as error:
                    raise CodeFailed(f"it yielded no policy: {error}") from None
                self._result.forbidden_policy = find_protocol_breach(policy, self._trial.task)
                self._receive_policy(policy)

    def _run_algorithm(self) -> Generator[Any, None, None]:
        """Yield what the algorithm yields. Its own code runs only inside this generator."""
        try:
            learn = self._trial.entry.load(self._trial.task)
            seed_global_generators(self._trial.seed)
            yielded = learn(self._task, self._trial.seed)
            if isinstance(yielded, Iterator):
                yield from yielded
                return
        except BudgetSpent as spent:
            self._result.overran = str(spent)
            return
        except (Exception, SystemExit) as error:
            raise describe_error(error) from None
        raise CodeFailed(
            f"it yielded nothing: it must yield its policies, but returned {yielded!r}"
        )

    def _receive_policy(self, policy: Any) -> None:
        """Copy a yielded policy if it may be needed, and test it if the curve is due a point."""
        steps, curve = self._task.steps_used, self._result.curve
        on_curve = not curve or self._curve_interval(steps) > self._curve_interval(
            curve[-1]["steps"]
        )
        may_be_last = abs(self._task.steps - steps) < steps - self._last_yield
        self._uncopied, self._last_yield = (steps, policy), steps
        if (
            on_curve
            or may_be_last
            or self._copies < _FREE_COPIES + _COPIES_PER_BUDGET * steps / self._task.steps
        ):
            self._copies += 1
            entrant = self._freeze_policy(policy)
            if not entrant.is_shared:
                self._last_copy, self._uncopied = _Snapshot(steps, entrant), None
            if on_curve:
                curve.append(self._test(_Snapshot(steps, entrant), final=False))

    def _finish(self) -> None:
        """Store the last usable policy, and give it the full test as the curve's last point."""
        curve, last = self._result.curve, self._last_copy
        if not curve and self._result.overran:
            raise CodeFailed(
                f"it was ended {OVERSHOOT_PERCENT}% past its budget of {self._result.overran}, "
                "before it had yielded a policy: shorten the rollout, or yield earlier"
            )
        if not curve:
            raise CodeFailed("it yielded nothing")
        if self._uncopied is not None and self._uncopied[0] == self._task.steps_used:
            last = _Snapshot(self._uncopied[0], self._freeze_policy(self._uncopied[1]))
        if last is None or last.steps < curve[-1]["steps"]:
            return  # it could not be copied and has learned since, so its last test stands
        self._pickle_final_policy(last.entrant)
        point = self._test(last, final=True)
        if curve[-1]["steps"] == last.steps or len(curve) == CURVE_POINTS:
            curve.pop()
        curve.append(point)

    def _pickle_final_policy(self, entrant: Entrant) -> None:
        """Pickle the last policy for the study's folder, if it can be pickled."""
        dump = pickling.dumps if entrant.is_shared else pickling.dumps_by_value
        try:
            stored = pickling.dumps_without_secrets(entrant.original, dump)
        except Exception:  # whatever the policy's own pickling raises
            return
        if len(stored.content) <= MAX_UNPACKED_BYTES:
            self._result.policy, self._result.policy_note = stored.content, stored.note()
        if self._result.policy and entrant.is_shared:
            self._result.policy_note = (
                "need its files where they are, since a global cannot be pickled"
            )

    def _curve_interval(self, steps: int) -> int:
        """Return which of the curve's equal intervals of the budget these steps are in."""
        return min(steps * CURVE_POINTS // self._task.steps, CURVE_POINTS - 1)

    def _freeze_policy(self, policy: Any) -> Entrant:
        """Return the policy as it is now: a copy, if it can be pickled with its globals."""
        with self._timed_as_test():
            entrant = replace(load_entrant(policy), label="its policy")
            with contextlib.suppress(Exception):  # whatever pickling it or its globals raises
                copy = pickling.loads(pickling.dumps_by_value(policy))
                entrant = replace(entrant, original=copy, is_shared=False)
        return entrant

    @contextlib.contextmanager
    def _timed_as_test(self) -> Iterator[None]:
        """Count the block's time as testing, and not as learning."""
        start, cpu_start = time.monotonic(), time.process_time()
        yield
        self._result.test_seconds += time.monotonic() - start
        self._test_cpu_seconds += time.process_time() - cpu_start

    def _test(self, yielded: _Snapshot, final: bool) -> dict[str, Any]:
        """Play a snapshot against the champion, and return a point of the curve."""
        test = TESTS[self._trial.task]
        games = test.final_games if final else test.curve_games
        with self._timed_as_test():
            pairing, self._result.simulated_per_move = play_test(
                yielded.entrant, self._trial.task, self._trial.seed, games
            )
        margin, *interval = corrected_margin(pairing)
        return {
            "steps": yielded.steps,
            "margin": margin,
            "margin_ci": interval,
            "win_rate": pairing.win_rate,
            "games": games,
        }


def _cpu_seconds_with_children() -> float:
    """Return the CPU time of this process and its descendants, whether ended or running."""
    ended = os.times()
    seconds = time.process_time() + ended.children_user + ended.children_system
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):  # it has just ended
            times = child.cpu_times()
            seconds += times.user + times.system + times.children_user + times.children_system
    return seconds


def seed_global_generators(seed: int) -> None:
    """Seed the global generators of Python, NumPy and, if it is loaded, torch."""
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    torch = sys.modules.get("torch")
    if torch:
        torch.manual_seed(seed)
