"""A trained torch module as a policy: the built-in network for "onehot", or a user's own."""

import multiprocessing
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ripple_env import Rules
from ripple_env.core.errors import RippleValueError
from ripple_env.core.types import Array, Observation
from ripple_env.policies import feed
from ripple_env.policies.protocol import check_batch_array

from ..networks.architectures import Architecture
from ..networks.checks import preserving_generators
from ..storage.archive import write_archive
from .neural import TIE_BREAK, TrainedNetwork


class ModulePolicy:
    """Plays the legal action with the highest logit, in evaluation mode, on the CPU.

    It has `initial_state` and `opponent_moves` if its network was trained with them.
    """

    name = "network"
    _is_stateless = True  # whoever runs the games keeps its memory

    def __init__(
        self, architecture: Architecture, width: int, weights: Mapping[str, Array]
    ) -> None:
        self.architecture, self.width, self.weights = architecture, width, weights
        self.encoding = architecture.encoding
        with preserving_generators():  # building a policy must not change a run's random numbers
            self.module: Any = architecture.build(width)
        self.module.load_arrays(weights)
        self.opponent_moves = architecture.signature.moves_table is not None
        if architecture.signature.is_recurrent:
            self.initial_state = self.module.initial_state

    @classmethod
    def of(cls, saved: TrainedNetwork, path: object) -> "ModulePolicy":
        """Build the policy in a file, and check that it still gives the logits saved there."""
        policy = cls(saved.architecture, saved.width, saved.weights)
        policy.module.check_logits(saved.meta.get("sample_logits"), path)
        return policy

    def act_batch(self, observations: Observation, state: Array | None = None) -> Any:
        """Return the actions; with memory, the actions and the new state."""
        masks = check_batch_array(observations, "action_mask", self.encoding)
        batch = {
            "observation": check_batch_array(observations, "observation", self.encoding).copy()
        }
        if self.opponent_moves:
            batch[feed.OPPONENT_MOVES_KEY] = observations[feed.OPPONENT_MOVES_KEY]
        inputs = self.module.to_inputs(batch)
        if self.architecture.signature.is_recurrent:
            if state is None:
                raise RippleValueError(
                    "this policy has memory: call act_batch(observations, state)"
                )
            inputs = inputs._replace(state=torch.tensor(state))
        if multiprocessing.current_process().daemon:
            torch.set_num_threads(1)  # in a forked environment, the parent's thread pool hangs
        with torch.no_grad():
            logits, _, new_state = self.module.run_network(inputs)
        masked = np.where(masks, logits.numpy() + TIE_BREAK, -np.inf)
        if np.isnan(masked).any():
            raise ValueError("the network's logits for its legal actions are NaN")
        actions = masked.argmax(axis=1)
        return actions if new_state is None else (actions, new_state.numpy())

    def save(self, path: Path, rules: list[Rules], provenance: Mapping[str, Any]) -> None:
        """Write a policy file, with any code that the network needs."""
        meta, code = self.architecture.to_stored()
        meta |= {
            "width": self.width,
            "sample_logits": self.module.sample_logits(),
            "rules": [asdict(rule) for rule in rules],
            "provenance": provenance,
        }
        write_archive(path, "policy", meta, {**self.weights, **code})

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the weights and any bundled code, and not the torch module."""
        stored = (
            replace(self.architecture, maker=None) if self.architecture.code else self.architecture
        )
        return type(self), (stored, self.width, self.weights)
