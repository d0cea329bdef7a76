"""The ways in which a person at the terminal can type a move."""

from collections.abc import Sequence

from ripple_env.core.actions import DISCARD, DRAW_STOCK, TAKE_PILE, Phase
from ripple_env.game.view import View
from ripple_env.game.words import YOUR_OWN, describe_option, pile_owner


def normalise(text: str) -> str:
    """Remove case and spaces from typed text."""
    return "".join(text.casefold().split())


def spellings(view: View, action: int, names: Sequence[str]) -> list[str]:
    """Return the ways to type an action. The first is the one that the terminal's list shows."""
    if action == DRAW_STOCK:
        ways = ["s", "stock", "d", "draw", "deck", "draw stock"]
    elif action == DISCARD:
        ways = ["d", "discard", "stop"]
    elif action >= TAKE_PILE:
        owner = pile_owner(view, action)
        whose = [names[owner], *(["own", "mine"] if owner == view.seat else [])]
        ways = [f"p{owner}", f"pile {owner}", *whose, *(f"take {name}" for name in whose)]
        if len(view.legal_actions) == 2:  # the only pile
            ways += ["p", "pile", "take"]
    else:
        verbs = (
            ("flip", "turn up") if view.phase == Phase.FLIP else ("put", "place", "swap", "ripple")
        )
        ways = [f"{verb} {action}".strip() for verb in ("", "slot", *verbs)]
    return [*ways, describe_option(view, action, names, YOUR_OWN)]


def moves_by_spelling(view: View, names: Sequence[str]) -> dict[str, int]:
    """Return the legal action that each normalised spelling stands for."""
    ways = {action: spellings(view, action, names) for action in view.legal_actions}
    moves = {normalise(way): action for action in ways for way in ways[action]}
    return moves | {ways[action][0]: action for action in ways}  # a name never hides a listed key
