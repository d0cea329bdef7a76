"""The task that an algorithm is given: it makes seeded environments, and counts their steps."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import gymnasium

from ripple_env import BatchGame, raw_env, tasks
from ripple_env.core.checks import check_choice, check_int
from ripple_env.core.errors import RippleValueError
from ripple_env.core.seeds import MAX_SEED, derive_seed
from ripple_env.game.supervisor import Supervisor, counting_other_moves

STANDARD_STEPS, MAX_STEPS = 1_000_000, 10**12
OVERSHOOT_PERCENT = 5
SIMULATED_PER_STEP = 100
_OTHER_PROCESS = (
    "a task cannot count the steps of an environment in another process: "
    "use task.make_vec or task.make_sb3, which are faster too"
)


class BudgetSpent(BaseException):
    """Ends a run. It is not an `Exception`, so that an algorithm does not catch it by accident."""


class Task:
    """The task that a study passes to `learn(task, seed)`. Make one yourself to try an algorithm.

    `steps_used` counts the steps in all the games that it has made, and `simulated_used` the moves
    in any others. A move that would take either more than 5% past its limit ends the run.

    Example:

        task = Task("round", steps=10_000)
        envs = task.make_vec(64)

    Args:
        name: "round", "raw", "win", "six" or "same"; or for self-play, "duel", "table" or "zero".
        seed: The run's seed, with which every seed that an environment is given is hashed.
        steps: The budget.
    """

    def __init__(self, name: str, seed: int = 0, steps: int = STANDARD_STEPS) -> None:
        check_choice("task", name, tasks.STUDY_TASKS)
        self._name, self._spec = name, tasks.STUDY_TASKS[name]
        self._seed = check_int("seed", seed, 0, MAX_SEED)
        self._steps = check_int("steps", steps, 1, MAX_STEPS)
        self._steps_used = self._simulated_used = self._environments = 0
        self._process = os.getpid()

    @property
    def name(self) -> str:
        """The task's short name."""
        return self._name

    @property
    def steps(self) -> int:
        """The budget, in steps."""
        return self._steps

    @property
    def steps_used(self) -> int:
        """The learner's steps so far, or in self-play every seat's moves. Resets are free."""
        return self._steps_used

    @property
    def simulated(self) -> int | None:
        """The limit on simulated positions: 100 times `steps` in self-play, and otherwise None."""
        return self._steps * SIMULATED_PER_STEP if self._spec.self_play else None

    @property
    def simulated_used(self) -> int:
        """The rows that `expand` has returned, and the moves in games that are not the task's.

        Outside a study, it counts only those that descend from the task's own batches.
        """
        return self._simulated_used

    def make(self, **keywords: Any) -> gymnasium.Env[Any, int]:
        """Make one game, as a Gymnasium environment.

        Args:
            keywords: `flat`; `encoding`, where there is a choice; and in self-play, `opponent`.
        """
        with self._supervising():
            if self._spec.self_play:
                return tasks.TaskEnv(_task=self._name, **keywords)
            return gymnasium.make(self._spec.id, **keywords)

    def make_vec(self, num_envs: int, **keywords: Any) -> gymnasium.vector.VectorEnv[Any, Any, Any]:
        """Make many games, as a Gymnasium vector environment.

        Args:
            num_envs: The number of games.
            keywords: Those of `make`, and `autoreset_mode`.
        """
        with self._supervising():
            return tasks.TaskVectorEnv(num_envs, _task=self._name, **keywords)

    def make_sb3(self, n_envs: int, **keywords: Any) -> Any:
        """Make many games, as a Stable-Baselines3 `VecEnv`.

        Args:
            n_envs: The number of games.
            keywords: Those of `make`.
        """
        from ripple_env.sb3 import make_vec_env

        return make_vec_env(
            n_envs, **self._spec.keywords(keywords), _supervisor=self._new_supervisor()
        )

    def make_batch(self, games: int, **keywords: Any) -> BatchGame:
        """Make many games of a self-play task, in which the algorithm plays every seat.

        The batch refuses `state()`, forced cards and `put`, and its copies are redealt.

        Args:
            games: The number of games.
            keywords: `encoding`, `autoreset`, `on_illegal` and `threads`.
        """
        self._check_self_play("make_batch")
        with self._supervising():
            return tasks.TaskBatch(games, _task=self._name, **keywords)

    def make_aec(self, **keywords: Any) -> raw_env:
        """Make one game of a self-play task, as a PettingZoo environment.

        Args:
            keywords: `encoding`, `on_illegal`, `render_mode` and `max_cycles`.
        """
        self._check_self_play("make_aec")
        with self._supervising():
            return tasks.TaskAecEnv(_task=self._name, **keywords)

    def _check_self_play(self, method: str) -> None:
        if not self._spec.self_play:
            raise RippleValueError(
                f"{method} is for the self-play tasks ({', '.join(tasks.SELF_PLAY_TASKS)}), but "
                f"{self._name} gives the learner one seat: use make, make_vec or make_sb3, or "
                "study this algorithm on the self-play tasks"
            )

    @contextmanager
    def _supervising(self) -> Iterator[None]:
        """Count the steps of any environment that is made by the task's id within the block."""
        before = dict(tasks.supervisors)
        tasks.supervisors[self._name] = self._new_supervisor
        try:
            yield
        finally:
            del tasks.supervisors[self._name]
            tasks.supervisors.update(before)

    @contextmanager
    def _counting_every_game(self) -> Iterator[None]:
        """Count each move in this process, within the block, as a step or a simulated position."""
        with self._supervising(), counting_other_moves(self._count_simulated):
            yield

    def _new_supervisor(self) -> "_Meter":
        """Return a supervisor for a new environment, with its own stream of seeds."""
        self._check_process()
        self._environments += 1
        return _Meter(self, self._environments - 1)

    def _count_steps(self, steps: int) -> None:
        self._check_process()
        self._steps_used = _check_budget(self._steps_used + steps, self._steps, "steps")

    def _count_simulated(self, positions: int) -> None:
        self._check_process()
        used = self._simulated_used + positions
        self._simulated_used = _check_budget(used, self.simulated, "simulated positions")

    def _check_process(self) -> None:
        """Refuse to count in a forked or unpickled copy, whose count would be lost."""
        if os.getpid() != self._process:
            raise RippleValueError(_OTHER_PROCESS)

    def __deepcopy__(self, memo: object) -> Self:
        return self  # so that the steps of a copied environment count too

    def __setstate__(self, values: dict[str, Any]) -> None:
        vars(self).update(values, _process=None)  # a pickled copy would keep its own count


def _check_budget(used: int, limit: int | None, unit: str) -> int:
    """Return `used`, or raise `BudgetSpent` if it is more than 5% past `limit`."""
    if limit is not None and used * 100 > limit * (100 + OVERSHOOT_PERCENT):
        raise BudgetSpent(f"{limit:,} {unit}")
    return used


class _Meter(tasks.TaskSupervisor):
    """Seeds one of a task's environments, and counts its steps against the task's budget."""

    def __init__(self, task: Task, env_index: int) -> None:
        super().__init__(task.name)
        self._task = task
        self._number = env_index  # so that each of a task's environments has its own seeds
        # In self-play every seat's move is a step. Otherwise `count_steps` counts the learner's.
        self.count_moves = task._count_steps if self._spec.self_play else None

    def seed_for(self, seed: int | None, row: int) -> int:
        """Return a game's real seed, by hashing the requested one with the run's."""
        given = f"game {row}" if seed is None else check_int("seed", seed, 0, MAX_SEED)
        return derive_seed(self._task._seed, "training", self._task.name, self._number, given)

    def count_steps(self, steps: int) -> None:
        if not self._spec.self_play:
            self._task._count_steps(steps)

    def for_copies(self) -> Supervisor:
        return _Simulator(self._task)


class _Simulator(Supervisor):
    """Counts the moves in copies of a task's games, which planners make, as simulated.

    A stored policy may hold such a copy, so pickles name this class.
    """

    def __init__(self, task: Task) -> None:
        self._task = task

    @property
    def count_moves(self) -> Any:  # type: ignore[override]
        # Use the process-wide counter if there is one, as in a study. Use it too if this copy was
        # unpickled with a policy, and so has no live task.
        is_trial = Supervisor.count_moves is not None or self._task._process != os.getpid()
        return Supervisor.count_moves if is_trial else self._task._count_simulated
