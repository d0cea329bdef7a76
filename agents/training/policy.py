"""Networks as SB3 policies: for `MaskablePPO` on any of the environments, and for `RipplePPO`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib.common.maskable.distributions import MaskableDistribution
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3.common.torch_layers import CombinedExtractor
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor

from ripple_env.core.errors import BadValue
from ripple_env.core.types import Array
from ripple_env.encodings import ENCODINGS

from ..networks.architectures import SLOTS, Architecture
from ..networks.checks import check_copy, check_play
from ..networks.own import seeded
from ..networks.slots.in_torch import in_torch, initial_layers
from ..networks.slots.layers import GOALS, MARGIN_GOAL
from ..policies.modular import ModulePolicy
from ..policies.neural import NeuralPolicy, checked_weights

_MASKED_LOGIT = -1e8


class LogitPolicy(MaskableActorCriticPolicy):
    """A policy for `MaskablePPO` around one network, whose `_heads` gives logits and values."""

    def __init__(
        self,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        lr_schedule: Schedule,
        width: int = 32,
        barrier: float = 0.0,
        **keywords: Any,
    ) -> None:
        # With an entropy bonus alone, a move that is rarely good, such as taking one's own pile,
        # can become so unlikely that it is never tried again. To prevent that, the legal moves'
        # mean log-probability is added to the entropy with the weight `barrier`.
        self.width, self.barrier = width, barrier
        if isinstance(observation_space, spaces.Dict):
            keywords.setdefault("features_extractor_class", CombinedExtractor)
        super().__init__(observation_space, action_space, lr_schedule, **keywords)

    def _build(self, lr_schedule: Schedule) -> None:
        self._build_network()
        keywords = {"lr": lr_schedule(1), **self.optimizer_kwargs}
        self.optimizer = self.optimizer_class(self.parameters(), **keywords)

    def _build_network(self) -> None:
        raise NotImplementedError

    def _heads(self, obs: Any) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def _check_encoding(self, encoding: str) -> None:
        if box_of(self.observation_space).shape != (ENCODINGS[encoding].size,):
            raise BadValue(f'{type(self).__name__} needs encoding="{encoding}"')

    def _get_constructor_parameters(self) -> dict[str, Any]:
        own = {"width": self.width, "barrier": self.barrier}
        return super()._get_constructor_parameters() | own

    def _log_probs(self, logits: Tensor, masks: Any) -> Tensor:
        if masks is not None:
            legal = torch.as_tensor(masks, dtype=torch.bool, device=self.device)
            logits = logits.masked_fill(~legal.reshape(logits.shape), _MASKED_LOGIT)
        return logits.log_softmax(dim=1)

    def forward(
        self, obs: Any, deterministic: bool = False, action_masks: Any = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        logits, values = self._heads(obs)
        log_probs = self._log_probs(logits, action_masks)
        gumbel = (
            0
            if deterministic
            else -torch.rand_like(log_probs).clamp_(min=1e-30).log_().neg_().log_()
        )
        actions = (log_probs + gumbel).argmax(dim=1)
        return actions, values, log_probs.gather(1, actions[:, None])[:, 0]

    def evaluate_actions(
        self, obs: Any, actions: Tensor, action_masks: Any = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        logits, values = self._heads(obs)
        log_probs = self._log_probs(logits, action_masks)
        entropy = -(log_probs.softmax(dim=1) * log_probs).sum(dim=1)
        legal = log_probs > _MASKED_LOGIT / 2
        barrier = (log_probs * legal).sum(dim=1) / legal.sum(dim=1)
        return values, log_probs.gather(1, actions[:, None])[:, 0], entropy + self.barrier * barrier

    def get_distribution(self, obs: Any, action_masks: Any = None) -> MaskableDistribution:
        distribution: MaskableDistribution = self.action_dist.proba_distribution(
            self._heads(obs)[0]
        )
        distribution.apply_masking(action_masks)
        return distribution

    def predict_values(self, obs: Any) -> Tensor:
        return self._heads(obs)[1]


def box_of(observation: Any) -> Any:
    """The "observation" of a Dict observation or space, or a flat one itself."""
    return observation["observation"] if isinstance(observation, Mapping) else observation


class RipplePolicy(LogitPolicy):
    """Our network for the "features" encoding, flat or not: `MaskablePPO(RipplePolicy, env)`.

    Args:
        observation_space: From SB3.
        action_space: From SB3.
        lr_schedule: From SB3.
        width: Units a slot; the trunk has four times as many.
        barrier: The weight of the legal moves' mean log-probability within the entropy bonus.
        keywords: SB3's other `policy_kwargs`, such as `optimizer_class`.
    """

    def _build_network(self) -> None:
        self._check_encoding("features")
        self.layers = initial_layers(self.width, version=0)

    def _heads(self, obs: Any) -> tuple[Tensor, Tensor]:
        """Logits, and the values that PPO fits: here, one for the seat that an environment pays."""
        features = np.ascontiguousarray(box_of(obs).cpu().numpy(), np.float32)
        logits, values = in_torch(self.layers, features)
        return logits, values[:, :1, GOALS + MARGIN_GOAL]


class SeatsPolicy(LogitPolicy):
    """`RipplePPO`'s policy, whose values (n, 6, GOALS) are for both goals and every seat."""

    def __init__(self, *arguments: Any, architecture: Architecture, **keywords: Any) -> None:
        self.architecture = architecture
        super().__init__(*arguments, **keywords)

    def _build_network(self) -> None:
        self.module: Any = seeded(self.architecture, self.width)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {"architecture": self.architecture}

    def _heads(self, obs: Any) -> tuple[Tensor, Tensor]:
        """The trainer gives observations with a mask of self-play. Anyone else gives them alone."""
        observations, in_self_play = obs if isinstance(obs, tuple) else (box_of(obs), None)
        logits, values = self.module(observations.float())
        if in_self_play is None:
            return logits, values[:, :1, MARGIN_GOAL]
        return logits, torch.where(
            in_self_play[:, None, None], values[..., :GOALS], values[..., GOALS:]
        )

    def predict(
        self, observation: Any, *arguments: Any, action_masks: Any = None, **keywords: Any
    ) -> Any:
        """It takes the Box alone too. A Dict has its own mask."""
        if action_masks is None and isinstance(observation, Mapping):
            action_masks = observation["action_mask"]
        return super().predict(observation, *arguments, action_masks=action_masks, **keywords)  # type: ignore[misc]

    def obs_to_tensor(self, observation: Any) -> tuple[Any, bool]:
        seen, size = np.asarray(box_of(observation)), ENCODINGS[self.architecture.encoding].size
        if seen.shape[-1:] != (size,) or seen.ndim > 2:
            raise BadValue(
                f"the model takes {size} values of {self.architecture.encoding!r}, not {seen.shape}"
            )
        return self.inputs(np.array(seen, ndmin=2)), seen.ndim == 2

    def inputs(self, observations: Array) -> Tensor:
        device = "cpu" if self.module.takes_cpu_inputs else self.device
        return torch.as_tensor(observations, device=device).float()

    @contextmanager
    def acting(self) -> Iterator[None]:
        """Within this, the weights stay as they are."""
        self.set_training_mode(False)
        with torch.no_grad(), self.module.fixed():
            yield

    def player(self, weights: Mapping[str, Array]) -> NeuralPolicy | ModulePolicy:
        """A policy that plays with these weights of the same architecture."""
        if self.architecture in SLOTS:
            return NeuralPolicy(
                checked_weights("a snapshot", weights, SLOTS.index(self.architecture))
            )
        return ModulePolicy(self.architecture, self.width, weights)

    def checked_player(self, weights: Mapping[str, Array]) -> NeuralPolicy | ModulePolicy:
        """The `player` for its present weights, once that is seen to play as it does itself."""
        if isinstance(player := self.player(weights), ModulePolicy) and self.architecture.is_users:
            check_play(player.module)
            check_copy(self.module, player.module)
        return player
