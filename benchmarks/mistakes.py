"""Plant one kind of fault in the champion, and measure whether the analysis finds and prices it."""

from collections.abc import Callable
from typing import Any

import numpy as np

import ripple_agents
from ripple_agents.reports.tables import with_interval
from ripple_env import DISCARD, DRAW_STOCK
from ripple_env.core.actions import ACTIONS
from ripple_env.core.cards import SLOTS
from ripple_env.core.types import Array, Observation
from ripple_env.engine import feature_layout as f
from ripple_env.engine import state as s

from .timing import table

_ACTIONS, _FORCING_BONUS = np.arange(ACTIONS), 1000


def _by_slot(features: Array, field: int) -> Array:
    """Return one feature of each of the observer's slots, padded to a value for each action."""
    by_slot = features[:, f.SEATS + field + np.arange(SLOTS) * f.SLOT_WIDTH]
    return np.pad(by_slot, ((0, 0), (0, ACTIONS - SLOTS)))


def _in_phase(features: Array, phase: int) -> Array:
    return features[:, [f.PHASE + phase]]


def _goes_out_at_once(features: Array, logits: Array) -> Any:
    can = features[:, [f.SEATS + f.SEAT_ONE_LEFT]] * (1 - features[:, [f.CLOSED]])
    return logits + _FORCING_BONUS * can * _by_slot(features, f.SLOT_DOWN)


def _ignores_piles(features: Array, logits: Array) -> Any:
    return logits + _FORCING_BONUS * (_ACTIONS == DRAW_STOCK)


def _never_ripples(features: Array, logits: Array) -> Any:
    return logits + _FORCING_BONUS * _in_phase(features, s.RIPPLE) * (_ACTIONS == DISCARD)


def _swaps_free_cards_into_pairs(features: Array, logits: Array) -> Any:
    is_free = _in_phase(features, s.PLACE) * (features[:, [f.HELD + f.CARD_POINTS]] == 0)
    return logits + _FORCING_BONUS * is_free * _by_slot(features, f.SLOT_PAIRED)


def _flips_worst(features: Array, logits: Array) -> Any:
    return np.where(_in_phase(features, s.FLIP), -logits, logits)


# By the kind of mistake that each should be found to make.
FAULTS: dict[str, Callable[[Array, Array], Array]] = {
    "went out too early": _goes_out_at_once,
    "passed up a pile's card": _ignores_piles,
    "stopped a ripple too soon": _never_ripples,
    "broke a pair": _swaps_free_cards_into_pairs,
    "flipped a weak opening": _flips_worst,
}


class Faulty:
    """The champion, with its logits changed by one of the `FAULTS`."""

    encoding = "features"

    def __init__(self, kind: str) -> None:
        self._kind, self._champion = kind, ripple_agents.load("champion")

    def act_batch(self, observations: Observation) -> Array:
        features = observations["observation"]
        logits = FAULTS[self._kind](features, self._champion.evaluate(features)[0])
        actions: Array = np.where(observations["action_mask"], logits, -np.inf).argmax(axis=1)
        return actions


def run(quick: bool) -> str:
    """Analyse each faulty champion, and report the share of its loss put down to its fault."""
    rows = []
    for kind in FAULTS:
        pairing = ripple_agents.evaluate(
            Faulty(kind),
            against="champion",
            games=2 if quick else 960,
            rounds=1,
            seed=204,
            analyse=True,
        ).pairings[0]
        total, *ends = pairing.points_lost["total"]
        margin = with_interval(pairing.margin_analysed, pairing.margin_analysed_ci, "+.1f")
        share = pairing.mistakes[kind][0] / (total or np.nan)
        rows.append([kind, margin, with_interval(total, ends, ".1f"), f"{share:.0%}"])
    return table(("the planted fault", "analysed margin", "points lost", "put down to it"), rows)
