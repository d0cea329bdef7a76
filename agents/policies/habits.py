"""The named habits, and the points that each adds to a move. They are fixed by `habits-v0`."""

from collections.abc import Mapping

import numpy as np

from ripple_env.core.actions import ACTIONS, DISCARD, TAKE_PILE
from ripple_env.core.cards import MAX_PLAYERS, SLOTS
from ripple_env.core.types import Array
from ripple_env.engine import feature_layout as f
from ripple_env.engine import state as s
from ripple_env.engine.jit import inline, kernel

HABITS = {
    "proud": "shuns your discards",
    "magpie": "takes your discard, whatever it is",
    "lingering": "will not go out first",
    "hurried": "turns its cards up as fast as it can",
    "royalist": "takes any 10, Q or K, and clings to it",
    "party-chasing": "wants its later pairs only beside those that it has",
    "generous": "lets go of the cards that you want",
    "timid": "turns a card up only to make a pair",
    "thrifty": "takes any card of 2 points or fewer, and keeps it",
    "spiteful": "takes and keeps the cards that you want",
    "frugal": "will not pair cards of 3 points or fewer",
}
(
    PROUD,
    MAGPIE,
    LINGERING,
    HURRIED,
    ROYALIST,
    PARTY_CHASING,
    GENEROUS,
    TIMID,
    THRIFTY,
    SPITEFUL,
    FRUGAL,
    COUNT,
) = range(len(HABITS) + 1)
_HIGH, _MIDDLING, _LOW = 0.95, 0.35, 0.25  # thresholds on a card's points, in tens


def strengths_of(habits: Mapping[str, float]) -> Array:
    """Convert a mapping from habits' names to strengths into an array, in `HABITS`' order."""
    strengths = np.zeros(COUNT, np.float32)
    strengths[[list(HABITS).index(name) for name in habits]] = list(habits.values())
    return strengths


def habit_biases(features: Array, strengths: Array) -> Array:
    """Return the points that habits add to each move, (n, 18), given strengths (n, habits)."""
    out = np.zeros((len(features), ACTIONS), np.float32)
    _add_biases(features, strengths, out)
    return out


@inline
def _attachment(strength: Array, points: float, next_want: float) -> float:
    """Return how much these habits like to take or keep a card."""
    by_points = strength[ROYALIST] * (points > _HIGH) + strength[THRIFTY] * (points < _LOW)
    return float(by_points + strength[SPITEFUL] * (next_want > 0))


@inline
def _release_bias(strength: Array, points: float, next_want: float) -> float:
    """Return the points that these habits add for discarding or replacing a card."""
    return float(strength[GENEROUS] * (next_want > 0) - _attachment(strength, points, next_want))


@inline
def _bias_draws(observation: Array, strength: Array, bias: Array) -> None:
    """Write the habits' points for taking each pile's card."""
    for place in range(MAX_PLAYERS):
        top = f.SEATS + place * f.SEAT_WIDTH + f.SEAT_TOP
        liking = _attachment(
            strength, observation[top + f.CARD_POINTS], observation[top + f.CARD_NEXT_WANT]
        )
        bias[TAKE_PILE + place] = liking + (strength[MAGPIE] - strength[PROUD]) * (place > 0)


@inline
def _bias_placements(observation: Array, strength: Array, bias: Array) -> None:
    """Write the habits' points for placing the held card in each slot, or discarding it."""
    held_points, has_pairs = (
        observation[f.HELD + f.CARD_POINTS],
        observation[f.SEATS + f.SEAT_PAIRS] > 0,
    )
    can_go_out = observation[f.SEATS + f.SEAT_ONE_LEFT] > 0 and not observation[f.CLOSED]
    for slot in range(SLOTS):
        own, other = f.SEATS + slot * f.SLOT_WIDTH, f.SEATS + s.partner(slot) * f.SLOT_WIDTH
        beside = observation[f.PLACEMENTS + slot * f.PLACEMENT_WIDTH + f.PLACE_PAIRS_BESIDE] > 0
        pairs = observation[other + f.SLOT_HELD] > 0
        if observation[own + f.SLOT_DOWN]:
            bias[slot] = strength[HURRIED] - strength[LINGERING] * can_go_out
            bias[slot] -= strength[TIMID] * (not pairs)
        else:
            bias[slot] = _release_bias(
                strength, observation[own + f.SLOT_POINTS], observation[own + f.SLOT_NEXT_WANT]
            )
        bias[slot] -= strength[PARTY_CHASING] * (pairs and has_pairs and not beside)
        bias[slot] -= strength[FRUGAL] * (pairs and held_points < _MIDDLING)
    bias[DISCARD] = _release_bias(strength, held_points, observation[f.HELD + f.CARD_NEXT_WANT])


@kernel
def _add_biases(features: Array, strengths: Array, out: Array) -> None:
    for row in range(len(features)):
        if features[row, f.PHASE + s.DRAW]:
            _bias_draws(features[row], strengths[row], out[row])
        elif features[row, f.HOLDING]:
            _bias_placements(features[row], strengths[row], out[row])
