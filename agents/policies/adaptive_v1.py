"""`adaptive-v1`: the champion, with a small network that adjusts it to its opponent.

    the opponent's moves --> deviations from the champion --+
    the position -------------------------------------------+--> MLP --> what to look for in a move
    each legal move's description ---------------------------------------> points to add

Those points are scaled by how unlike the champion the opponent has been, so against the champion
it plays exactly as the champion does. examples/adaptive_agent.py trains it, and has the same
network in torch. All of this is frozen, along with the weights.
"""

import functools
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from ripple_env.core.actions import ACTIONS, DISCARD
from ripple_env.core.cards import COLUMNS, SLOTS
from ripple_env.core.errors import RippleValueError
from ripple_env.core.types import Array, Observation
from ripple_env.engine import feature_layout as f
from ripple_env.policies import feed
from ripple_env.policies.protocol import BuiltInPolicy, check_batch_array

from . import deviations
from .champions import WEIGHTS_FOLDER
from .habit_player import CHAMPION, champion_points
from .move_features import CARD_BANDS, move_features
from .usage import note_loaded

NAME = "adaptive-v1"

_LAYERS = ("first", "second", "direct", "embedding", "query")
_MOVE_INPUTS, _CONTEXT_INPUTS = 40, 169
_WORST_PREFERENCE = -20  # points; it stands in for the -inf of an illegal move
_CARD = range(f.CARD_LATER_WANT)  # the fields of a card that matter at two seats
_SEAT = [
    *(f.SEAT_FACE_DOWN, f.SEAT_ONE_LEFT, f.SEAT_PAIRS, f.SEAT_SCORE, f.SEAT_DRAW_ODDS),
    *(f.SEAT_DRAW_WANT, f.SEAT_HELD_WANT, f.SEAT_HELD_RIPPLE, f.SEAT_TOP_WANT, f.SEAT_HAS_TOP),
    *(f.SEAT_TOP + field for field in _CARD),
]
# The features that describe the position. The totals are left out, since it plays for points.
_POSITION = [
    *range(f.PHASE, f.PHASE + 4),
    *(f.HELD + field for field in _CARD),
    f.CLOSED,
    f.TURNS_USED,
    *(f.SEATS + seat * f.SEAT_WIDTH + field for seat in (0, 1) for field in _SEAT),
]


class AdaptivePolicy(BuiltInPolicy):
    """The agent of `adaptive-v1`, with weights of your own. It plays without torch.

    [adaptive_agent.py](../examples/adaptive_agent.py) trains such weights. At any table but the
    default one of two, it plays as the champion does.

    Args:
        weights: The state dict of that example's network, as tensors or arrays.
    """

    encoding, opponent_moves = "features", True

    def __init__(self, weights: Mapping[str, ArrayLike]) -> None:
        note_loaded(CHAMPION)
        self.weights = _checked_weights(weights)

    @staticmethod
    def initial_state(games: int) -> Array:
        """Return its memory at the start of some games: counts of the opponent's moves, all 0.

        Args:
            games: The number of games.
        """
        return deviations.no_counts(games)

    @staticmethod
    def network_inputs(observations: Observation, state: Array) -> tuple[Observation, Array]:
        """Return the network's inputs, as a dict of float32 arrays, and the new memory.

        The keys are "context" (n, 169), which describes the opponent and the position; "moves"
        (n, 18, 40); "preferences" (n, 18), the champion's, in points below its best; and "gate"
        (n, 1), which is 0 while the opponent has played as the champion would, and rises towards 1.

        Args:
            observations: A batch in the "features" encoding, with "opponent_moves".
            state: The memory of each game, from `initial_state` or from the last call.
        """
        features = check_batch_array(observations, "observation", "features")
        masks = check_batch_array(observations, "action_mask", "features")
        if feed.OPPONENT_MOVES_KEY not in observations:
            raise RippleValueError(
                "Cannot adapt without the opponent's moves. Make the environment with "
                "opponent_moves=True and flat=False."
            )
        state = deviations.count_moves(state, observations[feed.OPPONENT_MOVES_KEY])
        statistics, gate = deviations.summarise(state)
        points = np.where(masks, champion_points(features), np.finfo(np.float32).min)
        preferences = np.maximum(points - points.max(axis=1, keepdims=True), _WORST_PREFERENCE)
        context = [
            statistics,
            features[:, _POSITION],
            *(_grid_summary(features, seat) for seat in (0, 1)),
        ]
        moves = [move_features(observations), _graded_move_features(features, preferences)]
        inputs = {
            "context": np.concatenate(context, axis=1, dtype=np.float32),
            "moves": np.concatenate(moves, axis=2),
            "preferences": preferences,
            "gate": np.where(is_usual_table(features), gate, 0)[:, None],
        }
        return inputs, state

    def act_batch(self, observations: Observation, state: Array) -> tuple[Array, Array]:  # type: ignore[override]
        """Return the actions, and the new memory.

        Args:
            observations: As for `network_inputs`.
            state: As for `network_inputs`.
        """
        inputs, state = self.network_inputs(observations, state)
        points = inputs["preferences"] + inputs["gate"] * self._adjustments(inputs)
        return np.where(observations["action_mask"], points, -np.inf).argmax(axis=1), state

    def _adjustments(self, inputs: Observation) -> Array:
        """Run the network, and return the points that it adds to each move."""
        hidden = self._layer("first", inputs["context"]).clip(0)
        hidden = self._layer("second", hidden).clip(0)
        moves = inputs["moves"]
        embedded = self._layer("embedding", moves).clip(0)
        points = moves @ self._layer("direct", hidden)[..., None]
        points += embedded @ self._layer("query", hidden)[..., None]
        adjustments: Array = points[..., 0]
        return adjustments

    def _layer(self, name: str, inputs: Array) -> Array:
        """Apply one of the network's linear layers."""
        outputs: Array = inputs @ self.weights[f"{name}.weight"].T + self.weights[f"{name}.bias"]
        return outputs


class AdaptiveV1(AdaptivePolicy):
    """`AdaptivePolicy` with the shipped weights."""

    name = NAME

    def __init__(self) -> None:
        super().__init__(_shipped_weights())


@functools.cache
def _shipped_weights() -> dict[str, Array]:
    with np.load(WEIGHTS_FOLDER / f"{NAME}.npz") as arrays:
        return dict(arrays)


def is_usual_table(features: Array) -> Array:
    """Return which games have two seats and the default options, whatever their length."""
    options = features[:, [f.PLAYERS, *range(f.MATCH_BY_POINTS, f.ROUNDS_LEFT)]]
    return np.asarray(~options.any(axis=1))


def _slots(features: Array, seat: int) -> Array:
    """Return the features of one seat's slots, with shape (n, 10, SLOT_WIDTH)."""
    start = f.SEATS + seat * f.SEAT_WIDTH
    return features[:, start : start + SLOTS * f.SLOT_WIDTH].reshape(-1, SLOTS, f.SLOT_WIDTH)


def _grid_summary(features: Array, seat: int) -> Array:
    """Summarise a seat's grid: its face-down cards, its kinds of column and its unpaired cards."""
    slots = _slots(features, seat)
    is_down = slots[..., f.SLOT_DOWN] > 0
    is_unpaired = ~is_down & (slots[..., f.SLOT_PAIRED] == 0)
    bands = np.digitize(slots[..., f.SLOT_POINTS], CARD_BANDS)
    counted = [
        is_down[:, :COLUMNS] & is_down[:, COLUMNS:],
        is_unpaired[:, :COLUMNS] & is_unpaired[:, COLUMNS:],
        *(is_unpaired & (bands == band) for band in range(len(CARD_BANDS) + 1)),
    ]
    face_down = is_down.sum(axis=1, keepdims=True) == np.arange(2, 6)  # one-hot
    return np.column_stack([face_down, *(flags.sum(axis=1) / 2 for flags in counted)])


def _graded_move_features(features: Array, preferences: Array) -> Array:
    """Describe each move by six numbers, where `move_features` gives only yes or no."""
    out = np.zeros((len(features), ACTIONS, 6), np.float32)
    out[..., 0] = np.maximum(preferences, -6) / 3
    placements = features[:, f.PLACEMENTS : f.SEATS].reshape(-1, SLOTS, f.PLACEMENT_WIDTH)
    out[:, :SLOTS, 1:4] = placements[..., [f.PLACE_GAIN, f.PLACE_PAIR_WANT, f.PLACE_PAIRS_BESIDE]]
    # The card that the move lets go of.
    out[:, :SLOTS, 4:] = _slots(features, 0)[..., [f.SLOT_NEXT_WANT, f.SLOT_ODDS]]
    out[:, DISCARD, 4:] = features[:, [f.HELD + f.CARD_NEXT_WANT, f.HELD + f.CARD_ODDS]]
    return out


def _checked_weights(weights: Mapping[str, ArrayLike]) -> dict[str, Array]:
    """Return float32 copies of the weights, after checking their names, shapes and values."""
    names = [f"{layer}.{part}" for layer in _LAYERS for part in ("weight", "bias")]
    if set(weights) != set(names):
        raise RippleValueError(f"the weights must be {', '.join(names)}, not {', '.join(weights)}")
    arrays = {name: np.asarray(weights[name], np.float32).copy() for name in names}
    first, second, embedding = (
        arrays[f"{layer}.bias"].size for layer in ("first", "second", "embedding")
    )
    shapes = {
        "first": (first, _CONTEXT_INPUTS),
        "second": (second, first),
        "direct": (_MOVE_INPUTS, second),
        "embedding": (embedding, _MOVE_INPUTS),
        "query": (embedding, second),
    }
    for layer, shape in shapes.items():
        for name, expected in ((f"{layer}.weight", shape), (f"{layer}.bias", shape[:1])):
            if arrays[name].shape != expected:
                raise RippleValueError(
                    f"{name} must have shape {expected}, not {arrays[name].shape}"
                )
            if not np.isfinite(arrays[name]).all():
                raise RippleValueError(f"{name} holds values that are not finite")
    return arrays
