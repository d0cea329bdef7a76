"""Networks as SB3 policies: for `MaskablePPO` on any of the environments, and for `RipplePPO`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib.common.maskable.distributions import MaskableDistribution
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3.common.torch_layers import CombinedExtractor
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor

from ripple_env.core.errors import RippleValueError
from ripple_env.core.types import Array
from ripple_env.encodings import ENCODINGS
from ripple_env.policies import feed

from ..networks.architectures import SLOTS, Architecture
from ..networks.checks import GENERATORS_LOCK, check_copy, check_is_deterministic
from ..networks.own import build_seeded
from ..networks.signature import is_standard_space
from ..networks.slots.in_torch import initial_layers, run_in_torch
from ..networks.slots.layers import GOALS, MARGIN_GOAL
from ..networks.trainable import Inputs
from ..policies.modular import ModulePolicy
from ..policies.neural import NeuralPolicy, checked_weights

_MASKED_LOGIT = -1e8


class LogitPolicy(MaskableActorCriticPolicy):
    """The base of our `MaskablePPO` policies, in which one network gives logits and values.

    With an entropy bonus alone, a move that is rarely good, such as taking one's own pile, can
    become so unlikely that it is never tried again. To prevent that, the legal moves' mean
    log-probability is added to the entropy, with the weight `barrier`.
    """

    def __init__(
        self,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        lr_schedule: Schedule,
        width: int = 32,
        barrier: float = 0.0,
        **keywords: Any,
    ) -> None:
        self.width = width
        self.barrier = barrier
        if isinstance(observation_space, spaces.Dict):
            keywords.setdefault("features_extractor_class", CombinedExtractor)
        super().__init__(observation_space, action_space, lr_schedule, **keywords)

    def _build(self, lr_schedule: Schedule) -> None:
        self._build_network()
        keywords = {"lr": lr_schedule(1), **self.optimizer_kwargs}
        self.optimizer = self.optimizer_class(self.parameters(), **keywords)

    def _build_network(self) -> None:
        """Create the network, as an attribute."""
        raise NotImplementedError

    def _logits_and_values(self, obs: Any) -> tuple[Tensor, Tensor]:
        """Return the unmasked logits and the values for a batch of observations."""
        raise NotImplementedError

    def _check_encoding(self, encoding: str) -> None:
        if box_of(self.observation_space).shape != (ENCODINGS[encoding].size,):
            raise RippleValueError(f'{type(self).__name__} needs encoding="{encoding}"')

    def _get_constructor_parameters(self) -> dict[str, Any]:
        own = {"width": self.width, "barrier": self.barrier}
        return super()._get_constructor_parameters() | own

    def _log_probs(self, logits: Tensor, masks: Any) -> Tensor:
        """Return the log-probabilities, with illegal actions masked out."""
        if masks is not None:
            legal = torch.as_tensor(masks, dtype=torch.bool, device=self.device)
            logits = logits.masked_fill(~legal.reshape(logits.shape), _MASKED_LOGIT)
        return logits.log_softmax(dim=1)

    def forward(
        self, obs: Any, deterministic: bool = False, action_masks: Any = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Sample actions by the Gumbel-max trick, and return them with values and log-probs."""
        logits, values = self._logits_and_values(obs)
        log_probs = self._log_probs(logits, action_masks)
        scores = log_probs
        if not deterministic:
            uniform = torch.rand_like(log_probs).clamp_(min=1e-30)
            scores = log_probs - uniform.log_().neg_().log_()
        actions = scores.argmax(dim=1)
        return actions, values, log_probs.gather(1, actions[:, None])[:, 0]

    def evaluate_actions(
        self, obs: Any, actions: Tensor, action_masks: Any = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the values, the actions' log-probabilities, and the entropy plus the barrier."""
        logits, values = self._logits_and_values(obs)
        log_probs = self._log_probs(logits, action_masks)
        entropy = -(log_probs.softmax(dim=1) * log_probs).sum(dim=1)
        legal = log_probs > _MASKED_LOGIT / 2
        barrier = (log_probs * legal).sum(dim=1) / legal.sum(dim=1)
        return values, log_probs.gather(1, actions[:, None])[:, 0], entropy + self.barrier * barrier

    def get_distribution(self, obs: Any, action_masks: Any = None) -> MaskableDistribution:
        distribution: MaskableDistribution = self.action_dist.proba_distribution(
            self._logits_and_values(obs)[0]
        )
        distribution.apply_masking(action_masks)
        return distribution

    def predict_values(self, obs: Any) -> Tensor:
        return self._logits_and_values(obs)[1]


def box_of(observation: Any) -> Any:
    """Return the "observation" entry of a Dict observation or space, or a flat one itself."""
    return observation["observation"] if isinstance(observation, Mapping) else observation


class RipplePolicy(LogitPolicy):
    """The built-in network for the "features" encoding, as in `MaskablePPO(RipplePolicy, env)`.

    Args:
        observation_space: From SB3.
        action_space: From SB3.
        lr_schedule: From SB3.
        width: The units for each slot; the trunk has four times as many.
        barrier: The weight of the legal moves' mean log-probability within the entropy bonus.
        keywords: SB3's other `policy_kwargs`, such as `optimizer_class`.
    """

    def _build_network(self) -> None:
        self._check_encoding("features")
        self.layers = initial_layers(self.width, version=0)

    def _logits_and_values(self, obs: Any) -> tuple[Tensor, Tensor]:
        """Return the logits, and the observer's margin value against opponents."""
        features = np.ascontiguousarray(box_of(obs).cpu().numpy(), np.float32)
        logits, values = run_in_torch(self.layers, features)
        return logits, values[:, :1, GOALS + MARGIN_GOAL]


class SeatsPolicy(LogitPolicy):
    """`RipplePPO`'s policy. Its critic gives both goals' values for every seat: (n, 6, GOALS)."""

    # The critic has one set of outputs for self-play, and one for games against opponents.
    # `predict_values` reads the first if the policy trains in self-play.
    trains_in_self_play = True

    def __init__(self, *arguments: Any, architecture: Architecture, **keywords: Any) -> None:
        self.architecture = architecture
        self.trains_in_self_play = keywords.pop("trains_in_self_play", True)
        super().__init__(*arguments, **keywords)

    def _build_network(self) -> None:
        with GENERATORS_LOCK:
            self.module: Any = build_seeded(self.architecture, self.width)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        own = {"architecture": self.architecture, "trains_in_self_play": self.trains_in_self_play}
        return super()._get_constructor_parameters() | own

    @property
    def is_recurrent(self) -> bool:
        return self.architecture.signature.is_recurrent

    def _logits_and_values(self, obs: Any) -> tuple[Tensor, Tensor]:
        """Return the logits and the values, whose shape depends on the caller.

        The trainer passes `(inputs, in_self_play)`, and gets every seat's values. Anyone else
        passes observations, and gets the mover's value, with shape (n, 1).
        """
        in_self_play = None
        if type(obs) is tuple:
            obs, in_self_play = obs
        if not isinstance(obs, Inputs):
            if self.is_recurrent:
                raise RippleValueError(
                    "Cannot run a network with memory on observations alone. Call "
                    "predict(observation, state, episode_start), or in a loss, pass batch.inputs."
                )
            obs = self.module.to_inputs(self._as_dict(obs))
        logits, values, _ = self.module.run(obs)
        of_self_play, of_opponents = values[..., :GOALS], values[..., GOALS:]
        if in_self_play is None:
            trained = of_self_play if self.trains_in_self_play else of_opponents
            return logits, trained[:, :1].sum(dim=2)
        return logits, torch.where(in_self_play[:, None, None], of_self_play, of_opponents)

    @torch.no_grad()
    def logits_and_state(self, obs: Any, state: Array) -> tuple[Tensor, Array]:
        """Run a recurrent network for one step, on the output of `obs_to_tensor`."""
        inputs = self.module.to_inputs(self._as_dict(obs))
        outputs = self.module.run(inputs._replace(state=torch.tensor(state, device=self.device)))
        return outputs.logits, outputs.state.cpu().numpy()

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Array | None = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> Any:
        """Choose actions, as in SB3. Memory works as in `RecurrentPPO`.

        The observation may be the Box alone, or a Dict, whose own action mask is then the default.
        """
        if action_masks is None and isinstance(observation, Mapping):
            action_masks = observation.get("action_mask")
        if not self.is_recurrent:
            return super().predict(observation, state, episode_start, deterministic, action_masks)
        self.set_training_mode(False)
        obs, is_batch = self.obs_to_tensor(observation)
        memory = self.module.initial_state(len(next(iter(self._as_dict(obs).values()))))
        if state is not None:
            continues = ~np.broadcast_to(np.asarray(episode_start, np.bool_), len(memory))
            memory[continues] = state[continues]
        logits, memory = self.logits_and_state(obs, memory)
        distribution = self.action_dist.proba_distribution(logits)
        distribution.apply_masking(action_masks)
        actions = distribution.get_actions(deterministic).cpu().numpy()
        return actions if is_batch else actions.squeeze(axis=0), memory

    def obs_to_tensor(self, observation: Any) -> tuple[Any, bool]:
        """Convert an observation or a batch to tensors, and also return whether it was a batch."""
        signature, given = self.architecture.signature, self._as_dict(observation)
        keys = signature.dict_keys or ["observation"]
        given_shape = np.shape(given[keys[0]])
        if signature.env_sample is None:
            shape = (ENCODINGS[self.architecture.encoding].size,)
            expected = f"{shape[0]} values of {self.architecture.encoding!r}"
        else:
            shape = signature.env_sample[keys[0]].shape[1:]
            expected = f"observations of shape {shape}"
        if shape not in (given_shape, given_shape[1:]):
            raise RippleValueError(f"the model takes {expected}, not {given_shape}")
        if signature.moves_table is not None:
            keys = [*keys, feed.OPPONENT_MOVES_KEY]
        is_batch = given_shape != shape
        device = "cpu" if self.module.takes_cpu_inputs else self.device
        arrays = {key: np.array(given[key] if is_batch else [given[key]]) for key in keys}
        tensors = {key: torch.as_tensor(arrays[key], device=device).float() for key in keys}
        return tensors["observation"] if keys == ["observation"] else tensors, is_batch

    def _as_dict(self, observation: Any) -> Mapping[str, Any]:
        """Return an observation as a dict, after checking that it has the network's keys."""
        signature = self.architecture.signature
        given = observation if isinstance(observation, Mapping) else {"observation": observation}
        needed = {
            *signature.dict_keys,
            *([feed.OPPONENT_MOVES_KEY] if signature.moves_table else []),
        }
        missing = needed - given.keys()
        if missing:
            raise RippleValueError(
                f"the model takes a dict with {min(missing)!r}, which is missing"
            )
        return given

    @contextmanager
    def acting(self) -> Iterator[None]:
        """Run the network without gradients, and faster, in a block that changes no weights."""
        with torch.no_grad(), self.module.frozen_weights():
            yield

    def player(self, weights: Mapping[str, Array]) -> NeuralPolicy | ModulePolicy:
        """Return a Ripple policy that plays this architecture with these weights."""
        if self.architecture in SLOTS:
            return NeuralPolicy(
                checked_weights("a snapshot", weights, SLOTS.index(self.architecture))
            )
        signature = self.architecture.signature
        if not is_standard_space(signature.env_space, self.architecture.encoding):
            raise RippleValueError(
                "Cannot take a snapshot: this model has observations of its own. Use "
                "from_sb3(model, frozen=True, preprocess=...)."
            )
        signature = signature._replace(env_space=None, env_sample=None)
        return ModulePolicy(replace(self.architecture, signature=signature), self.width, weights)

    def checked_player(self, weights: Mapping[str, Array]) -> NeuralPolicy | ModulePolicy:
        """Return `player(weights)`, after checking that a user's network is copied faithfully."""
        player = self.player(weights)
        if isinstance(player, ModulePolicy) and self.architecture.is_user_network:
            check_is_deterministic(player.module)
            check_copy(self.module, player.module)
        return player
