"""Build games from users' "cards" observations, after checking that they are possible."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core.actions import DISCARD
from ..core.cards import MAX_PLAYERS, NO_CARD, OPENING_FLIPS, SLOTS
from ..core.errors import RippleValueError
from ..core.rules import Rules
from ..core.seeds import Seeds, batch_seeds
from ..core.types import Array
from ..encodings import ENCODINGS
from ..encodings.cards import CARDS
from ..engine import state as s
from .array import GameArray
from .records import rules_from_table

_EMPTY_SEAT = np.where(np.arange(s.SEAT_SIZE) < s.PILE_SIZE, NO_CARD, 0)


def games_from_observations(observations: Any, seed: Seeds) -> tuple[GameArray, Rules]:
    """Return a game that matches each observation, and the rules that they share."""
    cards = _check_cards_batch(observations)
    rules = rules_from_table(cards[0])
    has_other_rules = (cards[:, s.PLAYERS :] != cards[0, s.PLAYERS :]).any(axis=1)
    if has_other_rules.any():
        raise RippleValueError(
            f"the observations must have the same rules, but row 0 has {rules} and row "
            f"{has_other_rules.argmax()} has {rules_from_table(cards[has_other_rules.argmax()])}"
        )
    _check_tables(cards, rules)
    games = GameArray.from_cards(cards, batch_seeds(seed, len(cards)), rules.players)
    can_ripple = games.action_masks()[:, :DISCARD].any(axis=1)
    _raise_if_any((cards[:, s.PHASE] == s.RIPPLE) & ~can_ripple, "its card has nowhere to ripple")
    return games, rules


def _check_cards_batch(observations: Any) -> Array:
    """Return a batch of "cards" observations as an array, if its shape and bounds are right."""
    if isinstance(observations, Mapping):
        observations = observations.get("observation")
    cards = np.asarray(observations)
    names = {encoding.size: name for name, encoding in ENCODINGS.items()}
    if cards.ndim and names.get(cards.shape[-1], "cards") != "cards":
        raise RippleValueError(
            f'games can be made only from the "cards" encoding, but these observations have the '
            f'size of "{names[cards.shape[-1]]}"'
        )
    if cards.shape[1:] != (CARDS.size,) or not len(cards) or cards.dtype.kind not in "iuf":
        raise RippleValueError(
            f'observations must be a batch in the "cards" encoding, of shape (n, {CARDS.size}) '
            f"with n at least 1, not {cards.dtype} of shape {cards.shape}"
        )
    within = (cards >= CARDS.low) & (cards <= CARDS.high) & (cards == np.round(cards))
    _raise_if_any(~within.all(axis=1), 'it lies outside the space of the "cards" encoding')
    return np.require(cards, CARDS.dtype, ["C", "W"])


def _check_tables(cards: Array, rules: Rules) -> None:
    """Check the invariants that the engine assumes. It checks itself that the cards add up."""
    rows, players, phase = np.arange(len(cards)), rules.players, cards[:, s.PHASE]
    seats = cards[:, : s.UNSEEN].reshape(len(cards), MAX_PLAYERS, s.SEAT_SIZE)
    _raise_if_any((seats[:, players:] != _EMPTY_SEAT).any(axis=(1, 2)), "an empty seat has cards")
    n_face_down = (seats[..., :SLOTS] == NO_CARD).sum(axis=2)
    miscounted = (n_face_down != seats[..., s.FACE_DOWN])[:, :players].any(axis=1)
    _raise_if_any(miscounted, "a count of face-down cards does not match its grid")

    mover_down, closer_down = (
        n_face_down[rows, cards[:, s.MOVER]],
        n_face_down[rows, cards[:, s.CLOSER]],
    )
    fewest, most = n_face_down[:, :players].min(axis=1), n_face_down[:, :players].max(axis=1)
    down_after_flips, closed = SLOTS - OPENING_FLIPS, cards[:, s.CLOSER] != s.NOBODY
    fits = np.select(
        [phase == s.FLIP, phase == s.OVER],
        [
            (mover_down > down_after_flips)
            & (fewest >= down_after_flips)
            & (cards[:, s.TURNS] == 0),
            most == 0,
        ],
        (mover_down > 0) & (most <= down_after_flips) & (closed == (fewest == 0)),
    )
    _raise_if_any(~fits | (closed & (closer_down > 0)), "its face-down cards do not fit its phase")
    past_limit = ~closed & (cards[:, s.TURNS] >= rules.turn_limit * players) & (phase != s.OVER)
    past_last_round = cards[:, s.ROUND] >= (rules.rounds or rules.max_rounds)
    _raise_if_any(past_limit | past_last_round, "its rules would have ended it")


def _raise_if_any(faulty: Array, cause: str) -> None:
    """Raise an error about the first observation for which `faulty` is true."""
    if faulty.any():
        raise RippleValueError(
            f"no game of Ripple could give observation {faulty.argmax()}: {cause}"
        )
