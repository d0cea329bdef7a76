"""A task as an algorithm gets it: environments that come seeded, and that count their steps."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import gymnasium

from ripple_env.core.checks import one_of, whole_number
from ripple_env.core.errors import BadValue
from ripple_env.core.seeds import MAX_SEED, derive_seed
from ripple_env.tasks import TASKS, TaskSupervisor, TaskVectorEnv, supervisors

STANDARD_STEPS, MAX_STEPS = 1_000_000, 10**12
OVERSHOOT_PERCENT = 5
_OTHER_PROCESS = (
    "a task cannot count the steps of an environment in another process: "
    "use task.make_vec or task.make_sb3, which are faster too"
)


class BudgetSpent(BaseException):
    """Ends a run. It is no `Exception`, so that an algorithm does not catch it by accident."""


class Task:
    """What a study passes to `learn(task, seed)`. Make one yourself to try an algorithm out.

    `steps_used` counts the learner's steps in all the environments that it has made. A step that
    would take that more than 5% past `steps` ends the run.

    Args:
        name: "round", "raw", "win", "six" or "same".
        seed: The run's seed, with which every seed that an environment is given is hashed.
        steps: The budget.
    """

    def __init__(self, name: str, seed: int = 0, steps: int = STANDARD_STEPS) -> None:
        one_of("task", name, TASKS)
        self._name = name
        self._seed = whole_number("seed", seed, 0, MAX_SEED)
        self._steps = whole_number("steps", steps, 1, MAX_STEPS)
        self._steps_used = self._environments = 0
        self._process = os.getpid()

    @property
    def name(self) -> str:
        """The task's short name."""
        return self._name

    @property
    def steps(self) -> int:
        """The budget, in the learner's steps."""
        return self._steps

    @property
    def steps_used(self) -> int:
        """The learner's steps so far. Those that only reset a game do not count."""
        return self._steps_used

    def make(self, **keywords: Any) -> gymnasium.Env[Any, int]:
        """One game, as a Gymnasium environment.

        Args:
            keywords: `flat`, and for "raw", `encoding`.
        """
        env = gymnasium.make(TASKS[self._name].id, **keywords)
        self._supervise(env.unwrapped)
        return env

    def make_vec(self, num_envs: int, **keywords: Any) -> gymnasium.vector.VectorEnv[Any, Any, Any]:
        """Many games, as a Gymnasium vector environment.

        Args:
            num_envs: The number of games.
            keywords: `flat`, `autoreset_mode`, and for "raw", `encoding`.
        """
        envs = TaskVectorEnv(num_envs, _task=self._name, **keywords)
        self._supervise(envs)
        return envs

    def make_sb3(self, n_envs: int, **keywords: Any) -> Any:
        """Many games, as a Stable-Baselines3 `VecEnv`.

        Args:
            n_envs: The number of games.
            keywords: `flat`, and for "raw", `encoding`.
        """
        from ripple_env.sb3 import make_vec_env

        envs = make_vec_env(n_envs, **TASKS[self._name].keywords(keywords))
        self._supervise(envs)
        return envs

    @contextmanager
    def _counting_its_id(self) -> Iterator[None]:
        """Within this, an environment that is made by the task's id is the task's too."""
        supervisors[self._name] = self._next_meter
        try:
            yield
        finally:
            del supervisors[self._name]

    def _supervise(self, env: Any) -> None:
        if getattr(env._settings.supervisor, "_task", None) is not self:
            env._settings.supervisor = self._next_meter()

    def _next_meter(self) -> "_Meter":
        self._check_process()
        self._environments += 1
        return _Meter(self, self._environments - 1)

    def _count(self, steps: int) -> None:
        self._check_process()
        if (self._steps_used + steps) * 100 > self._steps * (100 + OVERSHOOT_PERCENT):
            raise BudgetSpent
        self._steps_used += steps

    def _check_process(self) -> None:
        if os.getpid() != self._process:
            raise BadValue(_OTHER_PROCESS)

    def __deepcopy__(self, memo: object) -> Self:
        return self  # so that the steps of a copied environment count too

    def __setstate__(self, values: dict[str, Any]) -> None:
        vars(self).update(values, _process=None)  # a pickled copy would keep its own count


class _Meter(TaskSupervisor):
    def __init__(self, task: Task, number: int) -> None:
        self._task, self._number = task, number

    def seed_for(self, seed: int | None, row: int) -> int:
        given = f"game {row}" if seed is None else seed
        return derive_seed(self._task._seed, "training", self._task.name, self._number, given)

    def count(self, steps: int) -> None:
        self._task._count(steps)
