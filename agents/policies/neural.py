"""A trained network as a policy, and its file."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from ripple_env import Game, Rules
from ripple_env.core.actions import ACTIONS
from ripple_env.core.checks import whole_number
from ripple_env.core.errors import BadValue
from ripple_env.core.types import Array, Observation
from ripple_env.encodings.features import FEATURES
from ripple_env.engine import feature_layout
from ripple_env.engine.jit import kernel
from ripple_env.engine.rewards import POINTS_PER_REWARD
from ripple_env.game.game import ONLY_ROW
from ripple_env.policies.protocol import BuiltInPolicy

from ..archive import read_archive, write_archive
from ..modules.architectures import CODE_GROUP, SLOTS, Architecture, stored_in
from ..network.architecture import (
    ARCHITECTURE,
    MARGIN_GOAL,
    MAX_WIDTH,
    WIN_GOAL,
    WIN_WEIGHT,
    shapes,
)
from ..network.compiled import Network

_PRESENT = slice(
    feature_layout.SEATS + feature_layout.SEAT_PRESENT, None, feature_layout.SEAT_WIDTH
)
CROWDED = 5  # from this many players on, `champion-v1` has other networks
IS_CROWDED = _PRESENT.start + (CROWDED - 1) * _PRESENT.step  # the feature that says so
_WEIGHTS = Path(__file__).parents[1] / "weights"
# Mirrored slots tie exactly, and rounding, which varies by machine, must not pick between them.
TIE_BREAK = np.arange(ACTIONS, dtype=np.float32) * -1e-4


def checked_weights(path: object, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """The arrays as float32, if they are exactly those of a network."""
    expected = shapes(max(2, len(arrays["slot"])) if np.ndim(arrays.get("slot", 0)) else 2)
    for name in ("slot", *sorted({*expected, *arrays})):
        found = arrays[name].shape if name in arrays else None
        if name not in expected:
            raise BadValue(f"{path} has an array {name!r}, which no network has")
        if found is None:
            raise BadValue(f"{path} lacks the array {name!r}")
        if found != expected[name]:
            raise BadValue(f"{path}: the array {name!r} has shape {found}, not {expected[name]}")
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
        if (architecture := stored_in(path, meta, code)) == SLOTS:
            arrays = checked_weights(path, arrays)
            return cls(architecture, len(arrays["slot"]), arrays, meta)
        return cls(
            architecture,
            whole_number(f"the width in {path}", meta.get("width"), 2, MAX_WIDTH),
            arrays,
            meta,
        )


class NeuralPolicy(BuiltInPolicy):
    """Plays the legal action with the highest logit."""

    encoding = "features"

    def __init__(self, weights: Mapping[str, Array], meta: Mapping[str, Any] | None = None) -> None:
        self.weights = weights
        self.meta = dict(meta or {})  # a file's header: its rules, encoding and provenance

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
        if saved.architecture != SLOTS:
            raise BadValue(f"{path} holds {saved.architecture}: open it with ripple_agents.load")
        return cls(saved.weights, saved.meta)

    def save(
        self,
        path: Path,
        rules: list[Rules],
        provenance: Mapping[str, Any],
        dtype: type = np.float32,
    ) -> None:
        meta = {
            "architecture": ARCHITECTURE,
            "encoding": self.encoding,
            "rules": [asdict(each) for each in rules],
            "provenance": provenance,
        }
        weights = checked_weights(path, self.weights)
        write_archive(path, "policy", meta, {name: weights[name].astype(dtype) for name in weights})

    def evaluate(self, features: Array) -> tuple[Array, Array]:
        """Logits and values for a batch of features, as `Network.forward` gives them."""
        features = np.require(features, np.float32, ["C", "W"])
        if features.shape[1:] != (feature_layout.SIZE,):
            raise BadValue(f"features must have shape (games, {feature_layout.SIZE})")
        logits, values = self._forward(features)
        return logits + TIE_BREAK, values

    def _forward(self, features: Array) -> tuple[Array, Array]:
        return self._network.forward(features, np.arange(len(features)))

    def _act_in(self, game: Game) -> int:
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


class Assessment(NamedTuple):
    """The champion's opinion of some positions."""

    probabilities: Array  # (games, 18): of its playing each action
    margin: Array  # (games,): the observer's expected margin for this round, in points
    win: Array  # (games,): the observer's probability of winning the game


def _forward_where(
    chosen: Array,
    network: Network,
    otherwise: Callable[[Array], tuple[Array, Array]],
    features: Array,
) -> tuple[Array, Array]:
    """Logits and values: `network`'s in the chosen rows, and those of `otherwise` in the rest."""
    (rows,) = chosen.nonzero()
    if len(rows) == len(features):
        return network.forward(features, rows)
    logits, values = otherwise(features)
    if len(rows):
        logits[rows], values[rows] = network.forward(features, rows)
    return logits, values


class Champion(NeuralPolicy):
    """The first shipped networks: one for the usual rules, and one for `block_party="same"`."""

    name = "champion-v0"

    def __init__(self) -> None:
        usual = NeuralPolicy.load(_WEIGHTS / f"{self.name}.npz")
        super().__init__(usual.weights, usual.meta)
        self._for_same_blocks = NeuralPolicy.load(_WEIGHTS / f"{self.name}-same.npz")

    def _forward(self, features: Array) -> tuple[Array, Array]:
        same = features[:, feature_layout.SAME_RANK_BLOCKS]
        return _forward_where(same, self._for_same_blocks.weights, super()._forward, features)

    def values(self, features: Array) -> Array:
        """The critic's values, as `evaluate` gives them."""
        return self.evaluate(features)[1]

    def assess(self, observations: Observation) -> Assessment:
        """Its `probabilities` of each action, and the observer's expected `margin` and `win`.

        The margin is for this round, in points, and the win is a probability. Both suppose that
        every seat plays as the champion does. Its critic has learned only from positions in which
        the observer is to move.

        Args:
            observations: A batch in the "features" encoding.
        """
        features, masks = self._checked(observations)
        logits, values = self.evaluate(features)
        weights = np.exp(
            np.where(masks, logits - logits.max(axis=1, keepdims=True), -np.inf), dtype=float
        )
        totals = weights.sum(axis=1, keepdims=True)
        players = features[:, _PRESENT].sum(axis=1)
        # The "win" reward is 1 for the winner and -1 / (players - 1) for each of the others.
        win = (values[:, 0, WIN_GOAL] / WIN_WEIGHT * (players - 1) + 1) / players
        return Assessment(
            weights / np.where(totals, totals, 1),
            values[:, 0, MARGIN_GOAL].astype(float) * POINTS_PER_REWARD,
            win.astype(float).clip(0, 1),
        )

    def weights_for(self, rules: Rules) -> Network:
        return self._for_same_blocks.weights if rules.block_party == "same" else self.weights

    def critic_for(self, rules: Rules) -> Mapping[str, Array]:
        return self.weights_for(rules)


def is_crowded(rules: Rules) -> bool:
    return rules.players >= CROWDED and rules.block_party != "same"


class _WithCrowdedTables(Champion):
    """It has a third network, for crowded tables under the usual Block Party rule."""

    def __init__(self) -> None:
        super().__init__()
        self._for_crowds = NeuralPolicy.load(_WEIGHTS / f"{self.name}-crowded.npz")

    def _forward(self, features: Array) -> tuple[Array, Array]:
        crowded = features[:, IS_CROWDED] > features[:, feature_layout.SAME_RANK_BLOCKS]
        return _forward_where(crowded, self._for_crowds.weights, super()._forward, features)

    def weights_for(self, rules: Rules) -> Network:
        if is_crowded(rules):
            return self._for_crowds.weights
        return super().weights_for(rules)


class _Critic(_WithCrowdedTables):
    name = "champion-v1-critic"


class ChampionV1(_WithCrowdedTables):
    """It has a critic apart from its policy, which has learned from weak play too."""

    name = "champion-v1"

    def __init__(self) -> None:
        super().__init__()
        self._critic = _Critic()

    def evaluate(self, features: Array) -> tuple[Array, Array]:
        return super().evaluate(features)[0], self.values(features)

    def values(self, features: Array) -> Array:
        return self._critic.values(features)

    def critic_for(self, rules: Rules) -> Mapping[str, Array]:
        return self._critic.weights_for(rules)
