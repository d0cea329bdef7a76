"""The reference algorithms. Their settings are frozen with the results in `reference.json`.

They use only the public interface, so any of them can be copied as the start of your own.
"""

from collections.abc import Callable, Iterator
from typing import Any

from sb3_contrib import MaskablePPO
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.logger import Logger

from ..policies.sb3 import from_sb3
from ..training.ppo import RipplePPO
from .task import Task

STAGES = 10  # each ends with a policy, and so with a point of the curve
GAMES = 256


def maskable_ppo(task: Task, seed: int) -> Iterator[Any]:
    """sb3-contrib's MaskablePPO, with its default network."""
    return _stock_ppo(MaskablePPO, task, seed, entropy=0.02)


def ppo(task: Task, seed: int) -> Iterator[Any]:
    """SB3's PPO, with its default network. It trains without masks, and is tested with them."""
    return _stock_ppo(PPO, task, seed, entropy=0.005)


def _stock_ppo(algorithm: Any, task: Task, seed: int, entropy: float) -> Iterator[Any]:
    games = _games(task, GAMES, rollout=32)
    model = algorithm(
        "MlpPolicy",
        task.make_sb3(games, flat=True),
        learning_rate=_falling(task, 2e-3),
        n_steps=32,
        batch_size=games * 4,
        n_epochs=2,
        gamma=0.97,
        gae_lambda=0.8,
        ent_coef=entropy,
        seed=seed,
        device="cpu",
    )
    return _in_stages(model, task, games * 32)


def dqn(task: Task, seed: int) -> Iterator[Any]:
    """SB3's DQN, with its default network. It trains without masks, and is tested with them."""
    games = _games(task, GAMES, rollout=1)
    model = DQN(
        "MlpPolicy",
        task.make_sb3(games, flat=True),
        learning_rate=_falling(task, 1e-3),
        buffer_size=min(task.steps, 100_000),
        learning_starts=task.steps // 100,
        batch_size=512,
        gamma=0.95,
        n_steps=3,
        train_freq=1,
        target_update_interval=4000,
        seed=seed,
        device="cpu",
    )
    model.exploration_schedule = lambda _: max(
        0.05, 1 - 0.95 * task.steps_used / (0.2 * task.steps)
    )
    return _in_stages(model, task, games)


def ripple_ppo(task: Task, seed: int) -> Iterator[Any]:
    """The trainer's own algorithm, with its defaults. It serves both tracks."""
    model = RipplePPO(task, seed=seed)
    model.set_logger(Logger(None, []))
    for stage in range(1, STAGES + 1):
        model.learn(task.steps * stage // STAGES - task.steps_used, reset_num_timesteps=False)
        yield model.snapshot()


def _games(task: Task, usual: int, rollout: int) -> int:
    """The usual number of games, or fewer if a stage of the budget would not hold one rollout."""
    return max(1, min(usual, task.steps // STAGES // rollout))


def _falling(task: Task, first: float) -> Callable[[float], float]:
    """A schedule over the whole budget. SB3's own would start again with each stage."""
    return lambda _: first * max(1 - task.steps_used / task.steps, 0.02)


def _in_stages(model: Any, task: Task, rollout: int) -> Iterator[Any]:
    """Learn in whole rollouts that fit the budget, and yield the policy after each stage."""
    model.set_logger(Logger(None, []))
    for stage in range(1, STAGES + 1):
        rollouts = (task.steps * stage // STAGES - task.steps_used) // rollout
        model.learn(rollouts * rollout, reset_num_timesteps=False)
        yield from_sb3(model)
