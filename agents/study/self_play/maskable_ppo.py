"""`maskable-ppo` in self-play: sb3-contrib's default network, against its own snapshots."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from sb3_contrib import MaskablePPO
from stable_baselines3.common.callbacks import BaseCallback, CallbackList
from stable_baselines3.common.logger import Logger

from ripple_agents import League, SelfPlayCallback, Task, from_sb3
from ripple_agents.study import kit


class Settings(NamedTuple):
    games: int
    rollout: int  # the learner's steps in each game between updates
    batch: int
    epochs: int
    rate: float
    entropy: float = 0.01
    discount: float = 0.97
    trace: float = 0.7  # GAE's lambda
    snapshots: int = 20  # over a run


TUNED = {
    100_000: Settings(games=16, rollout=32, batch=256, epochs=8, rate=2e-3),
    1_000_000: Settings(games=128, rollout=32, batch=512, epochs=2, rate=4e-3),
}


class UntilSteps(BaseCallback):
    """Stops `learn` by the task's count of steps, which unlike SB3's includes opponents' moves."""

    def __init__(self, task: Task, steps: int) -> None:
        super().__init__()
        self._task, self._steps, self._is_due = task, steps, False

    def _on_rollout_start(self) -> None:
        self._is_due = self._task.steps_used >= self._steps

    def _on_step(self) -> bool:
        return not self._is_due and self._task.steps_used < self._task.steps


def learn(task: Task, seed: int, **changes: Any) -> Iterator[Any]:
    """Train MaskablePPO against a league of its snapshots, and yield it after each stage."""
    settings = kit.tuned(task, TUNED, changes)
    league, players = League({"random": 1}), 4 if task.name == "table" else 2
    games = kit.games_for(task, settings.games, settings.rollout * players)
    model = MaskablePPO(
        "MlpPolicy",
        task.make_sb3(games, opponent=league, flat=True),
        learning_rate=lambda _: settings.rate * kit.rate_share(task),
        n_steps=settings.rollout,
        batch_size=min(settings.batch, games * settings.rollout),
        n_epochs=settings.epochs,
        gamma=settings.discount,
        gae_lambda=settings.trace,
        ent_coef=settings.entropy,
        seed=seed,
        device="cpu",
    )
    model.set_logger(Logger(None, []))
    self_play = SelfPlayCallback(league, every=max(1, task.steps // players // settings.snapshots))
    for end in kit.stage_ends(task):
        if task.steps_used < task.steps:
            callbacks = CallbackList([self_play, UntilSteps(task, end)])
            model.learn(task.steps, callbacks, reset_num_timesteps=False)
        yield from_sb3(model)
