"""The five benchmark tasks: single-seat environments in which nothing can be changed.

A released task never changes. A different one gets a new version.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .core.checks import one_of
from .core.errors import BadType, BadValue
from .core.rules import Rules
from .single import RippleEnv
from .single_seat.settings import Supervisor
from .vector import RippleVectorEnv

TRAINING_OPPONENT = "heuristic-v0"


class TaskSpec(NamedTuple):
    id: str
    rules: Rules
    reward: str = "margin"
    encodings: tuple[str, ...] = ("features",)  # the first is the default

    def keywords(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The environment's keywords, with the few that its user may choose."""
        free = ["flat", "render_mode", *["encoding"] * (len(self.encodings) > 1)]
        for name in given:
            if name not in free:
                raise BadType(
                    f"unexpected keyword argument {name!r}: the task {self.id} is fixed, and "
                    f"takes only {', '.join(free)}. Ripple-v0 takes every keyword"
                )
        one_of("encoding", given.get("encoding", self.encodings[0]), self.encodings)
        fixed = {
            "opponent": TRAINING_OPPONENT,
            "reward": self.reward,
            "encoding": self.encodings[0],
        }
        return {**vars(self.rules), **fixed, **given}


TASKS = {
    "round": TaskSpec("ripple/Round-v0", Rules(rounds=1)),
    "raw": TaskSpec("ripple/Raw-v0", Rules(rounds=1), encodings=("onehot", "cards")),
    "win": TaskSpec("ripple/Win-v0", Rules(), reward="win"),
    "six": TaskSpec("ripple/Six-v0", Rules(players=6, rounds=1)),
    "same": TaskSpec("ripple/Same-v0", Rules(rounds=1, block_party="same")),
}


class TaskSupervisor(Supervisor):
    def allow(self, what: str) -> None:
        raise BadValue(f"{what} would change the task, which is fixed. Ripple-v0 allows it")


# By task. A study's run puts its own here, to count the steps of environments made by their id.
supervisors: dict[str, Callable[[], TaskSupervisor]] = {}


class TaskEnv(RippleEnv):
    def __init__(self, *, _task: str, **keywords: Any) -> None:
        super().__init__(**TASKS[_task].keywords(keywords))
        self._settings.supervisor = supervisors.get(_task, TaskSupervisor)()


class TaskVectorEnv(RippleVectorEnv):
    def __init__(self, num_envs: int = 1, *, _task: str, **keywords: Any) -> None:
        mode = {key: keywords.pop(key) for key in keywords.keys() & {"autoreset_mode"}}
        super().__init__(num_envs, **mode, **TASKS[_task].keywords(keywords))
        self._settings.supervisor = supervisors.get(_task, TaskSupervisor)()
