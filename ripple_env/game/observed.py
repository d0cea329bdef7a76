"""Games that are made from users' "cards" observations, which have to be checked first."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core.actions import DISCARD
from ..core.cards import MAX_PLAYERS, NO_CARD, OPENING_FLIPS, SLOTS
from ..core.errors import BadValue
from ..core.rules import Rules
from ..core.seeds import Seeds, batch_seeds
from ..core.types import Array
from ..encodings import ENCODINGS
from ..encodings.cards import CARDS
from ..engine import state as s
from .array import GameArray
from .records import rules_in

_EMPTY_SEAT = np.where(np.arange(s.SEAT_SIZE) < s.PILE_SIZE, NO_CARD, 0)


def games_from(observations: Any, seed: Seeds) -> tuple[GameArray, Rules]:
    """A game that looks like each observation, and the rules that they share."""
    cards = _cards_in(observations)
    rules = rules_in(cards[0])
    if (other := (cards[:, s.PLAYERS :] != cards[0, s.PLAYERS :]).any(axis=1)).any():
        raise BadValue(
            f"the observations must have the same rules, but row 0 has {rules} "
            f"and row {other.argmax()} has {rules_in(cards[other.argmax()])}"
        )
    _check_tables(cards, rules)
    games = GameArray.from_cards(cards, batch_seeds(seed, len(cards)), rules.players)
    can_ripple = games.action_masks()[:, :DISCARD].any(axis=1)
    _refuse((cards[:, s.PHASE] == s.RIPPLE) & ~can_ripple, "its card has nowhere to ripple")
    return games, rules


def _cards_in(observations: Any) -> Array:
    if isinstance(observations, Mapping):
        observations = observations.get("observation")
    cards = np.asarray(observations)
    names = {encoding.size: name for name, encoding in ENCODINGS.items()}
    if cards.ndim and names.get(cards.shape[-1], "cards") != "cards":
        raise BadValue(
            f'games can be made only from the "cards" encoding, but these observations have the '
            f'size of "{names[cards.shape[-1]]}"'
        )
    if cards.shape[1:] != (CARDS.size,) or not len(cards) or cards.dtype.kind not in "iuf":
        raise BadValue(
            f'observations must be a batch in the "cards" encoding, of shape (n, {CARDS.size}) '
            f"with n at least 1, not {cards.dtype} of shape {cards.shape}"
        )
    within = (cards >= CARDS.low) & (cards <= CARDS.high) & (cards == np.round(cards))
    _refuse(~within.all(axis=1), 'it lies outside the space of the "cards" encoding')
    return np.require(cards, CARDS.dtype, ["C", "W"])


def _check_tables(cards: Array, rules: Rules) -> None:
    """What the engine takes on trust. It checks for itself that the cards add up."""
    rows, players, phase = np.arange(len(cards)), rules.players, cards[:, s.PHASE]
    seats = cards[:, : s.UNSEEN].reshape(len(cards), MAX_PLAYERS, s.SEAT_SIZE)
    _refuse((seats[:, players:] != _EMPTY_SEAT).any(axis=(1, 2)), "an empty seat has cards")
    down = (seats[..., :SLOTS] == NO_CARD).sum(axis=2)
    miscounted = (down != seats[..., s.FACE_DOWN])[:, :players].any(axis=1)
    _refuse(miscounted, "a count of face-down cards does not match its grid")

    movers, closers = down[rows, cards[:, s.MOVER]], down[rows, cards[:, s.CLOSER]]
    fewest, most = down[:, :players].min(axis=1), down[:, :players].max(axis=1)
    opened, closed = SLOTS - OPENING_FLIPS, cards[:, s.CLOSER] != s.NOBODY
    fits = np.select(
        [phase == s.FLIP, phase == s.OVER],
        [(movers > opened) & (fewest >= opened) & (cards[:, s.TURNS] == 0), most == 0],
        (movers > 0) & (most <= opened) & (closed == (fewest == 0)),
    )
    _refuse(~fits | (closed & (closers > 0)), "its face-down cards do not fit its phase")
    past_limit = ~closed & (cards[:, s.TURNS] >= rules.turn_limit * players) & (phase != s.OVER)
    past_last_round = cards[:, s.ROUND] >= (rules.rounds or rules.max_rounds)
    _refuse(past_limit | past_last_round, "its rules would have ended it")


def _refuse(faulty: Array, cause: str) -> None:
    if faulty.any():
        raise BadValue(f"no game of Ripple could give observation {faulty.argmax()}: {cause}")
