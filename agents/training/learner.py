"""MaskablePPO, its league and its games: all that a checkpoint has to bring back."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib import MaskablePPO
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.utils import explained_variance
from torch import Tensor

from ripple_env import Rules
from ripple_env.core.actions import ACTIONS
from ripple_env.core.seeds import consecutive_seeds, derive_seed
from ripple_env.core.types import Array
from ripple_env.encodings import ENCODINGS
from ripple_env.policies.protocol import Policy

from ..modules.architectures import SLOTS, Architecture
from ..policies.modular import ModulePolicy
from ..policies.neural import NeuralPolicy
from .group import ProcessGroup
from .league import League
from .optimiser import Soap
from .rollout import Diverged, Minibatch, Rollout
from .seats_policy import SeatsPolicy, policy_class
from .settings import Settings
from .sources import SOURCES

_FINAL_SHARE = 0.02  # of the learning rate and the entropy bonus, at the end of a run
_VALUE_WEIGHT, _CLIP_RANGE = 12.0, 0.2
# The optimiser's first steps move every weight by the whole learning rate, and the trunk's inputs
# are nearly all positive. At the full rate that switches most of its ReLUs off, for good.
WARM_UP_STEPS = 128
_LOGGED = (
    "loss",
    "policy_gradient_loss",
    "value_loss",
    "entropy_loss",
    "approx_kl",
    "clip_fraction",
)
_LARGEST_SIDE = 1024  # of a matrix in a user's network, for SOAP
_EPSILON = 1e-8
_TORCH_SEEDS = 2**32
_LARGE_BLOCK = 31 * 2**20


def table_rules(settings: Settings) -> list[Rules]:
    return [Rules(players=players, **settings.rules) for players in settings.players]


class Learner(MaskablePPO):
    """MaskablePPO that plays its own games, since SB3's environments know only one seat.

    `iterate` takes the place of `learn`, so that a run can save and stop between updates. In a
    group, every worker has one, and they all make each call together.
    """

    policy: SeatsPolicy
    rollout_buffer: Rollout  # type: ignore[assignment]

    def __init__(
        self,
        settings: Settings,
        opponent: Policy | None = None,
        steps: int = 0,
        group: ProcessGroup | None = None,
        architecture: Architecture = SLOTS,
    ) -> None:
        self.group = group or ProcessGroup()
        self.watch = self.group.watch
        self.architecture = architecture
        keep_freed_memory()
        super().__init__(
            policy_class(architecture),
            None,  # type: ignore[arg-type]
            learning_rate=lambda remaining: settings.learning_rate * annealed(remaining),
            n_steps=1,
            batch_size=settings.batch_size,
            n_epochs=settings.epochs,
            vf_coef=_VALUE_WEIGHT,
            policy_kwargs={
                "width": settings.width,
                "barrier": settings.barrier,
                "architecture": architecture,
                "optimizer_class": Soap,
                "optimizer_kwargs": {"largest_side": _LARGEST_SIDE if architecture.code else None},
            },
            seed=self._seed_for("network", settings, steps) % _TORCH_SEEDS,
            device=settings.device,
            _init_setup_model=False,
        )
        self.settings, self.num_timesteps = settings, steps
        self._has_league = opponent is None
        self.league = _league_of(opponent)
        self._setup_model()
        self.set_logger(Logger(None, []))

    def _setup_model(self) -> None:
        self.observation_space = ENCODINGS[self.architecture.encoding].space()
        self.action_space = spaces.Discrete(ACTIONS)
        self.n_envs = 1
        super()._setup_model()
        # A resumed run gets new deals, since the step count is part of their seed.
        settings, steps = self.settings, self.num_timesteps
        seeds = consecutive_seeds(
            derive_seed(settings.seed, "training deals", steps), settings.games
        )
        own = np.array_split(np.arange(settings.games), self.group.size)[self.group.rank]
        tables = table_rules(settings)
        first = own[0] % len(tables)  # a game has the same table however many workers there are
        self.rollout_buffer = Rollout(
            settings if self._has_league else replace(settings, self_play=0),
            SOURCES[settings.env](
                tables[first:] + tables[:first], seeds[own], self.architecture.encoding
            ),
            self.league,
            self._seed_for("league", settings, steps),
            self.watch,
        )

    def _seed_for(self, purpose: str, settings: Settings, steps: int) -> int:
        seed = derive_seed(settings.seed, purpose, steps)
        return derive_seed(seed, "worker", self.group.rank) if self.group.rank else seed

    def iterate(self, progress: float) -> None:
        """One rollout and one update, at this share of the way through the run."""
        steps, league = self.rollout_buffer.collect(self.policy), self.league
        own = steps, len(self.rollout_buffer.returns), list(league.loss_rates.values())
        all_steps, usable, loss_rates = zip(*self.group.all_gather(own), strict=True)
        self.num_timesteps += sum(all_steps)
        league.loss_rates.update(zip(league, np.mean(loss_rates, axis=0).tolist(), strict=True))
        self._current_progress_remaining = 1 - progress
        self.ent_coef = self.settings.entropy * annealed(1 - progress)
        # Advantages are normalised within a minibatch, which takes two steps at least.
        self._minibatches = min(max(1, round(min(usable) / self.batch_size)), min(usable) // 2)
        if self._minibatches:
            with self.watch("update"):
                self.train()
        due = self.num_timesteps // self.settings.snapshot_every > league.snapshots_taken
        if due and self._has_league:
            league.add_snapshot(self.snapshot(), f"step {self.num_timesteps}")

    def train(self) -> None:
        self._update_learning_rate(self.policy.optimizer)
        try:
            figures = self._update().tolist()
            finite = all(layer.isfinite().all() for layer in self.policy.parameters())
        except torch.linalg.LinAlgError:  # type: ignore[attr-defined]
            finite = False  # the optimiser has met a gradient that is not
        if not finite:
            raise Diverged
        for name, value in zip(_LOGGED, figures, strict=True):
            self.logger.record(f"train/{name}", value)
        explained = explained_variance(self.rollout_buffer.values, self.rollout_buffer.returns)
        self.logger.record("train/explained_variance", explained)

    def _update(self) -> Tensor:
        """SB3's update, with gradients averaged over the group. It returns the means of `_LOGGED`.

        SB3's own reads several figures back from the device after each minibatch. This reads none.
        """
        layers = [layer for layer in self.policy.parameters() if layer.requires_grad]
        figures = []
        gradient = layers[0].new_zeros(sum(layer.numel() for layer in layers))
        parts = torch.split(gradient, [layer.numel() for layer in layers])
        for layer, part in zip(layers, parts, strict=True):
            layer.grad = part.view_as(layer)
        for _ in range(self.n_epochs):
            for batch in self.rollout_buffer.minibatches(self.policy, self._minibatches):
                loss, *others = self._losses(batch)
                gradient.zero_()
                loss.backward()  # type: ignore[no-untyped-call]
                self.group.all_reduce_mean(gradient)
                gradient *= (self.max_grad_norm / (gradient.norm() + _EPSILON)).clamp(max=1)
                self._step()
                figures.append(torch.stack([loss, *others]).detach())
        self.policy.after_update(batch.inputs)
        self.align_weights()
        return torch.stack(figures).mean(dim=0)

    def _step(self) -> None:
        optimiser = cast(Soap, self.policy.optimizer)
        taken = int(optimiser.state_of(next(iter(self.policy.trainable().values())))["step"])
        rate = self.lr_schedule(self._current_progress_remaining)
        optimiser.param_groups[0]["lr"] = rate * min(1, (taken + 1) / WARM_UP_STEPS)
        optimiser.step()

    def _losses(self, batch: Minibatch) -> list[Tensor]:
        """PPO's clipped loss, and the rest of `_LOGGED`."""
        values, log_probs, entropy = self.policy.evaluate_actions(
            (batch.inputs, batch.in_self_play), batch.actions, batch.action_masks
        )
        advantages = (batch.advantages - batch.advantages.mean()) / (
            batch.advantages.std() + _EPSILON
        )
        log_ratio = log_probs - batch.log_probs
        ratio = log_ratio.exp()
        clipped = ratio.clamp(1 - _CLIP_RANGE, 1 + _CLIP_RANGE)
        policy_loss = -torch.minimum(advantages * ratio, advantages * clipped).mean()
        value_loss = torch.nn.functional.mse_loss(values, batch.returns)
        entropy_loss = -entropy.mean()
        loss = policy_loss + self.ent_coef * entropy_loss + self.vf_coef * value_loss
        divergence, clip_fraction = (
            (ratio - 1 - log_ratio).mean(),
            (ratio != clipped).float().mean(),
        )
        return [loss, policy_loss, value_loss, entropy_loss, divergence, clip_fraction]

    def align_weights(self) -> None:
        """Give every worker the leader's weights, since machines may round differently.

        Running statistics, as of batch normalisation, are the leader's too, as in torch's DDP.
        """
        statistics = [each for each in self.policy.buffers() if each.is_floating_point()]
        self.group.broadcast([*self.policy.parameters(), *statistics])

    def snapshot(self) -> NeuralPolicy | ModulePolicy:
        weights = self.policy.export()
        if not all(np.isfinite(array).all() for array in weights.values()):
            raise Diverged
        return self.policy.snapshot(weights)

    def state(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """JSON and arrays for a checkpoint. The arrays are named `group/layer`."""
        groups: dict[str, Any] = {"network": self.policy.export()}
        for name, moment, tensor in self._moments():
            groups.setdefault(moment, {})[name] = tensor.cpu().numpy()
        for index, name in enumerate(self.league):
            if name in self.league.snapshots:
                groups[f"member{index}"] = cast(Any, self.league[name]).weights
        about, code = self.architecture.stored()
        meta = about | {
            "steps": self.num_timesteps,
            "league": [list(each) for each in self.league.loss_rates.items()],
            "snapshots_taken": self.league.snapshots_taken,
            "seconds_by_part": dict(self.watch.seconds),
        }
        arrays = {f"{key}/{name}": array for key in groups for name, array in groups[key].items()}
        return meta, arrays | code

    def restore(self, meta: Mapping[str, Any], groups: Mapping[str, Mapping[str, Array]]) -> None:
        self.policy.adopt(groups["network"])
        for name, moment, tensor in self._moments():
            tensor.copy_(torch.tensor(groups[moment][name]).view(tensor.shape))
        for index, (name, loss_rate) in enumerate(meta["league"]):
            if name not in self.league:
                self.league.add_snapshot(self.policy.player(groups[f"member{index}"]), name)
            self.league.loss_rates[name] = float(loss_rate)
        self.league.snapshots_taken = int(meta["snapshots_taken"])
        self.watch.seconds.update(meta["seconds_by_part"])

    def _moments(self) -> Iterator[tuple[str, str, torch.Tensor]]:
        """The optimiser's tensors, each after its layer's name and its own."""
        for name, layer in self.policy.trainable().items():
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
