"""The built-in "features" network as a policy, and the reading of policy files."""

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
    """Return the arrays as float32, after checking that they are exactly a network's."""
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
    """The contents of a policy file. Reading one runs no code."""

    architecture: Architecture
    width: int
    weights: Mapping[str, Array]
    meta: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "TrainedNetwork":
        """Read and validate a policy file."""
        meta, arrays = read_archive(path, "policy")
        prefix = f"{CODE_GROUP}/"
        code = {
            key.removeprefix(prefix): arrays.pop(key)
            for key in list(arrays)
            if key.startswith(prefix)
        }
        architecture = read_architecture(path, meta, code)
        if architecture in SLOTS:
            arrays = checked_weights(path, arrays, SLOTS.index(architecture))
            return cls(architecture, len(arrays["slot"]), arrays, meta)
        return cls(
            architecture,
            check_int(f"the width in {path}", meta.get("width"), 2, MAX_WIDTH),
            arrays,
            meta,
        )


class NeuralPolicy(BuiltInPolicy):
    """A policy that plays the legal action with the built-in network's highest logit."""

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
        """Return the network that plays under these rules."""
        return self._network

    @classmethod
    def load(cls, path: Path) -> Self:
        """Load a policy file of the built-in "features" network."""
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
        """Write a policy file, which records the rules that it was trained on, and how."""
        meta = {
            "architecture": SLOTS[self.weights.version].name,
            "encoding": self.encoding,
            "rules": [asdict(rule) for rule in rules],
            "provenance": provenance,
        }
        weights = checked_weights(path, self.weights, self.weights.version)
        write_archive(path, "policy", meta, {name: weights[name].astype(dtype) for name in weights})

    def evaluate(self, features: Array) -> tuple[Array, Array]:
        """Return the logits and values for a batch of features, as `Network.forward` does."""
        logits, values = self._forward(self._checked_features(features))
        return logits + TIE_BREAK, values

    def logits(self, features: Array) -> Array:
        """Return the logits that `evaluate` would, without running a separate critic."""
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
        """Choose an action in a single game, without compiling any batch kernel."""
        observations = game._observe(FEATURES, game._mover)
        logits, _ = self.weights_for(game.rules).forward(
            observations["observation"][None], ONLY_ROW
        )
        return int(_best_legal_actions(logits, observations["action_mask"][None]).item())

    def _choose(self, observations: Array, masks: Array) -> Array:
        return _best_legal_actions(self._forward(observations)[0], masks)


def _best_legal_actions(logits: Array, masks: Array) -> Array:
    """Return each row's legal action with the highest logit, with ties broken as usual."""
    actions = np.empty(len(masks), np.int64)
    _write_best_legal_actions(logits, masks, actions)
    return actions


@kernel
def _write_best_legal_actions(logits: Array, masks: Array, out: Array) -> None:
    for index in range(len(out)):
        out[index], highest = 0, -np.inf
        for action in range(ACTIONS):
            logit = logits[index, action] + TIE_BREAK[action]
            if masks[index, action] and not logit <= highest:  # a NaN still gives a legal action
                out[index], highest = action, logit
