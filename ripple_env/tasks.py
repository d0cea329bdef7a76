"""The benchmark's tasks: environments whose rules, reward and opponent are fixed.

Five give the learner one seat against a fixed opponent, and three give it every seat. In one more
it adapts to an opponent with habits. A released task never changes. A different one gets a new
version.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

from .aec import raw_env
from .core.checks import check_choice, check_int
from .core.errors import RippleTypeError, RippleValueError
from .core.rules import Rules
from .core.seeds import MAX_SEED, consecutive_seeds, derive_seed, seed_or_random
from .core.types import Array
from .game.array import GameArray
from .game.batch import BatchGame
from .game.supervisor import UNSUPERVISED, Supervisor
from .policies.protocol import built_in_version
from .single import RippleEnv
from .vector import RippleVectorEnv

TRAINING_OPPONENT = "heuristic-v0"


class TaskSpec(NamedTuple):
    """The definition of one task."""

    id: str
    rules: Rules
    reward: str = "margin"
    encodings: tuple[str, ...] = ("features",)  # the first is the default
    self_play: bool = False
    opponent: str = TRAINING_OPPONENT
    opponent_moves: bool = False

    def keywords(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return the task's keywords for a single-seat environment, merged with the user's."""
        free = ["flat", "render_mode", "opponent"] if self.self_play else ["flat", "render_mode"]
        own = self.check_keywords(given, free)
        if self.self_play and "opponent" not in own:
            raise RippleValueError(
                f"{self.id} is a self-play task, so it has no opponent of its own, and an "
                "algorithm for the single-seat tasks does not fit it. Pass opponent=, with your "
                'own policies or "random", or play every seat through make_batch or make_aec'
            )
        against = {"opponent": self.opponent, "opponent_moves": self.opponent_moves}
        return {**vars(self.rules), **against, **own}

    def check_keywords(self, given: Mapping[str, Any], free: Collection[str]) -> dict[str, Any]:
        """Return the reward, the encoding and the user's keywords, which must be among `free`."""
        if len(self.encodings) > 1:
            free = [*free, "encoding"]
        for name in given:
            if name not in free:
                raise RippleTypeError(
                    f"unexpected keyword argument {name!r}: the task {self.id} is fixed, and "
                    f"takes only {', '.join(free)}. Ripple-v0 takes every keyword"
                )
        check_choice("encoding", given.get("encoding", self.encodings[0]), self.encodings)
        return {"reward": self.reward, "encoding": self.encodings[0], **given}


_RAW, _ANY = ("onehot", "cards"), ("features", "onehot", "cards")
TASKS = {
    "round": TaskSpec("ripple/Round-v0", Rules(rounds=1)),
    "raw": TaskSpec("ripple/Raw-v0", Rules(rounds=1), encodings=_RAW),
    "win": TaskSpec("ripple/Win-v0", Rules(), reward="win"),
    "six": TaskSpec("ripple/Six-v0", Rules(players=6, rounds=1)),
    "same": TaskSpec("ripple/Same-v0", Rules(rounds=1, block_party="same")),
}
SELF_PLAY_TASKS = {
    "duel": TaskSpec("ripple/duel-v0", Rules(rounds=1), encodings=_ANY, self_play=True),
    "table": TaskSpec("ripple/table-v0", Rules(4, rounds=1), encodings=_ANY, self_play=True),
    "zero": TaskSpec("ripple/zero-v0", Rules(rounds=1), encodings=_RAW, self_play=True),
}
STUDY_TASKS = TASKS | SELF_PLAY_TASKS
ADAPT = TaskSpec("ripple/Adapt-v0", Rules(rounds=10), opponent="habits-v0", opponent_moves=True)
GYMNASIUM_TASKS = TASKS | {"adapt": ADAPT}
_SPECS = STUDY_TASKS | GYMNASIUM_TASKS


class TaskSupervisor(Supervisor):
    """Refuses anything that would change a task or reveal its hidden cards."""

    def __init__(self, task: str) -> None:
        self._spec = _SPECS[task]

    def check_allowed(self, what: str) -> None:
        raise RippleValueError(f"{what} would change the task, which is fixed. Ripple-v0 allows it")

    def check_new_opponent_allowed(self) -> None:
        if not self._spec.self_play:
            super().check_new_opponent_allowed()

    def check_opponents_allowed(self, policies: Iterable[Any]) -> None:
        if not self._spec.self_play:
            return
        for policy in policies:
            version = built_in_version(policy)
            if version not in (None, "random"):
                raise RippleValueError(
                    f"{self._spec.id} must be learned from scratch, so it refuses the built-in "
                    "opponent "
                    f'{version}. Use your own policies, or "random", as in League({{"random": 1}})'
                )

    def for_copies(self) -> Supervisor:
        return UNSUPERVISED


# A factory for each task. A study's run installs its own, to count the steps of environments that
# are made by their id.
supervisors: dict[str, Callable[[], TaskSupervisor]] = {}


def supervisor_for(task: str) -> TaskSupervisor:
    """Return a supervisor for a new environment of this task."""
    return supervisors[task]() if task in supervisors else TaskSupervisor(task)


class TaskEnv(RippleEnv):
    """A task as a Gymnasium environment."""

    def __init__(self, *, _task: str, **keywords: Any) -> None:
        keywords = _SPECS[_task].keywords(keywords)
        super().__init__(**keywords, _supervisor=supervisor_for(_task))


class TaskVectorEnv(RippleVectorEnv):
    """A task as a Gymnasium vector environment."""

    def __init__(self, num_envs: int = 1, *, _task: str, **keywords: Any) -> None:
        mode = {key: keywords.pop(key) for key in keywords.keys() & {"autoreset_mode"}}
        keywords = _SPECS[_task].keywords(keywords)
        super().__init__(num_envs, **mode, **keywords, _supervisor=supervisor_for(_task))


class TaskAecEnv(raw_env):
    """A self-play task as a PettingZoo environment."""

    def __init__(self, *, _task: str, **keywords: Any) -> None:
        spec = SELF_PLAY_TASKS[_task]
        chosen = spec.check_keywords(keywords, ["render_mode", "on_illegal", "max_cycles"])
        super().__init__(**vars(spec.rules), **chosen)
        self._supervisor = supervisor_for(_task)


class TaskBatch(BatchGame):
    """A self-play task as a batch. Every copy of its games has different hidden cards."""

    def __init__(self, games: int, *, _task: str, **keywords: Any) -> None:
        spec = SELF_PLAY_TASKS[_task]
        chosen = spec.check_keywords(keywords, ["autoreset", "on_illegal", "threads"])
        supervisor = supervisor_for(_task)
        seeds = consecutive_seeds(supervisor.seed_for(None, 0), games)
        super().__init__(games, spec.rules, seeds, **chosen)
        self._games.supervisor = supervisor
        self._secret, self._copies_made = seed_or_random(supervisor.seed_for(None, 1)), 0

    def redeal(self, seed: int | None = None) -> None:
        # If the user's seed were used directly, redealing a copy would reveal the new cards.
        given = None if seed is None else check_int("seed", seed, 0, MAX_SEED)
        super().redeal(derive_seed(self._next_seed(), given))

    def _copies(self, rows: Array) -> GameArray:
        copies = super()._copies(rows)
        copies.redeal(self._next_seed())
        return copies

    def _next_seed(self) -> int:
        """Return a new seed for redealing, which the algorithm cannot predict."""
        self._copies_made += 1
        return derive_seed(self._secret, self._copies_made)

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (BatchGame,), vars(self.take(self._games.all_rows))

    def _with(self, games: GameArray) -> BatchGame:
        batch = object.__new__(BatchGame)
        vars(batch).update(vars(self), _games=games)
        del vars(batch)["_secret"], vars(batch)["_copies_made"]
        return batch
