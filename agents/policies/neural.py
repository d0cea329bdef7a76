"""A trained network as a policy, and its file."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import numpy as np

from ripple_env import Rules
from ripple_env.core.actions import ACTIONS
from ripple_env.core.types import Array
from ripple_env.engine import feature_layout
from ripple_env.policies.protocol import BatchedPolicy

from ..archive import read_archive, write_archive
from .network import ARCHITECTURE, Network, arrange, shapes

_BLOCK = 256  # games at a time, so that the activations stay in the cache
# Mirrored slots tie exactly, and rounding, which varies with the batch, must not pick between them.
_TIE_BREAK = np.arange(ACTIONS, dtype=np.float32) * -1e-4


def checked_weights(path: object, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """The arrays as float32, if they are exactly those of a network."""
    expected = shapes(max(2, len(arrays["slot"])) if np.ndim(arrays.get("slot", 0)) else 2)
    for name in ("slot", *sorted({*expected, *arrays})):
        found = arrays[name].shape if name in arrays else None
        if found != expected.get(name):
            raise ValueError(
                f"{path}: the array {name!r} has shape {found}, not {expected.get(name)}"
            )
    return {name: np.ascontiguousarray(arrays[name], np.float32) for name in expected}


class NeuralPolicy(BatchedPolicy):
    """Plays the legal action with the highest logit."""

    encoding = "features"

    def __init__(self, weights: Mapping[str, Array], meta: Mapping[str, Any] | None = None) -> None:
        self.weights = weights
        self.meta = dict(meta or {})  # a file's header: its rules, encoding and provenance

    @classmethod
    def load(cls, path: Path) -> Self:
        meta, arrays = read_archive(path, "policy")
        for key, known in (("architecture", ARCHITECTURE), ("encoding", cls.encoding)):
            if meta.get(key) != known:
                raise ValueError(f"{path} has the {key} {meta.get(key)!r}; only {known!r} is known")
        return cls(checked_weights(path, arrays), meta)

    def save(self, path: Path, rules: list[Rules], provenance: Mapping[str, Any]) -> None:
        meta = {
            "architecture": ARCHITECTURE,
            "encoding": self.encoding,
            "rules": [asdict(each) for each in rules],
            "provenance": provenance,
        }
        write_archive(path, "policy", meta, self.weights)

    def evaluate(self, features: Array) -> tuple[Array, Array]:
        """Logits and values, as `Network.forward` gives them, for one game or more."""
        network = Network(self.weights)
        starts = range(0, len(features), _BLOCK)
        parts = [network.forward(arrange(features[at : at + _BLOCK])) for at in starts]
        logits, values = map(np.concatenate, zip(*parts, strict=True))
        return logits + _TIE_BREAK, values

    def _choose(self, seen: Array, masks: Array) -> Array:
        if not len(seen):
            return np.zeros(0, np.int64)
        actions: Array = np.where(masks, self.evaluate(seen)[0], -np.inf).argmax(axis=1)
        return actions


class Champion(NeuralPolicy):
    """The shipped networks: one for the usual rules, and one for `block_party="same"`."""

    name = "champion-v0"

    def __init__(self) -> None:
        folder = Path(__file__).parents[1] / "weights"
        usual = NeuralPolicy.load(folder / f"{self.name}.npz")
        super().__init__(usual.weights, usual.meta)
        self._for_same_blocks = NeuralPolicy.load(folder / f"{self.name}-same.npz")

    def evaluate(self, features: Array) -> tuple[Array, Array]:
        same = features[:, feature_layout.SAME_RANK_BLOCKS] > 0
        if same.all():
            return self._for_same_blocks.evaluate(features)
        logits, values = super().evaluate(features)
        if same.any():
            logits[same], values[same] = self._for_same_blocks.evaluate(features[same])
        return logits, values

    def weights_for(self, rules: Rules) -> Mapping[str, Array]:
        return self._for_same_blocks.weights if rules.block_party == "same" else self.weights
