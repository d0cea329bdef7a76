"""A trained torch module as a policy: our network for raw cards, or a user's own."""

import multiprocessing
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ripple_env import Rules
from ripple_env.core.types import Array, Observation
from ripple_env.policies.protocol import checked_array

from ..networks.architectures import Architecture
from ..networks.checks import keeping_generators
from ..storage.archive import write_archive
from .neural import TIE_BREAK, TrainedNetwork


class ModulePolicy:
    """Plays the legal action with the highest logit, in evaluation mode, on the CPU."""

    name, _is_stateless = "network", True

    def __init__(
        self, architecture: Architecture, width: int, weights: Mapping[str, Array]
    ) -> None:
        self.architecture, self.width, self.weights = architecture, width, weights
        self.encoding = architecture.encoding
        with keeping_generators():  # making a policy must not change a run's course
            self.module: Any = architecture.module(width)
        self.module.adopt(weights)

    @classmethod
    def of(cls, saved: TrainedNetwork, path: object) -> "ModulePolicy":
        policy = cls(saved.architecture, saved.width, saved.weights)
        policy.module.check_logits(saved.meta.get("sample_logits"), path)
        return policy

    def act_batch(self, observations: Observation) -> Array:
        masks = checked_array(observations, "action_mask", self.encoding)
        seen = torch.tensor(checked_array(observations, "observation", self.encoding))
        if multiprocessing.current_process().daemon:
            torch.set_num_threads(1)  # in a forked environment, the parent's thread pool hangs
        with torch.no_grad():
            logits = self.module.network(seen.float())[0].numpy()
        masked = np.where(masks, logits + TIE_BREAK, -np.inf)
        if np.isnan(masked).any():
            raise ValueError("the network's logits for its legal actions are NaN")
        actions: Array = masked.argmax(axis=1)
        return actions

    def save(self, path: Path, rules: list[Rules], provenance: Mapping[str, Any]) -> None:
        meta, code = self.architecture.stored()
        meta |= {
            "width": self.width,
            "sample_logits": self.module.sample_logits(),
            "rules": [asdict(rule) for rule in rules],
            "provenance": provenance,
        }
        write_archive(path, "policy", meta, {**self.weights, **code})

    def __reduce__(self) -> tuple[Any, ...]:
        stored = (
            replace(self.architecture, maker=None) if self.architecture.code else self.architecture
        )
        return type(self), (stored, self.width, self.weights)
