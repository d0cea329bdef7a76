"""The network as an SB3 policy, for `MaskablePPO` on any of the environments."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib.common.maskable.distributions import MaskableDistribution
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3.common.torch_layers import CombinedExtractor
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor, nn

from ripple_env.core.errors import BadValue
from ripple_env.core.types import Array
from ripple_env.encodings import ENCODINGS
from ripple_env.engine import feature_layout as f

from ..modules.heads import OUTPUT_GAIN
from ..network.architecture import GOALS, MARGIN_GOAL, shapes
from ..network.inputs import Inputs, arrange
from .torch_network import TorchNetwork, on_device

_MASKED_LOGIT = -1e8


def initial_layer(name: str, shape: tuple[int, ...]) -> Tensor:
    if name.endswith("_bias"):
        return torch.zeros(shape)
    weights: Tensor = torch.randn(shape) / shape[1] ** 0.5
    if name == "trunk":
        # A rule that training never varies then has no effect at all, rather than a random one.
        weights[:, f.MATCH_BY_POINTS : f.PLACEMENTS] = 0
    return weights * OUTPUT_GAIN if name.endswith(("_out", "_question")) else weights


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
        layers = shapes(self.width).items()
        self.layers = nn.ParameterDict({name: initial_layer(name, shape) for name, shape in layers})

    def export(self) -> dict[str, Array]:
        return {name: layer.detach().cpu().numpy().copy() for name, layer in self.layers.items()}

    def adopt(self, weights: Mapping[str, Array]) -> None:
        self.layers.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})

    def _run(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        return TorchNetwork(dict(self.layers)).forward(on_device(inputs, self.device))

    def _heads(self, obs: Any) -> tuple[Tensor, Tensor]:
        """Logits, and the values that PPO fits: here, one for the seat that an environment pays."""
        features = np.ascontiguousarray(box_of(obs).cpu().numpy(), np.float32)
        logits, values = self._run(arrange(features))
        return logits, values[:, :1, GOALS + MARGIN_GOAL]
