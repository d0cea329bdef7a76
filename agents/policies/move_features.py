"""Yes-or-no features of each legal move. `random-habits-v0` and `adaptive-v1` depend on them."""

import numpy as np

from ripple_env.core.actions import ACTIONS, DISCARD, TAKE_PILE
from ripple_env.core.cards import COLUMNS, MAX_PLAYERS, SLOTS
from ripple_env.core.types import Array, Observation
from ripple_env.engine import feature_layout as f
from ripple_env.engine import state as s
from ripple_env.engine.jit import inline, kernel
from ripple_env.policies.protocol import check_batch_array

# A low card has 0 to 3 points, a middle one 4 to 6, and a high one 8 to 10.
MOVE_FEATURES = (
    "takes its own pile",
    "takes another's pile",
    "takes a low card",
    "takes a middle card",
    "takes a high card",
    "takes a card that pairs",
    "takes a card that does not pair",
    "takes a card that ripples",
    "takes a card that the next seat wants",
    "discards the card that it drew",
    "stops a ripple",
    "turns a card up, making a pair",
    "turns a card up, making no pair",
    "starts a new column",
    "replaces a card, making a pair",
    "replaces a card, making no pair",
    "breaks a pair",
    "pairs low cards",
    "pairs middle cards",
    "pairs high cards",
    "pairs beside a pair",
    "pairs away from its pairs",
    "places a low card unpaired",
    "places a middle card unpaired",
    "places a high card unpaired",
    "plays in an outer column",
    "plays in the centre column",
    "leaves one card face down",
    "goes out",
    "lets go of a low card",
    "lets go of a middle card",
    "lets go of a high card",
    "lets go of a card that the next seat wants",
    "lets go of a card that it wants",
)
(
    TAKES_OWN,
    TAKES_ANOTHERS,
    TAKES_LOW,
    TAKES_MIDDLE,
    TAKES_HIGH,
    TAKES_PAIRING,
    TAKES_UNPAIRING,
    TAKES_RIPPLING,
    TAKES_WANTED,
    DISCARDS,
    STOPS_RIPPLE,
    TURNS_UP_PAIRED,
    TURNS_UP_UNPAIRED,
    STARTS_COLUMN,
    REPLACES_PAIRED,
    REPLACES_UNPAIRED,
    BREAKS_PAIR,
    PAIRS_LOW,
    PAIRS_MIDDLE,
    PAIRS_HIGH,
    PAIRS_BESIDE,
    PAIRS_APART,
    PLACES_LOW,
    PLACES_MIDDLE,
    PLACES_HIGH,
    OUTER_COLUMN,
    CENTRE_COLUMN,
    LEAVES_ONE_DOWN,
    GOES_OUT,
    RELEASES_LOW,
    RELEASES_MIDDLE,
    RELEASES_HIGH,
    RELEASES_WANTED_BY_NEXT,
    RELEASES_WANTED_BY_SELF,
) = range(len(MOVE_FEATURES))

CARD_BANDS = (0.35, 0.7)  # where middle and high cards start, in the encoding's tens of points
_FACE_DOWN_UNIT = 5  # the encoding divides the number of face-down cards by this


def move_features(observations: Observation) -> Array:
    """Describe every move by the yes-or-no features that `MOVE_FEATURES` names.

    The result is float32, with shape (n, 18, 34). Illegal moves and opening flips are all 0. For
    example, `move_features(observations)[..., MOVE_FEATURES.index("goes out")]` is a bias for a
    `HabitPlayer`.

    Args:
        observations: A batch in the "features" encoding.
    """
    masks = check_batch_array(observations, "action_mask", "features")
    features = check_batch_array(observations, "observation", "features")
    out = np.zeros((len(masks), ACTIONS, len(MOVE_FEATURES)), np.float32)
    _describe_moves(features, masks, out)
    return out


@inline
def _band(points: float) -> int:
    """Return 0 for a low card, 1 for a middle one, and 2 for a high one."""
    return 0 if points < CARD_BANDS[0] else 1 if points < CARD_BANDS[1] else 2


@inline
def _describe_take(observation: Array, place: int, out: Array) -> None:
    """Set the features of taking the card on the pile `place` seats to the left."""
    top = f.SEATS + place * f.SEAT_WIDTH + f.SEAT_TOP
    out[TAKES_OWN if place == 0 else TAKES_ANOTHERS] = 1
    out[TAKES_LOW + _band(observation[top + f.CARD_POINTS])] = 1
    out[TAKES_PAIRING if observation[top + f.CARD_MY_WANT] > 0 else TAKES_UNPAIRING] = 1
    out[TAKES_RIPPLING] = observation[top + f.CARD_MY_RIPPLE] > 0
    out[TAKES_WANTED] = observation[top + f.CARD_NEXT_WANT] > 0


@inline
def _describe_release(points: float, own_want: float, next_want: float, out: Array) -> None:
    """Set the features of a card that a move puts on the discard pile."""
    out[RELEASES_LOW + _band(points)] = 1
    out[RELEASES_WANTED_BY_NEXT] = next_want > 0
    out[RELEASES_WANTED_BY_SELF] = own_want > 0


@inline
def _describe_placement(observation: Array, slot: int, out: Array) -> None:
    """Set the features of placing the held card in a slot."""
    own = f.SEATS + slot * f.SLOT_WIDTH
    partner = f.SEATS + s.partner(slot) * f.SLOT_WIDTH
    held_band = _band(observation[f.HELD + f.CARD_POINTS])
    makes_pair = observation[partner + f.SLOT_HELD] > 0
    if makes_pair:
        is_beside = observation[f.PLACEMENTS + slot * f.PLACEMENT_WIDTH + f.PLACE_PAIRS_BESIDE] > 0
        out[PAIRS_LOW + held_band] = 1
        out[PAIRS_BESIDE] = is_beside
        out[PAIRS_APART] = observation[f.SEATS + f.SEAT_PAIRS] > 0 and not is_beside
    else:
        out[PLACES_LOW + held_band] = 1
    column = slot % COLUMNS
    out[OUTER_COLUMN] = column == 0 or column == COLUMNS - 1
    out[CENTRE_COLUMN] = column == COLUMNS // 2

    if observation[own + f.SLOT_DOWN]:
        out[TURNS_UP_PAIRED if makes_pair else TURNS_UP_UNPAIRED] = 1
        out[STARTS_COLUMN] = observation[partner + f.SLOT_DOWN]
        if not observation[f.CLOSED]:
            face_down = int(observation[f.SEATS + f.SEAT_FACE_DOWN] * _FACE_DOWN_UNIT + 0.5)
            out[LEAVES_ONE_DOWN] = face_down == 2
            out[GOES_OUT] = face_down == 1
    else:
        out[REPLACES_PAIRED if makes_pair else REPLACES_UNPAIRED] = 1
        out[BREAKS_PAIR] = observation[own + f.SLOT_PAIRED]
        _describe_release(
            observation[own + f.SLOT_POINTS],
            observation[own + f.SLOT_MY_WANT],
            observation[own + f.SLOT_NEXT_WANT],
            out,
        )


@inline
def _describe_discard(observation: Array, out: Array) -> None:
    """Set the features of discarding the held card."""
    out[STOPS_RIPPLE if observation[f.PHASE + s.RIPPLE] else DISCARDS] = 1
    held = observation[f.HELD :]
    _describe_release(held[f.CARD_POINTS], held[f.CARD_MY_WANT], held[f.CARD_NEXT_WANT], out)


@kernel
def _describe_moves(features: Array, masks: Array, out: Array) -> None:
    for row in range(len(features)):
        observation, mask = features[row], masks[row]
        for place in range(MAX_PLAYERS):
            if mask[TAKE_PILE + place]:
                _describe_take(observation, place, out[row, TAKE_PILE + place])
        if mask[DISCARD]:  # it holds a card, so the slots are placements, and not flips
            _describe_discard(observation, out[row, DISCARD])
            for slot in range(SLOTS):
                if mask[slot]:
                    _describe_placement(observation, slot, out[row, slot])
