"""`maskable-ppo` in self-play: sb3-contrib's default network, against its own snapshots."""

from collections.abc import Iterator
from typing import Any

from sb3_contrib import MaskablePPO
from stable_baselines3.common.callbacks import BaseCallback, CallbackList
from stable_baselines3.common.logger import Logger

from ...policies.sb3 import from_sb3
from ...training.callbacks import SelfPlayCallback
from ...training.league import League
from ..task import Task
from .schedule import STAGES, games_for, rate_share

SNAPSHOTS = 20  # over a run


class UntilSteps(BaseCallback):
    """Ends `learn` by the task's count, which includes the opponents' moves, as SB3's does not."""

    def __init__(self, task: Task, steps: int) -> None:
        super().__init__()
        self._task, self._steps, self._is_due = task, steps, False

    def _on_rollout_start(self) -> None:
        self._is_due = self._task.steps_used >= self._steps

    def _on_step(self) -> bool:
        return not self._is_due and self._task.steps_used < self._task.steps


def learn(
    task: Task,
    seed: int,
    rate: float = 4e-3,
    entropy: float = 0.01,
    trace: float = 0.7,
    games: int = 64,
    rollout: int = 32,
    minibatches: int = 8,
    epochs: int = 2,
) -> Iterator[Any]:
    """`trace` is GAE's lambda. The `rate` falls to nearly 0."""
    league, players = League({"random": 1}), 4 if task.name == "table" else 2
    games = games_for(task, games, rollout * players)
    model = MaskablePPO(
        "MlpPolicy",
        task.make_sb3(games, opponent=league, flat=True),
        learning_rate=lambda _: rate * rate_share(task),
        n_steps=rollout,
        batch_size=games * rollout // minibatches,
        n_epochs=epochs,
        gamma=0.97,
        gae_lambda=trace,
        ent_coef=entropy,
        seed=seed,
        device="cpu",
    )
    model.set_logger(Logger(None, []))
    self_play = SelfPlayCallback(league, every=max(1, task.steps // players // SNAPSHOTS))
    for stage in range(1, STAGES + 1):
        callbacks = CallbackList([self_play, UntilSteps(task, task.steps * stage // STAGES)])
        if task.steps_used < task.steps:
            model.learn(task.steps, callbacks, reset_num_timesteps=False)
        yield from_sb3(model)
