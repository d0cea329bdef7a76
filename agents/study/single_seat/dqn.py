"""`dqn`: SB3's DQN, with its default network. It trains without masks, and is tested with them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from stable_baselines3 import DQN

from ripple_agents import Task
from ripple_agents.study import kit


class Settings(NamedTuple):
    games: int
    rollout: int  # each game's steps between copies to the target network
    batch: int
    epochs: int  # how often a step is learned from, on average
    rate: float
    discount: float = 0.95
    exploration: float = 0.05  # the share of random moves, once it has fallen from 1
    exploring: float = 0.2  # the share of the budget over which it falls


TUNED = {
    100_000: Settings(games=32, rollout=8, batch=256, epochs=8, rate=1e-3),
    1_000_000: Settings(games=256, rollout=15, batch=512, epochs=2, rate=1e-3),
}


def learn(task: Task, seed: int, **changes: Any) -> Iterator[Any]:
    """Train DQN on the task, and yield its policy after each stage."""
    settings = kit.tuned(task, TUNED, changes)
    games = kit.games_for(task, settings.games, settings.rollout)
    updates = games * settings.epochs / settings.batch  # for a step in every game
    between_updates = max(1, round(1 / updates))
    model = DQN(
        "MlpPolicy",
        task.make_sb3(games, flat=True),
        learning_rate=lambda _: settings.rate * kit.rate_share(task),
        buffer_size=min(task.steps, 100_000),
        learning_starts=task.steps // 100,
        batch_size=settings.batch,
        gamma=settings.discount,
        n_steps=3,
        train_freq=between_updates,
        gradient_steps=max(1, round(updates)),
        target_update_interval=games * settings.rollout,
        seed=seed,
        device="cpu",
    )
    model.exploration_schedule = lambda _: max(
        settings.exploration,
        1 - (1 - settings.exploration) * task.steps_used / (settings.exploring * task.steps),
    )
    yield from kit.learn_in_stages(model, task, games * between_updates)
