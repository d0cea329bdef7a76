"""The shipped champions. Each version is a row of `versions.CHAMPIONS`, and never changes."""

import copy
import functools
import operator
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ripple_env import Rules
from ripple_env.core.actions import DRAW_STOCK
from ripple_env.core.types import Array, Observation
from ripple_env.engine import feature_layout as f
from ripple_env.engine.rewards import POINTS_PER_REWARD
from ripple_env.game.array import GameArray

from ..networks.slots.compiled import Network
from ..networks.slots.layers import MARGIN_GOAL, PRESENT, WIN_GOAL, WIN_WEIGHT
from ..storage.migrations import upgrade_champion_attributes
from .neural import TIE_BREAK, NeuralPolicy, TrainedNetwork
from .usage import note_loaded
from .versions import CHAMPIONS, CROWDED, CROWDED_FROM, SAME, STANDOFF_PLAYERS, STANDOFFS, USUAL

WEIGHTS_FOLDER = Path(__file__).parents[1] / "weights"


class Assessment(NamedTuple):
    """The champion's opinion of some positions."""

    probabilities: Array  # (games, 18): the probability that it plays each action
    margin: Array  # (games,): the observer's expected margin for this round, in points
    win: Array  # (games,): the observer's probability of winning the game


def kind_of_table(rules: Rules) -> str:
    """Return which of a champion's networks these rules call for."""
    if rules.block_party == "same":
        return SAME
    if (rules.players, rules.match_by, rules.ripple_start) == (STANDOFF_PLAYERS, "rank", "match"):
        return STANDOFFS
    return CROWDED if rules.players >= CROWDED_FROM else USUAL


def rows_by_kind(features: Any, kinds: Mapping[str, Any]) -> dict[str, Any]:
    """Return a mask of the rows for each of a champion's kinds of table, in NumPy or JAX."""
    same = features[:, f.SAME_RANK_BLOCKS] > 0
    rows = {SAME: same}
    if CROWDED in kinds:
        rows[CROWDED] = _has_seats(features, CROWDED_FROM) & ~same
    if STANDOFFS in kinds:
        others = same | _has_seats(features, STANDOFF_PLAYERS + 1)
        others |= (features[:, f.MATCH_BY_POINTS] > 0) | (features[:, f.ANY_RIPPLE_START] > 0)
        rows[STANDOFFS] = _has_seats(features, STANDOFF_PLAYERS) & ~others
    return {USUAL: ~functools.reduce(operator.or_, rows.values()), **rows}


def _has_seats(features: Any, at_least: int) -> Any:
    """Return which rows of a batch of features have at least this many players."""
    return features[:, PRESENT.start + (at_least - 1) * PRESENT.step] > 0


@functools.cache
def _read_shipped(name: str) -> TrainedNetwork:
    return TrainedNetwork.read(WEIGHTS_FOLDER / f"{name}.npz")


def _load_shipped(name: str) -> NeuralPolicy:
    """Return a new copy of a shipped network. Its file is read once in each process."""
    saved = _read_shipped(name)
    return NeuralPolicy(saved.weights, copy.deepcopy(saved.meta))


class Champion(NeuralPolicy):
    """A shipped agent, with a policy network and a critic for each kind of table.

    In `champion-v0`, one network is both.
    """

    def __init__(self) -> None:
        version = self._version()
        note_loaded(version)
        load = functools.cache(_load_shipped)
        files = CHAMPIONS[version]
        self.policies: dict[str, Network] = {kind: load(files[kind][0]).weights for kind in files}
        self.critics: dict[str, Network] = {kind: load(files[kind][-1]).weights for kind in files}
        self.meta = load(files[USUAL][0]).meta

    @classmethod
    def _version(cls) -> str:
        """Return the version that this class is, or that it inherits from."""
        return str(next(vars(kind)["name"] for kind in cls.__mro__ if kind in CLASSES.values()))

    def __setstate__(self, values: dict[str, Any]) -> None:
        version = self._version()
        note_loaded(version)
        vars(self).update(upgrade_champion_attributes(values, lambda: vars(CLASSES[version]())))

    @property
    def _network(self) -> Network:
        return self.policies[USUAL]

    @_network.setter
    def _network(self, network: Network) -> None:
        self.policies[USUAL] = network

    def weights_for(self, rules: Rules) -> Network:
        return self.policies.get(kind_of_table(rules), self.policies[USUAL])

    def critic_for(self, rules: Rules) -> Network:
        """Return the network that values positions under these rules."""
        return self.critics.get(kind_of_table(rules), self.critics[USUAL])

    def _forward(self, features: Array) -> tuple[Array, Array]:
        return _forward_by_table(self.policies, features)

    def evaluate(self, features: Array) -> tuple[Array, Array]:
        features = self._checked_features(features)
        logits, values = _forward_by_table(self.policies, features)
        is_own_critic = self.critics[USUAL] is self.policies[USUAL]
        return logits + TIE_BREAK, values if is_own_critic else self.values(features)

    def values(self, features: Array) -> Array:
        """Return the critic's values, as `evaluate` does, without running the policy."""
        return _forward_by_table(self.critics, self._checked_features(features))[1]

    def assess(self, observations: Observation) -> Assessment:
        """Return its action `probabilities`, and the observer's expected `margin` and `win`.

        The margin is for this round, in points, and the win is a probability. Both assume that
        every seat plays as the champion does. Before `champion-v2`, the critic learned only from
        positions in which the observer is to move.

        Args:
            observations: A batch in the "features" encoding.
        """
        features, masks = self._checked(observations)
        logits, values = self.evaluate(features)
        weights = np.exp(
            np.where(masks, logits - logits.max(axis=1, keepdims=True), -np.inf), dtype=float
        )
        totals = weights.sum(axis=1, keepdims=True)
        return Assessment(
            weights / np.where(totals, totals, 1),
            values[:, 0, MARGIN_GOAL].astype(float) * POINTS_PER_REWARD,
            win_chances(features, values)[:, 0],
        )


# Each version has its own class, so that a pickle or a user's subclass stays with that version.
class ChampionV0(Champion):
    name = "champion-v0"


class ChampionV1(Champion):
    name = "champion-v1"


class ChampionV2(Champion):
    name = "champion-v2"


CLASSES: dict[str, type[Champion]] = {
    champion.name: champion for champion in (ChampionV0, ChampionV1, ChampionV2)
}


def last_movers(games: GameArray, rows: Array) -> Array:
    """Return the seat whose decision led to each position: before a draw, the previous seat.

    A network sees the observer's own grid in most detail, so that seat's view best tells its moves
    apart. Before a draw no card is private, so it knows as much as the mover does.
    """
    seats: Array = (games.movers - games.action_masks()[:, DRAW_STOCK]) % games.players
    return np.ascontiguousarray(seats[rows])


def win_chances(features: Array, values: Array) -> Array:
    """Convert a critic's values to each seat's probability of winning, with shape (games, 6)."""
    players = features[:, PRESENT].sum(axis=1, keepdims=True)
    # The "win" reward is 1 for the winner and -1 / (players - 1) for each of the others.
    chances: Array = (values[..., WIN_GOAL] / WIN_WEIGHT * (players - 1) + 1) / players
    return chances.astype(float).clip(0, 1)


def _forward_by_table(networks: Mapping[str, Network], features: Array) -> tuple[Array, Array]:
    """Return logits and values, with each row's from the network for its kind of table."""
    logits, values = Network.outputs_for(len(features))
    for kind, mask in rows_by_kind(features, networks).items():
        rows = np.flatnonzero(mask)
        if len(rows) == len(features):
            return networks[kind].forward(features, rows)
        if len(rows):
            logits[rows], values[rows] = networks[kind].forward(features, rows)
    return logits, values
