"""A trained network as a policy, and its file."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from ripple_env import Game, Rules
from ripple_env.core.actions import ACTIONS
from ripple_env.core.checks import check_int
from ripple_env.core.errors import RippleValueError
from ripple_env.core.types import Array
from ripple_env.encodings.features import FEATURES
from ripple_env.engine import background, feature_layout
from ripple_env.engine.jit import kernel
from ripple_env.game.game import ONLY_ROW
from ripple_env.policies.protocol import BuiltInPolicy

from ..networks.architectures import CODE_GROUP, SLOTS, Architecture, read_architecture
from ..networks.slots.compiled import Network, compile_forward
from ..networks.slots.forward import forward
from ..networks.slots.layers import (
    MAX_WIDTH,
    shapes,
)
from ..storage.archive import read_archive, write_archive

# Mirrored slots tie exactly, and rounding, which varies by machine, must not pick between them.
TIE_BREAK = np.arange(ACTIONS, dtype=np.float32) * -1e-4


def checked_weights(path: object, arrays: Mapping[str, Array], version: int) -> dict[str, Array]:
    """The arrays as float32, if they are exactly those of a network."""
    width = max(2, len(arrays["slot"])) if np.ndim(arrays.get("slot", 0)) else 2
    expected = shapes(width, version)
    for name in ("slot", *sorted({*expected, *arrays})):
        found = arrays[name].shape if name in arrays else None
        if name not in expected:
            raise RippleValueError(f"{path} has an array {name!r}, which no network has")
        if found is None:
            raise RippleValueError(f"{path} lacks the array {name!r}")
        if found != expected[name]:
            raise RippleValueError(
                f"{path}: the array {name!r} has shape {found}, not {expected[name]}"
            )
    return {name: np.ascontiguousarray(arrays[name], np.float32) for name in expected}


class TrainedNetwork(NamedTuple):
    """What a policy file holds. Reading one runs no code."""

    architecture: Architecture
    width: int
    weights: Mapping[str, Array]
    meta: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "TrainedNetwork":
        meta, arrays = read_archive(path, "policy")
        prefix = f"{CODE_GROUP}/"
        code = {
            key.removeprefix(prefix): arrays.pop(key)
            for key in list(arrays)
            if key.startswith(prefix)
        }
        if (architecture := read_architecture(path, meta, code)) in SLOTS:
            arrays = checked_weights(path, arrays, SLOTS.index(architecture))
            return cls(architecture, len(arrays["slot"]), arrays, meta)
        return cls(
            architecture,
            check_int(f"the width in {path}", meta.get("width"), 2, MAX_WIDTH),
            arrays,
            meta,
        )


class NeuralPolicy(BuiltInPolicy):
    """Plays the legal action with the highest logit."""

    encoding = "features"

    def __init__(self, weights: Mapping[str, Array], meta: Mapping[str, Any] | None = None) -> None:
        self.weights = weights
        self.meta = dict(meta or {})  # a file's header: its rules, encoding and provenance
        background.expect_kernels(compile_forward, forward)

    @property
    def weights(self) -> Network:
        return self._network

    @weights.setter
    def weights(self, weights: Mapping[str, Array]) -> None:
        self._network = Network.of(weights)

    def weights_for(self, rules: Rules) -> Network:
        """The network that plays under these rules."""
        return self._network

    @classmethod
    def load(cls, path: Path) -> Self:
        saved = TrainedNetwork.read(path)
        if saved.architecture not in SLOTS:
            raise RippleValueError(
                f"{path} holds {saved.architecture}: open it with ripple_agents.load"
            )
        return cls(saved.weights, saved.meta)

    def save(
        self,
        path: Path,
        rules: list[Rules],
        provenance: Mapping[str, Any],
        dtype: type = np.float32,
    ) -> None:
        meta = {
            "architecture": SLOTS[self.weights.version].name,
            "encoding": self.encoding,
            "rules": [asdict(rule) for rule in rules],
            "provenance": provenance,
        }
        weights = checked_weights(path, self.weights, self.weights.version)
        write_archive(path, "policy", meta, {name: weights[name].astype(dtype) for name in weights})

    def evaluate(self, features: Array) -> tuple[Array, Array]:
        """Logits and values for a batch of features, as `Network.forward` gives them."""
        logits, values = self._forward(self._checked_features(features))
        return logits + TIE_BREAK, values

    def logits(self, features: Array) -> Array:
        """Those of `evaluate`, at no cost for a critic."""
        logits: Array = self._forward(self._checked_features(features))[0] + TIE_BREAK
        return logits

    def _checked_features(self, features: Array) -> Array:
        features = np.require(features, np.float32, ["C", "W"])
        if features.shape[1:] != (feature_layout.SIZE,):
            raise RippleValueError(f"features must have shape (games, {feature_layout.SIZE})")
        return features

    def _forward(self, features: Array) -> tuple[Array, Array]:
        return self._network.forward(features, np.arange(len(features)))

    def _act_in_game(self, game: Game) -> int:
        seen = game._observe(FEATURES, game._mover)  # so that no batch kernel has to be compiled
        logits, _ = self.weights_for(game.rules).forward(seen["observation"][None], ONLY_ROW)
        return int(_highest(logits, seen["action_mask"][None]).item())

    def _choose(self, seen: Array, masks: Array) -> Array:
        return _highest(self._forward(seen)[0], masks)


def _highest(logits: Array, masks: Array) -> Array:
    actions = np.empty(len(masks), np.int64)
    _choose_highest(logits, masks, actions)
    return actions


@kernel
def _choose_highest(logits: Array, masks: Array, out: Array) -> None:
    for index in range(len(out)):
        out[index], highest = 0, -np.inf
        for action in range(ACTIONS):
            logit = logits[index, action] + TIE_BREAK[action]
            if masks[index, action] and not logit <= highest:  # a NaN still gives a legal action
                out[index], highest = action, logit
