"""`maskable-ppo`: sb3-contrib's MaskablePPO, with its default network."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from sb3_contrib import MaskablePPO

from ripple_agents import Task
from ripple_agents.study import kit


class Settings(NamedTuple):
    games: int
    rollout: int  # each game's steps between updates
    batch: int
    epochs: int
    rate: float
    entropy: float = 0.02
    discount: float = 0.97
    trace: float = 0.8  # GAE's lambda


TUNED = {
    100_000: Settings(games=32, rollout=32, batch=256, epochs=8, rate=4e-3),
    1_000_000: Settings(games=256, rollout=32, batch=1024, epochs=2, rate=2e-3),
}


def learn(task: Task, seed: int, **changes: Any) -> Iterator[Any]:
    """Train MaskablePPO on the task, and yield its policy after each stage."""
    settings = kit.tuned(task, TUNED, changes)
    games = kit.games_for(task, settings.games, settings.rollout)
    model = MaskablePPO(
        "MlpPolicy",
        task.make_sb3(games, flat=True),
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
    yield from kit.learn_in_stages(model, task, games * settings.rollout)
