"""The reference algorithms. Their settings are frozen with the results in `reference.json`.

They use only the public interface, so any of them can be copied as the start of your own.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sb3_contrib import MaskablePPO
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecEnvWrapper

from ripple_env import Phase
from ripple_env.engine import feature_layout

from ..policies.sb3 import from_sb3
from ..training.onehot_policy import OneHotPolicy
from ..training.optimiser import Soap
from ..training.policy import RipplePolicy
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
    """MaskablePPO with our networks and optimiser."""
    raw = task.name == "raw"
    rollout = 16 if raw else 32
    games = _games(task, GAMES * (4 if task.steps > 3_000_000 else 1), rollout)
    envs = task.make_sb3(games, flat=True)
    model = MaskablePPO(
        OneHotPolicy if raw else RipplePolicy,
        RoundByRound(envs) if task.name == "win" else envs,
        learning_rate=_falling(task, 5e-3 if raw else 6e-3),
        n_steps=rollout,
        batch_size=games * rollout // 8,
        n_epochs=1,
        gamma=1,
        gae_lambda=0.6 if raw else 0.7,
        vf_coef=1,
        policy_kwargs={"optimizer_class": Soap, "barrier": 0.3},
        seed=seed,
        device="cpu",
    )
    return _in_stages(model, task, games * rollout, FallingEntropy(task, 0.03 if raw else 0.05))


class FallingEntropy(BaseCallback):
    """SB3 has no schedule for the entropy bonus."""

    def __init__(self, task: Task, first: float) -> None:
        super().__init__()
        self._schedule = _falling(task, first)

    def _on_step(self) -> bool:
        self.model.ent_coef = self._schedule(0)  # type: ignore[attr-defined]
        return True


class RoundByRound(VecEnvWrapper):
    """Makes each round an episode that pays its margin, which the observed totals give away."""

    _LEAD = feature_layout.SEATS + feature_layout.SEAT_LEAD
    _FLIPPING = feature_layout.PHASE + Phase.FLIP
    _REWARD_PER_LEAD = 2  # the lead is in hundreds of points, and rewards are in fifties

    def reset(self) -> Any:
        self._seen: Any = self.venv.reset()
        return self._seen

    def step_wait(self) -> Any:
        before = self._seen
        self._seen, _, game_over, infos = self.venv.step_wait()
        leads = self._seen[:, self._LEAD].copy()
        for row in np.flatnonzero(game_over):
            leads[row] = infos[row]["terminal_observation"][self._LEAD]
        dealt_again = self._seen[:, self._FLIPPING] > before[:, self._FLIPPING]
        rewards = (leads - before[:, self._LEAD]) * self._REWARD_PER_LEAD
        return self._seen, rewards, game_over | dealt_again, infos


def _games(task: Task, usual: int, rollout: int) -> int:
    """The usual number of games, or fewer if a stage of the budget would not hold one rollout."""
    return max(1, min(usual, task.steps // STAGES // rollout))


def _falling(task: Task, first: float) -> Callable[[float], float]:
    """A schedule over the whole budget. SB3's own would start again with each stage."""
    return lambda _: first * max(1 - task.steps_used / task.steps, 0.02)


def _in_stages(model: Any, task: Task, rollout: int, callback: Any = None) -> Iterator[Any]:
    """Learn in whole rollouts that fit the budget, and yield the policy after each stage."""
    model.set_logger(Logger(None, []))
    for stage in range(1, STAGES + 1):
        rollouts = (task.steps * stage // STAGES - task.steps_used) // rollout
        model.learn(rollouts * rollout, callback, reset_num_timesteps=False)
        yield from_sb3(model)
