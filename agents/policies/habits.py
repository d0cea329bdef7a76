"""What each habit cares about in a move. They are frozen, as part of `habits-v0`."""

from collections.abc import Mapping

import numpy as np

from ripple_env.core.actions import ACTIONS, DISCARD, TAKE_PILE
from ripple_env.core.cards import MAX_PLAYERS, SLOTS
from ripple_env.core.types import Array
from ripple_env.engine import feature_layout as f
from ripple_env.engine import state as s
from ripple_env.engine.jit import inline, kernel

HABITS = {
    "proud": "never takes your discard",
    "magpie": "takes your discard, whatever it is",
    "lingering": "will not go out first",
    "hurried": "turns its cards up as fast as it can",
    "timid": "turns a card up only to make a pair",
    "stubborn": "never replaces a face-up card, unless that makes a pair",
    "royalist": "takes every 10, Q and K that it sees, and clings to them",
    "snobbish": "takes no card of 6 points or more, even for a pair",
    "thrifty": "takes every card of 2 points or fewer, and keeps it",
    "party-chasing": "breaks up pairs and passes others by, for pairs that lie side by side",
    "generous": "lets go of the cards that you want",
    "spiteful": "takes and keeps the cards that you want",
    "restless": "never discards what it has drawn",
    "wary": "never ripples",
    "nostalgic": "takes its own discards back",
    "frugal": "never pairs cards of 3 points or fewer",
}
(
    PROUD,
    MAGPIE,
    LINGERING,
    HURRIED,
    TIMID,
    STUBBORN,
    ROYALIST,
    SNOBBISH,
    THRIFTY,
    PARTY_CHASING,
    GENEROUS,
    SPITEFUL,
    RESTLESS,
    WARY,
    NOSTALGIC,
    FRUGAL,
    COUNT,
) = range(len(HABITS) + 1)
_HIGHEST, _HIGH, _MIDDLING, _LOW = 0.95, 0.55, 0.35, 0.25  # edges between cards, in tens of points


def strengths_of(habits: Mapping[str, float]) -> Array:
    strengths = np.zeros(COUNT, np.float32)
    strengths[[list(HABITS).index(name) for name in habits]] = list(habits.values())
    return strengths


def biases(features: Array, strengths: Array) -> Array:
    """(n, 18): the points that each row's habits, of shape (n, habits), add to each move."""
    out = np.zeros((len(features), ACTIONS), np.float32)
    _add_biases(features, strengths, out)
    return out


@inline
def _bias_draws(seen: Array, strength: Array, bias: Array) -> None:
    for place in range(MAX_PLAYERS):
        top, action = f.SEATS + place * f.SEAT_WIDTH + f.SEAT_TOP, TAKE_PILE + place
        points = seen[top + f.CARD_POINTS]
        bias[action] += strength[MAGPIE] - strength[PROUD] if place else strength[NOSTALGIC]
        bias[action] += strength[ROYALIST] * (points > _HIGHEST)
        bias[action] -= strength[SNOBBISH] * (points > _HIGH)
        bias[action] += strength[THRIFTY] * (points < _LOW)
        bias[action] += strength[SPITEFUL] * (seen[top + f.CARD_NEXT_WANT] > 0)


@inline
def _letting_go(strength: Array, points: float, wanted: float) -> float:
    liking = (strength[GENEROUS] - strength[SPITEFUL]) * (wanted > 0)
    return float(
        liking - strength[ROYALIST] * (points > _HIGHEST) - strength[THRIFTY] * (points < _LOW)
    )


@inline
def _bias_placements(seen: Array, strength: Array, bias: Array) -> None:
    held_points = seen[f.HELD + f.CARD_POINTS]
    can_go_out = seen[f.SEATS + f.SEAT_ONE_LEFT] > 0 and not seen[f.CLOSED]
    for slot in range(SLOTS):
        own, other = f.SEATS + slot * f.SLOT_WIDTH, f.SEATS + s.partner(slot) * f.SLOT_WIDTH
        beside = seen[f.PLACEMENTS + slot * f.PLACEMENT_WIDTH + f.PLACE_PAIRS_BESIDE] > 0
        pairs = seen[other + f.SLOT_HELD] > 0
        if seen[own + f.SLOT_DOWN]:
            bias[slot] += strength[HURRIED] - strength[LINGERING] * can_go_out
            bias[slot] -= strength[TIMID] * (not pairs)
        else:
            bias[slot] -= strength[STUBBORN] * (not pairs)
            bias[slot] += _letting_go(
                strength, seen[own + f.SLOT_POINTS], seen[own + f.SLOT_NEXT_WANT]
            )
        bias[slot] -= strength[PARTY_CHASING] * (
            pairs and not beside and seen[f.SEATS + f.SEAT_PAIRS] > 0
        )
        bias[slot] -= strength[FRUGAL] * (pairs and held_points < _MIDDLING)
    bias[DISCARD] += _letting_go(strength, held_points, seen[f.HELD + f.CARD_NEXT_WANT])
    bias[DISCARD] += strength[WARY] if seen[f.PHASE + s.RIPPLE] else -strength[RESTLESS]


@kernel
def _add_biases(features: Array, strengths: Array, out: Array) -> None:
    for row in range(len(features)):
        if features[row, f.PHASE + s.DRAW]:
            _bias_draws(features[row], strengths[row], out[row])
        elif features[row, f.HOLDING]:
            _bias_placements(features[row], strengths[row], out[row])
