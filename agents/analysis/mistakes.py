"""Classify a loss by what the better move would have done, so that it says what to fix."""

from typing import NamedTuple

import numpy as np

from ripple_env.core.actions import ACTIONS, DISCARD, DRAW_STOCK, TAKE_PILE
from ripple_env.core.cards import COLUMNS, NO_CARD, ROWS, SLOTS
from ripple_env.core.types import Array
from ripple_env.engine import feature_layout as f
from ripple_env.engine import scoring
from ripple_env.engine import state as s
from ripple_env.game.array import GameArray

DECISIONS = ("flip", "draw", "place", "ripple")  # by phase
MIN_MISTAKE_POINTS = 0.5  # a smaller loss is never called a mistake, even where it is exact
FOR_THE_WIN = "played for the win"  # the one kind of loss that is no mistake


class _MoveEffects(NamedTuple):
    """What a move does, as far as the mover can know. Each array has shape (positions,)."""

    flips: Array
    takes_a_pile: Array
    draws: Array
    discards: Array
    in_a_ripple: Array
    turns_up: Array  # it places the card on a face-down one
    goes_out: Array
    breaks_a_pair: Array
    pairs: Array
    pairs_beside: Array  # that would join its pair in a Block Party
    feeds: Array  # it discards a known card that the next player wants


def _match_kinds(played: _MoveEffects, better: _MoveEffects) -> dict[str, Array]:
    """Return, for each kind of mistake, the positions that it fits. The first that fits counts.

    Saved results store these names, so they must not change.
    """
    return {
        "flipped a weak opening": played.flips,
        "took from the wrong pile": played.takes_a_pile & better.takes_a_pile,
        "passed up a pile's card": better.takes_a_pile,
        "took a poor card from a pile": better.draws,
        "went out too early": played.goes_out & ~better.goes_out,
        "went out too late": better.goes_out & ~played.goes_out,
        "broke a pair": played.breaks_a_pair & ~better.breaks_a_pair,
        "stopped a ripple too soon": played.in_a_ripple & played.discards,
        "rippled too far": played.in_a_ripple & better.discards,
        "missed a pair": better.pairs & ~played.pairs,
        "missed a Block Party": better.pairs_beside > played.pairs_beside,
        "fed the next player": played.feeds & ~better.feeds,
        "discarded a useful card": played.discards,
        "kept a poor card": better.discards,
        "turned up a card too soon": played.turns_up & ~better.turns_up,
        "left a card face down too long": better.turns_up & ~played.turns_up,
        "chose a worse slot": np.ones_like(played.flips),
    }


_NO_MOVES = _MoveEffects(*np.zeros((len(_MoveEffects._fields), 0), np.bool_))
MISTAKE_KINDS = (*_match_kinds(_NO_MOVES, _NO_MOVES), FOR_THE_WIN)


def classify_mistakes(games: GameArray, rows: Array, played: Array, better: Array) -> Array:
    """Return the index in `MISTAKE_KINDS` of playing `played` instead of `better`, by position."""
    cards, features = (games.observe(name, rows)["observation"] for name in ("cards", "features"))
    fits = _match_kinds(
        _describe_moves(cards, features, played), _describe_moves(cards, features, better)
    )
    kinds: Array = np.argmax(list(fits.values()), axis=0)
    return kinds


def _describe_moves(cards: Array, features: Array, actions: Array) -> _MoveEffects:
    """Work out what each action does, from its position's "cards" and "features" observations."""

    def of_slot(by_slot: Array) -> Array:
        """Return the value at each action's slot, or 0 for an action that is not a slot."""
        padded = np.pad(by_slot, ((0, 0), (0, ACTIONS - SLOTS)))
        values: Array = padded[np.arange(len(actions)), actions]
        return values

    kinds = scoring.KINDS[
        cards[:, [s.MATCH_BY_POINTS]], cards[:, [*range(SLOTS), s.HELD]] - NO_CARD
    ]
    grid, held = kinds[:, :SLOTS], kinds[:, SLOTS:]
    partners, holding = np.roll(grid, COLUMNS, axis=1), held[:, 0] != NO_CARD
    paired = (grid == partners) & (grid != NO_CARD)
    joins = paired & ((grid == held) | (cards[:, [s.SAME_RANK_BLOCKS]] == 0))
    joins = np.pad(joins[:, :COLUMNS], ((0, 0), (1, 1))).astype(int)
    pairs = holding & of_slot((partners == held) & ~paired)
    turns_up = holding & of_slot(grid == NO_CARD)
    next_wants = features[:, f.SEATS + f.SLOT_NEXT_WANT + np.arange(SLOTS) * f.SLOT_WIDTH]
    held_is_wanted = features[:, f.HELD + f.CARD_NEXT_WANT] > 0
    return _MoveEffects(
        flips=cards[:, s.PHASE] == s.FLIP,
        takes_a_pile=actions >= TAKE_PILE,
        draws=actions == DRAW_STOCK,
        discards=actions == DISCARD,
        in_a_ripple=cards[:, s.PHASE] == s.RIPPLE,
        turns_up=turns_up,
        goes_out=turns_up & (cards[:, s.FACE_DOWN] == 1) & (cards[:, s.CLOSER] == s.NOBODY),
        breaks_a_pair=of_slot(paired & (grid != held)),
        pairs=pairs,
        pairs_beside=pairs * of_slot(np.tile(joins[:, :-2] + joins[:, 2:], ROWS)),
        # The closer has no turn left in which to take the card.
        feeds=(of_slot(next_wants > 0) | (actions == DISCARD) & held_is_wanted)
        & (cards[:, s.CLOSER] != 1),
    )
