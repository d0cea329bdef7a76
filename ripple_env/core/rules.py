"""The options that a game is played under."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from .cards import COPIES_PER_DECK, DECKS_BY_PLAYERS, MAX_PLAYERS, MIN_PLAYERS
from .checks import check_choice, check_int
from .errors import RippleTypeError

# The upper limits keep every counter inside the 16 bits of the "cards" encoding.
LIMITS = {
    "players": (MIN_PLAYERS, MAX_PLAYERS),
    "target": (1, 30_000),
    "rounds": (1, 30_000),
    "turn_limit": (1, 5_000),
    "max_rounds": (1, 30_000),
    "five_pair_bonus": (60, 80),
}
CHOICES: dict[str, tuple[str | int, ...]] = {
    "match_by": ("rank", "points"),
    "block_party": ("any", "same"),
    "five_pair_bonus": (80, 60),
    "ripple_start": ("match", "any"),
}


@dataclass(frozen=True)
class Rules:
    """The table size, the length of a game and the optional rulings.

    Example:

        rules = Rules(players=4, rounds=1, block_party="same")

    Args:
        players: The number of players, from 2 to 6.
        target: The game ends after the round in which a total reaches this, plus or minus.
        rounds: Play exactly this many rounds instead.
        match_by: Cards match by "rank" or by "points".
        block_party: A run of pairs may be of "any" ranks, or must be of the "same".
        five_pair_bonus: The bonus for five pairs: 80, or 60 to cap it at that of four.
        ripple_start: Only a "match" starts a chain, or "any" placement on a face-down slot does.
        turn_limit: The turns that each player gets in a round in which no one goes out.
        max_rounds: A game to a target is truncated after this many rounds.
    """

    players: int = 2
    target: int = 100
    rounds: int | None = None
    match_by: str = "rank"
    block_party: str = "any"
    five_pair_bonus: int = 80
    ripple_start: str = "match"
    turn_limit: int = 60
    max_rounds: int = 200

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            check_choice(name, getattr(self, name), choices)
        for name, (low, high) in LIMITS.items():
            if name != "rounds" or self.rounds is not None:
                object.__setattr__(self, name, check_int(name, getattr(self, name), low, high))

    @property
    def copies(self) -> tuple[int, ...]:
        """The number of cards of each rank that are in play."""
        return tuple(DECKS_BY_PLAYERS[self.players] * count for count in COPIES_PER_DECK)


def rules_from_kwargs(options: Mapping[str, Any], other_names: tuple[str, ...] = ()) -> Rules:
    """Build `Rules` from keyword arguments.

    The error for an unknown keyword lists the valid ones, including the caller's `other_names`.
    """
    names = [field.name for field in fields(Rules)]
    for name in options:
        if name not in names:
            valid = ", ".join([*names, *other_names])
            # TorchRL looks for this wording, which is Python's own.
            raise RippleTypeError(f"unexpected keyword argument {name!r}: choose from {valid}")
    return Rules(**options)


def rules_or_default(rules: Rules | None) -> Rules:
    """Return `rules` after checking its type, or the default rules for None."""
    if rules is not None and not isinstance(rules, Rules):
        raise RippleTypeError(f"rules must be a Rules, not {rules!r}")
    return rules or Rules()
