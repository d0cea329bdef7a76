"""MaskablePPO, its league and its games: all that a checkpoint has to bring back."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib import MaskablePPO
from stable_baselines3.common.logger import Logger

from ripple_env import Rules
from ripple_env.core.actions import ACTIONS
from ripple_env.core.errors import BadValue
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
DIVERGED = "training diverged; the last checkpoint stands. Lower --learning-rate"
_TORCH_SEEDS = 2**32
_LARGE_BLOCK = 31 * 2**20


def table_rules(settings: Settings) -> list[Rules]:
    return [Rules(players=players, **settings.rules) for players in settings.players]


class Learner(MaskablePPO):
    """MaskablePPO that plays its own games, since SB3's environments know only one seat.

    `iterate` takes the place of `learn`, so that a run can save and stop between updates.
    """

    policy: AllSeatsPolicy
    rollout_buffer: Rollout  # type: ignore[assignment]

    def __init__(self, settings: Settings, opponent: Policy | None = None, steps: int = 0) -> None:
        keep_freed_memory()
        super().__init__(
            AllSeatsPolicy,
            None,  # type: ignore[arg-type]
            learning_rate=lambda remaining: settings.learning_rate * annealed(remaining),
            n_steps=1,
            batch_size=settings.batch_size,
            n_epochs=settings.epochs,
            vf_coef=_VALUE_WEIGHT,
            policy_kwargs={
                "width": settings.width,
                "barrier": settings.barrier,
                "optimizer_class": Soap,
            },
            seed=derive_seed(settings.seed, "network", steps) % _TORCH_SEEDS,
            device=settings.device,
            _init_setup_model=False,
        )
        self.settings, self.num_timesteps = settings, steps
        self.watch = Stopwatch()
        self._has_league = opponent is None
        self.league = _league_of(opponent)
        self._setup_model()
        self.set_logger(Logger(None, []))

    def _setup_model(self) -> None:
        self.observation_space = ENCODINGS["features"].space()
        self.action_space = spaces.Discrete(ACTIONS)
        self.n_envs = 1
        super()._setup_model()
        # A resumed run gets new deals, since the step count is part of their seed.
        settings, steps = self.settings, self.num_timesteps
        seeds = consecutive_seeds(
            derive_seed(settings.seed, "training deals", steps), settings.games
        )
        self.rollout_buffer = Rollout(
            settings if self._has_league else replace(settings, self_play=0),
            SOURCES[settings.env](table_rules(settings), seeds),
            self.league,
            derive_seed(settings.seed, "league", steps),
            self.watch,
        )

    def iterate(self, progress: float) -> None:
        """One rollout and one update, at this share of the way through the run."""
        self.num_timesteps += self.rollout_buffer.collect(self.policy)
        self._current_progress_remaining = 1 - progress
        self.ent_coef = self.settings.entropy * annealed(1 - progress)
        if len(self.rollout_buffer.returns) > 1:
            with self.watch("update"):
                self.train()
        due = self.num_timesteps // self.settings.snapshot_every > self.league.snapshots_taken
        if due and self._has_league:
            self.league.add_snapshot(self.snapshot(), f"step {self.num_timesteps}")

    def train(self) -> None:
        try:
            super().train()
            finite = all(layer.isfinite().all() for layer in self.policy.parameters())
        except torch.linalg.LinAlgError:  # type: ignore[attr-defined]
            finite = False  # the optimiser has met a gradient that is not
        if not finite:
            raise BadValue(DIVERGED)

    def snapshot(self) -> NeuralPolicy:
        return NeuralPolicy(self.policy.export())

    def state(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """JSON and arrays for a checkpoint. The arrays are named `group/layer`."""
        groups: dict[str, Any] = {"network": self.policy.export()}
        for name, moment, tensor in self._moments():
            groups.setdefault(moment, {})[name] = tensor.cpu().numpy()
        for index, name in enumerate(self.league):
            if name in self.league.snapshots:
                groups[f"member{index}"] = cast(NeuralPolicy, self.league[name]).weights
        meta = {
            "steps": self.num_timesteps,
            "league": [list(each) for each in self.league.loss_rates.items()],
            "snapshots_taken": self.league.snapshots_taken,
            "seconds_by_part": dict(self.watch.seconds),
        }
        arrays = {
            f"{group}/{name}": array for group in groups for name, array in groups[group].items()
        }
        return meta, arrays

    def restore(self, meta: Mapping[str, Any], groups: Mapping[str, Mapping[str, Array]]) -> None:
        self.policy.adopt(groups["network"])
        for name, moment, tensor in self._moments():
            tensor.copy_(torch.tensor(groups[moment][name]).view(tensor.shape))
        for index, (name, loss_rate) in enumerate(meta["league"]):
            if name not in self.league:
                weights = checked_weights(name, groups[f"member{index}"])
                self.league.add_snapshot(NeuralPolicy(weights), name)
            self.league.loss_rates[name] = float(loss_rate)
        self.league.snapshots_taken = int(meta["snapshots_taken"])
        self.watch.seconds.update(meta["seconds_by_part"])

    def _moments(self) -> Iterator[tuple[str, str, torch.Tensor]]:
        """The optimiser's tensors, each after its layer's name and its own."""
        for name, layer in self.policy.layers.items():
            for moment, tensor in cast(Soap, self.policy.optimizer).state_of(layer).items():
                yield name, moment, tensor


def _league_of(opponent: Policy | None) -> League:
    """The usual league, or one whose only member is a fixed opponent."""
    league = League()
    if opponent is not None:
        league.add(opponent, name="fixed")
        for name in list(league)[:-1]:
            league.remove(name)
    return league


def keep_freed_memory() -> None:
    """Once glibc has freed a block this large, it reuses smaller ones.

    Otherwise it maps new pages for every activation, which costs a fifth of the time.
    """
    np.empty(_LARGE_BLOCK, np.uint8)


def annealed(remaining: float) -> float:
    return _FINAL_SHARE + (1 - _FINAL_SHARE) * remaining
