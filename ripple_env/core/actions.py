"""The phases of a turn and the 18 actions."""

from collections.abc import Iterable
from enum import IntEnum
from typing import Final

from .cards import MAX_PLAYERS, SLOTS
from .errors import RippleValueError


class Phase(IntEnum):
    """What the player to move has to decide. It is an `IntEnum`.

    Attributes:
        FLIP: 0. Which face-down card to turn up, at the start of a round.
        DRAW: 1. Whether to draw from the stock or take the top of a pile.
        PLACE: 2. Which slot the drawn card goes in, or whether to discard it.
        RIPPLE: 3. Whether to place the card that the last placement freed, or discard it.
        OVER: 4. Nothing, since the game has ended.
    """

    FLIP = 0
    DRAW = 1
    PLACE = 2
    RIPPLE = 3
    OVER = 4


# Actions 0-9 are the slots.
DISCARD: Final = SLOTS
DRAW_STOCK: Final = DISCARD + 1
TAKE_PILE: Final = DRAW_STOCK + 1  # plus the number of seats from the mover to the pile's owner
ACTIONS: Final = TAKE_PILE + MAX_PLAYERS

ACTION_NAMES: Final = (
    *(f"slot {slot}" for slot in range(SLOTS)),
    "discard",
    "draw from the stock",
    "take own pile",
    *(f"take pile +{seats}" for seats in range(1, MAX_PLAYERS)),
)


class IllegalAction(RippleValueError):
    """Raised for an action that the action mask rules out. The game is left unchanged."""


def actions_from_bits(bits: int) -> list[int]:
    """Convert a bit mask of actions to a sorted list."""
    return [action for action in range(ACTIONS) if bits >> action & 1]


def explain_illegal(action: int, phase: int, legal: Iterable[int]) -> str:
    """Return the error message for an illegal action, with the legal ones."""
    if phase == Phase.OVER:
        return f"action {action} is illegal in phase OVER: the game has ended"
    choices = ", ".join(f"{choice} ({ACTION_NAMES[choice]})" for choice in legal)
    return (
        f"action {action} ({ACTION_NAMES[action]}) is illegal in phase {Phase(phase).name}; "
        f"legal: {choices}"
    )
