"""A position and its moves in words."""

from ..core.actions import Phase
from ..core.cards import COLUMNS, MAX_PLAYERS, NO_CARD, RANK_NAMES
from ..core.errors import RippleTypeError
from ..core.rules import Rules
from ..core.types import Array
from ..engine.state import HELD_FROM_STOCK
from ..game.view import View
from ..game.words import DECISIONS, YOUR_OWN, describe_option

NAMES = [f"player {seat}" for seat in range(MAX_PLAYERS)]
_DEFAULT_RULES = vars(Rules())


def moves(view: View) -> dict[int, str]:
    """Return the description of each legal move, by action.

    Args:
        view: Any seat's view. One that is not to move has no moves.
    """
    if not isinstance(view, View):
        raise RippleTypeError(f"view must be a View, not {view!r}")
    return {action: describe_option(view, action, NAMES, YOUR_OWN) for action in view.legal_actions}


def describe(view: View) -> str:
    """Describe everything that the view's seat knows, and list its legal moves.

    Args:
        view: Any seat's view.
    """
    offers = [f"- {words}" for words in moves(view).values()]
    options = ", ".join(
        f"{name}={value}"
        for name, value in vars(view.rules).items()
        if name == "players" or value != _DEFAULT_RULES[name]
    )
    lines = [
        f"Game: {options}. Round {view.round + 1}, after {view.turns} turns. ? is face down.",
        *(_describe_seat(view, seat) for seat in range(view.rules.players)),
        f"Stock: {view.stock_size} cards.",
        f"Unseen cards: {_describe_counts(view.unseen)}.",
    ]
    if view.stock_counts is not None:
        lines.append(f"Of those, in the reshuffled stock: {_describe_counts(view.stock_counts)}.")
    lines.append(_describe_decision(view))
    return "\n".join([*lines, "Legal moves:", *offers] if offers else lines)


def _describe_seat(view: View, seat: int) -> str:
    """Describe one seat's total, pile and grid."""
    cells = [
        f"{slot}:{'?' if card == NO_CARD else RANK_NAMES[card]}"
        for slot, card in enumerate(view.grids[seat].ravel().tolist())
    ]
    pile = " ".join(RANK_NAMES[card] for card in reversed(view.discards[seat]))
    who = NAMES[seat].capitalize() + (" (you)" if seat == view.seat else "")
    out = " Has gone out." if seat == view.closer else ""
    return (
        f"{who}: total {view.totals[seat]}.{out} Pile, top first: {pile or 'empty'}.\n"
        f"{' '.join(cells[:COLUMNS])}\n{' '.join(cells[COLUMNS:])}"
    )


def _describe_counts(by_rank: Array) -> str:
    """Describe counts by rank, as in "A x4, 2 x3"."""
    counts = zip(RANK_NAMES, by_rank.tolist(), strict=True)
    return ", ".join(f"{name} x{count}" for name, count in counts if count) or "none"


def _describe_decision(view: View) -> str:
    """Say who is to move, what they must decide, and which card they hold."""
    mover = NAMES[view.current_player]
    if view.phase == Phase.OVER:
        return f"The game is over. It ended at {mover}."
    who = "You are" if view.current_player == view.seat else f"{mover.capitalize()} is"
    held = "a card" if view.held is None else f"the {RANK_NAMES[view.held]}"
    if view.observation("cards")["observation"][HELD_FROM_STOCK]:
        return f"{who} {DECISIONS[view.phase]}, holding {held} from the stock."
    return f"{who} {DECISIONS[view.phase]}{'' if view.held is None else f', holding {held}'}."
