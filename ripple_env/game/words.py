"""Cards, seats and moves in words."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..core.actions import DISCARD, DRAW_STOCK, TAKE_PILE, Phase
from ..core.cards import NO_CARD, RANK_NAMES
from ..core.text import escape_unprintable

if TYPE_CHECKING:
    from .view import View

YOUR_OWN = "your own"
DECISIONS = {
    Phase.FLIP: "to turn up a card",
    Phase.DRAW: "to draw",
    Phase.PLACE: "to place or discard",
    Phase.RIPPLE: "to ripple or stop",
}


def seat_names(players: int, names: Sequence[str] = ()) -> list[str]:
    """Return a distinct, printable name for each seat."""
    if not names:
        return [f"player_{seat}" for seat in range(players)]
    return [
        escape_unprintable(name if list(names).count(name) == 1 else f"{name} {seat}")
        for seat, name in enumerate(names)
    ]


def status_line(view: View, names: Sequence[str]) -> str:
    """Return a line that gives the round, the player to move and the decision to make."""
    if view.phase == Phase.OVER:
        return f"Game over after round {view.round + 1}"
    return f"Round {view.round + 1}: {names[view.current_player]} {DECISIONS[view.phase]}"


def describe_position(view: View) -> str:
    """Return the status line and the totals, for a short `repr`."""
    return f"{status_line(view, seat_names(view.rules.players))}. Totals: {view.totals}"


def pile_owner(view: View, action: int) -> int:
    """Return the seat whose pile a `TAKE_PILE + k` action takes from."""
    return (view.current_player + action - TAKE_PILE) % view.rules.players


def describe_option(view: View, action: int, names: Sequence[str], own: str = "their own") -> str:
    """Describe what a legal action would do, given the mover's view."""
    if action == DRAW_STOCK:
        return "draw from the stock"
    if action >= TAKE_PILE:
        owner = pile_owner(view, action)
        whose = own if owner == view.seat else f"{names[owner]}'s"
        return f"take the {RANK_NAMES[view.discards[owner][-1]]} from {whose} pile"
    if view.held is None:
        return f"turn up slot {action}"
    held = RANK_NAMES[view.held]
    if action == DISCARD:
        return f"discard the {held}"
    if view.phase == Phase.RIPPLE:
        return f"ripple the {held} into slot {action}"
    replaced = view.grids[view.seat].flat[action]
    return f"put the {held} in slot {action}, " + (
        "which is face down" if replaced == NO_CARD else f"in place of the {RANK_NAMES[replaced]}"
    )


def describe_move(before: View, action: int, now: View, names: Sequence[str]) -> str:
    """Describe what an action did, using only public information.

    `before` and `now` are the mover's views before and after it, in the same round.
    """
    seat, who = before.seat, names[before.seat]
    if action == DRAW_STOCK:
        return f"{who} draws from the stock."
    if action >= TAKE_PILE:
        owner = pile_owner(before, action)
        whose = "their own" if owner == seat else f"{names[owner]}'s"
        return f"{who} takes the {RANK_NAMES[before.discards[owner][-1]]} from {whose} pile."
    if before.held is None:
        return f"{who} turns up slot {action}: {RANK_NAMES[now.grids[seat].flat[action]]}."

    held = RANK_NAMES[before.held]
    if action == DISCARD:
        story = f"{who} discards the {held}"
    else:
        verb = "ripples the {} into" if before.phase == Phase.RIPPLE else "puts the {} in"
        story = f"{who} {verb.format(held)} slot {action}"
        if now.phase == Phase.RIPPLE and now.held is not None:
            story += f"; the {RANK_NAMES[now.held]} that comes out can ripple"
        else:
            story += f" and discards the {RANK_NAMES[now.discards[seat][-1]]}"
    if before.closer is None and now.closer == seat:
        story += f". {who} goes out"
    return story + "."
