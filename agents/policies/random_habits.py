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

# A habit is a move feature with a weight from this range. Alone, it then loses about 10 to 22
# points a round to the champion. One that cannot lose so much ends where it always decides, and
# those that cannot lose 5 points are left out.
_HABITS = (
    ("takes its own pile", 1.8, 2.4),
    ("takes another's pile", -3.0, -6.0),
    ("takes another's pile", 2.0, 2.6),
    ("takes a low card", -4.2, -6.1),
    ("takes a low card", 2.1, 4.7),
    ("takes a middle card", 2.3, 3.4),
    ("takes a high card", -4.3, -6.2),
    ("takes a high card", 2.1, 2.6),
    ("takes a card that pairs", -3.1, -6.1),
    ("takes a card that does not pair", 1.7, 2.3),
    ("takes a card that ripples", -3.4, -6.0),
    ("takes a card that the next seat wants", -4.3, -6.1),
    ("discards the card that it drew", 2.0, 2.6),
    ("stops a ripple", 6.8, 9.9),
    ("turns a card up, making a pair", -2.8, -3.4),
    ("turns a card up, making no pair", -1.8, -2.4),
    ("turns a card up, making no pair", 2.3, 3.0),
    ("starts a new column", -1.8, -2.4),
    ("starts a new column", 3.0, 5.3),
    ("replaces a card, making a pair", -6.7, -10.0),
    ("replaces a card, making no pair", -2.4, -4.0),
    ("replaces a card, making no pair", 1.5, 2.1),
    ("breaks a pair", 1.3, 2.2),
    ("pairs low cards", -3.2, -4.4),
    ("pairs middle cards", -4.4, -10.0),
    ("pairs high cards", -3.9, -4.9),
    ("pairs beside a pair", -4.0, -4.8),
    ("pairs away from its pairs", -3.9, -6.2),
    ("places a low card unpaired", -2.7, -5.7),
    ("places a low card unpaired", 3.1, 4.5),
    ("places a middle card unpaired", -3.7, -5.7),
    ("places a middle card unpaired", 4.3, 10.0),
    ("places a high card unpaired", -3.8, -5.8),
    ("places a high card unpaired", 3.6, 4.9),
    ("plays in an outer column", -1.7, -2.4),
    ("plays in an outer column", 1.9, 3.1),
    ("plays in the centre column", -4.4, -7.0),
    ("plays in the centre column", 1.7, 2.3),
    ("leaves one card face down", -4.8, -7.6),
    ("goes out", -5.8, -10.0),
    ("goes out", 4.7, 9.0),
    ("lets go of a low card", -4.8, -9.4),
    ("lets go of a low card", 1.7, 2.6),
    ("lets go of a middle card", -5.6, -9.6),
    ("lets go of a middle card", 2.5, 4.9),
    ("lets go of a high card", -3.0, -10.0),
    ("lets go of a high card", 2.0, 3.5),
    ("lets go of a card that the next seat wants", 2.4, 3.0),
    ("lets go of a card that it wants", 2.8, 3.6),
)
_PLAIN_SHARE = 0.1
_HABIT_COUNT_ODDS = (0.15, 0.5, 0.27, 0.08)  # of no habit, one, two and three
# Losses add up, so habits that share a member take their weakest weights, times one of these.
_SHARED_SCALES = {2: (0.85, 1.1), 3: (0.75, 0.95)}
# Quirks are small weights on every feature. These are the largest standard deviations, in points,
# for a member that has habits, and for one that has only quirks and carelessness.
_QUIRKS, _QUIRKS_ALONE = 0.2, 0.6
_CARELESSNESS, _CARELESSNESS_ALONE = 0.4, 1.0
_SEEDS = 2**32


def draw_member(seed: int) -> Array:
    """Return the member that a seed from 0 to 2**32 - 1 selects."""
    generator = np.random.RandomState(seed)  # unlike a Generator's, its numbers never change
    weights, carelessness = np.zeros(len(MOVE_FEATURES)), 0.0
    if generator.rand() >= _PLAIN_SHARE:
        count = generator.choice(len(_HABIT_COUNT_ODDS), p=_HABIT_COUNT_ODDS)
        for index in generator.choice(len(_HABITS), count, replace=False):
            feature, weakest, strongest = _HABITS[index]
            if count == 1:
                weight = weakest + (strongest - weakest) * generator.rand()
            else:
                weight = weakest * generator.uniform(*_SHARED_SCALES[count])
            weights[MOVE_FEATURES.index(feature)] += weight
        if count == 0 or generator.rand() < 0.5:
            spread = generator.uniform(0, _QUIRKS if count else _QUIRKS_ALONE)
            weights += generator.normal(0, spread, len(weights))
            carelessness = generator.uniform(0, _CARELESSNESS if count else _CARELESSNESS_ALONE)
    return np.append(weights, carelessness).astype(np.float32)


def bias_of_members(members: Array, observations: Observation) -> Array:
    """Return the points that members add to each move. There is one member, or one for each row."""
    weights, carelessness = members[..., :-1, None], members[..., -1:]
    of_habits = (move_features(observations) @ weights)[..., 0]
    points: Array = of_habits + carelessness * _noise(observations["observation"])
    return points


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
    """Return the fixed table of noise, and the multipliers that hash a position into it."""
    generator, rows = np.random.RandomState(0), 1021
    table = generator.standard_normal((rows, ACTIONS)).astype(np.float32)
    return table, generator.randint(1, rows, RANKS, np.int64)


class RandomHabits(BuiltInPolicy):
    """The whole population as one policy. Its state in each game is the member that plays."""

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
