"""`random-habits-v0`: a new `HabitPlayer` for each game, whose biases the game's seed draws.

A member is a row of numbers: the points that it adds for each of `MOVE_FEATURES`, and then its
carelessness. Everything here is frozen. To change any of it, add a new version.
"""

import functools

import numpy as np

from ripple_env.core.actions import ACTIONS
from ripple_env.core.cards import RANKS
from ripple_env.core.seeds import derive_seed
from ripple_env.core.types import Array, Observation
from ripple_env.engine import feature_layout
from ripple_env.policies.protocol import BuiltInPolicy

from .habit_player import HabitPlayer
from .move_features import MOVE_FEATURES, move_features

NAME = "random-habits-v0"

# The weights at which one habit alone loses about 12 points a round to the champion, or nine tenths
# of the most that it can lose. Habits that can never lose 3 points are left out.
_TYPICAL_WEIGHTS = {
    "takes its own pile": [1.9],
    "takes another's pile": [-3.3, 2.2],
    "takes a low card": [-4.8, 2.3],
    "takes a middle card": [-4.9, 2.5],
    "takes a high card": [-4.9, 2.2],
    "takes a card that pairs": [-3.5],
    "takes a card that does not pair": [-3.5, 1.9],
    "takes a card that ripples": [-3.9],
    "takes a card that the next seat wants": [-4.8],
    "discards the card that it drew": [-2.2, 2.1],
    "stops a ripple": [7.8],
    "turns a card up, making a pair": [-2.9],
    "turns a card up, making no pair": [-1.9, 2.5],
    "starts a new column": [-1.9, 4.1],
    "replaces a card, making a pair": [-9.1],
    "replaces a card, making no pair": [-3.0, 1.7],
    "breaks a pair": [1.5],
    "pairs low cards": [-3.4],
    "pairs middle cards": [-4.7],
    "pairs high cards": [-4.1],
    "pairs beside a pair": [-4.1],
    "pairs away from its pairs": [-4.2],
    "places a low card unpaired": [-2.8, 3.4],
    "places a middle card unpaired": [-4.5, 4.6],
    "places a high card unpaired": [-4.5, 3.8],
    "plays in an outer column": [-1.9, 2.1],
    "plays in the centre column": [-4.7, 1.8],
    "leaves one card face down": [-5.2],
    "goes out": [-6.7, 6.8],
    "lets go of a low card": [-6.4, 1.9],
    "lets go of a middle card": [-7.4, 2.8],
    "lets go of a high card": [-3.8, 2.2],
    "lets go of a card that the next seat wants": [-8.2, 2.5],
    "lets go of a card that it wants": [3.0],
}
_HABITS = [
    (MOVE_FEATURES.index(feature), weight)
    for feature, weights in _TYPICAL_WEIGHTS.items()
    for weight in weights
]
_PLAIN_SHARE = 0.1
_HABIT_COUNT_ODDS = (0.2, 0.35, 0.3, 0.15)  # of no habit, one, two and three
_SCALES = {1: (0.75, 1.25), 2: (0.6, 1.1), 3: (0.55, 1.0)}  # of the weights, by their number
# Quirks are small weights on every feature. These are the largest standard deviations, in points,
# for a member that has habits, and for one that has only quirks and carelessness.
_QUIRKS, _QUIRKS_ALONE = 0.25, 0.6
_CARELESSNESS, _CARELESSNESS_ALONE = 0.5, 1.0
_SEEDS = 2**32


def draw_member(seed: int) -> Array:
    """Return the member that a seed from 0 to 2**32 - 1 draws."""
    generator = np.random.RandomState(seed)  # unlike a Generator's, its numbers never change
    weights, carelessness = np.zeros(len(MOVE_FEATURES)), 0.0
    if generator.rand() >= _PLAIN_SHARE:
        count = generator.choice(len(_HABIT_COUNT_ODDS), p=_HABIT_COUNT_ODDS)
        for index in generator.choice(len(_HABITS), count, replace=False):
            feature, weight = _HABITS[index]
            weights[feature] += weight * generator.uniform(*_SCALES[count])
        if count == 0 or generator.rand() < 0.5:
            spread = generator.uniform(0, _QUIRKS if count else _QUIRKS_ALONE)
            weights += generator.normal(0, spread, len(weights))
            carelessness = generator.uniform(0, _CARELESSNESS if count else _CARELESSNESS_ALONE)
    return np.append(weights, carelessness).astype(np.float32)


def bias_of_members(members: Array, observations: Observation) -> Array:
    """Return the points that members add to each move. There is one member, or one for each row."""
    weights, carelessness = members[..., :-1, None], members[..., -1:]
    points: Array = (move_features(observations) @ weights)[..., 0]
    return points + carelessness * _noise(observations["observation"])


def _noise(features: Array) -> Array:
    """Return standard normal noise for each move, which the unseen cards select.

    No habit explains it, but the same position always gives the same noise, so games repeat.
    """
    table, multipliers = _noise_table()
    unseen = features[:, feature_layout.UNSEEN : feature_layout.UNSEEN + RANKS]
    counts = np.rint(unseen * 8).astype(np.int64)  # the encoding divides them by 8
    noise: Array = table[counts @ multipliers % len(table)]
    return noise


@functools.cache
def _noise_table() -> tuple[Array, Array]:
    generator, rows = np.random.RandomState(0), 1021
    table = generator.standard_normal((rows, ACTIONS)).astype(np.float32)
    return table, generator.randint(1, rows, RANKS, np.int64)


class RandomHabits(BuiltInPolicy):
    """The population as one policy. Its memory in each game is the member that plays there."""

    encoding, name = "features", NAME

    def __init__(self, seed: int = 0) -> None:
        self._seed = seed

    def initial_state(self, games: int, seeds: Array | None = None) -> Array:
        """Draw a member for each game. Without `seeds`, the seed of `load` decides."""
        if seeds is None:
            seeds = np.array([derive_seed(self._seed, NAME, game) for game in range(games)], object)
        members = [draw_member(seed % _SEEDS) for seed in np.asarray(seeds).tolist()]
        return np.reshape(members, (games, len(MOVE_FEATURES) + 1))

    def act_batch(self, observations: Observation, members: Array) -> tuple[Array, Array]:  # type: ignore[override]
        player = HabitPlayer(bias=functools.partial(bias_of_members, members))
        return player.act_batch(observations), members
