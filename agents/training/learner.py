"""MaskablePPO, its league and its games: all that a checkpoint has to bring back."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib import MaskablePPO
from stable_baselines3.common.logger import Logger

from ripple_env import Rules
from ripple_env.core.actions import ACTIONS
from ripple_env.core.seeds import consecutive_seeds, derive_seed
from ripple_env.core.types import Array
from ripple_env.encodings import ENCODINGS
from ripple_env.policies.protocol import Policy

from ..policies.neural import NeuralPolicy, checked_weights
from .league import League
from .optimiser import Soap
from .policy import AllSeatsPolicy
from .rollout import Rollout, Stopwatch
from .settings import Settings
from .sources import SOURCES

_FINAL_SHARE = 0.02  # of the learning rate and the entropy bonus, at the end of a run
_VALUE_WEIGHT = 12.0
_TORCH_SEEDS = 2**32
_LARGE_BLOCK = 31 * 2**20


def table_rules(settings: Settings) -> list[Rules]:
    return [Rules(players=players, **settings.rules) for players in settings.players]


class Learner:
    def __init__(self, settings: Settings, opponent: Policy | None = None, steps: int = 0) -> None:
        # Once glibc has freed a block this large, it reuses smaller ones in place of mapping new
        # pages for every activation, which costs a fifth of the time.
        np.empty(_LARGE_BLOCK, np.uint8)
        self.settings = settings
        self.steps = steps
        self.watch = Stopwatch()
        self.league = League(settings.self_play, opponent)

        # SB3 makes the updates. It has no environment, because its own loop knows only one seat.
        self.model = MaskablePPO(
            AllSeatsPolicy,
            None,  # type: ignore[arg-type]
            learning_rate=lambda remaining: settings.learning_rate * _annealed(remaining),
            n_steps=1,
            batch_size=settings.batch_size,
            n_epochs=settings.epochs,
            vf_coef=_VALUE_WEIGHT,
            policy_kwargs={"width": settings.width, "optimizer_class": Soap},
            seed=derive_seed(settings.seed, "network", steps) % _TORCH_SEEDS,
            device=settings.device,
            _init_setup_model=False,
        )
        self.model.observation_space = ENCODINGS["features"].space()
        self.model.action_space = spaces.Discrete(ACTIONS)
        self.model.n_envs = 1
        self.model._setup_model()
        self.model.set_logger(Logger(None, []))
        assert isinstance(self.model.policy, AllSeatsPolicy)
        self.policy = self.model.policy
        self.policy.barrier = settings.barrier

        # A resumed run gets new deals, since the step count is part of their seed.
        seeds = consecutive_seeds(
            derive_seed(settings.seed, "training deals", steps), settings.games
        )
        source = SOURCES[settings.env](table_rules(settings), seeds)
        seed = derive_seed(settings.seed, "league", steps)
        self.rollout = Rollout(settings, source, self.league, seed, self.watch)
        self.model.rollout_buffer = self.rollout  # type: ignore[assignment]

    def learn(self, progress: float) -> None:
        """One rollout and one update, at this share of the way through the run."""
        self.steps += self.rollout.collect(self.policy)
        self.model._current_progress_remaining = 1 - progress
        self.model.ent_coef = self.settings.entropy * _annealed(1 - progress)
        if len(self.rollout.returns) > 1:
            with self.watch("update"):
                self.model.train()
        due = self.steps // self.settings.snapshot_every > self.league.snapshots_taken
        if due and not self.league.is_fixed:
            self.league.add_snapshot(f"step {self.steps}", self.policy.export())

    def snapshot(self) -> NeuralPolicy:
        return NeuralPolicy(self.policy.export())

    def state(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """JSON and arrays for a checkpoint. The arrays are named `group/layer`."""
        groups = {"network": self.policy.export()}
        for name, layer in self.policy.layers.items():
            for moment, tensor in self.policy.optimizer.state[layer].items():
                groups.setdefault(moment, {})[name] = tensor.cpu().numpy()
        for index, member in enumerate(self.league.members):
            if isinstance(member.policy, NeuralPolicy) and not self.league.is_fixed:
                groups[f"member{index}"] = dict(member.policy.weights)
        meta = {
            "steps": self.steps,
            "league": [[member.name, member.loss_rate] for member in self.league.members],
            "snapshots_taken": self.league.snapshots_taken,
            "seconds_by_part": dict(self.watch.seconds),
        }
        arrays = {
            f"{group}/{name}": array for group in groups for name, array in groups[group].items()
        }
        return meta, arrays

    def restore(self, meta: Mapping[str, Any], groups: Mapping[str, Mapping[str, Array]]) -> None:
        self.policy.adopt(groups["network"])
        for name, layer in self.policy.layers.items():
            for moment, tensor in self.policy.optimizer.state[layer].items():
                tensor.copy_(torch.tensor(groups[moment][name]).view(tensor.shape))
        for index, (name, loss_rate) in enumerate(meta["league"]):
            if index == len(self.league.members):
                self.league.add_snapshot(name, checked_weights(name, groups[f"member{index}"]))
            self.league.members[index].loss_rate = float(loss_rate)
        self.league.snapshots_taken = int(meta["snapshots_taken"])
        self.watch.seconds.update(meta["seconds_by_part"])


def _annealed(remaining: float) -> float:
    return _FINAL_SHARE + (1 - _FINAL_SHARE) * remaining
