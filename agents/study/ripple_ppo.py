"""`ripple-ppo`: the trainer's own algorithm. It serves both tracks."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from stable_baselines3.common.logger import Logger

from ripple_agents import RipplePPO, Task
from ripple_agents.study import kit


class Settings(NamedTuple):
    games: int
    rollout: int  # the steps between updates, in all the games together
    batch: int
    epochs: int
    rate: float


TUNED = {
    100_000: Settings(games=12, rollout=512, batch=128, epochs=3, rate=3e-3),
    1_000_000: Settings(games=256, rollout=4096, batch=512, epochs=2, rate=6e-3),
}
ON_TASK = {
    "raw": TUNED | {100_000: Settings(games=48, rollout=256, batch=128, epochs=3, rate=6e-3)},
    "zero": TUNED | {100_000: Settings(games=12, rollout=256, batch=128, epochs=3, rate=3e-3)},
    "win": TUNED | {100_000: Settings(games=768, rollout=256, batch=512, epochs=6, rate=6e-3)},
}


def learn(task: Task, seed: int, **changes: Any) -> Iterator[Any]:
    """Train `RipplePPO` on the task, and yield a snapshot after each stage."""
    settings = kit.tuned(task, ON_TASK.get(task.name, TUNED), changes)
    model = RipplePPO(
        task,
        seed=seed,
        games=settings.games,
        rollout=min(settings.rollout, max(2, kit.stage_ends(task)[0])),
        batch_size=settings.batch,
        epochs=settings.epochs,
        learning_rate=settings.rate,
    )
    model.set_logger(Logger(None, []))
    for end in kit.stage_ends(task):
        model.learn(end - task.steps_used, reset_num_timesteps=False)
        yield model.snapshot()
