"""Asking a person for a move."""

from collections.abc import Mapping, Sequence

from ripple_env import DISCARD, DRAW_STOCK, TAKE_PILE, Game, Phase, View
from ripple_env.core.text import printable
from ripple_env.game.game import ONLY_ROW
from ripple_env.render.text import score_sheet, seats_text
from ripple_env.render.words import move_offer, pile_owner

from ..analysis.analyst import analyst_named
from ..analysis.values import move_values

_OWN = "your own"
HELP = (
    "A column of two equal cards is a pair and scores 0. Side-by-side pairs subtract 20 for each\n"
    "after the first. 7, J and Joker score 0, and Q and K score 10. ## is a face-down card.\n"
    "Type a move from the list, or: hint, sheet, help, quit."
)


def _squeeze(text: str) -> str:
    return "".join(text.casefold().split())


def spellings(view: View, action: int, names: Sequence[str]) -> list[str]:
    """The ways to type an action. The first is the one that the list shows."""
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
    return [*ways, move_offer(view, action, names, _OWN), str(action)]


def _hint(game: Game, offers: Mapping[int, str]) -> str:
    analyst, values = analyst_named(), move_values(game.view())
    exact = analyst.judge_positions(game._as_array(), ONLY_ROW).exact[0]
    source = "exactly" if exact else f"in the opinion of {analyst.version}"
    ranked = sorted(values, key=values.__getitem__, reverse=True)
    choice = offers[analyst.champion.act(game.view())].strip()
    return "\n".join(
        [
            f"Your expected margin for this round after each move, {source}:",
            *(f"  {values[action]:+6.1f}  {offers[action]}" for action in ranked),
            f"The champion would play: {choice}",
        ]
    )


def ask_person(game: Game, names: Sequence[str]) -> int:
    """Ask until the answer is a legal move. Quitting raises EOFError, as the end of input does."""
    view = game.view()
    ways = {action: spellings(view, action, names) for action in view.legal_actions}
    moves = {_squeeze(way): action for action in ways for way in ways[action]}
    moves |= {ways[action][0]: action for action in ways}  # a name never hides a listed key
    offers = {
        action: f"{ways[action][0]:>2}  {move_offer(view, action, names, _OWN)}" for action in ways
    }
    print(f"\n{seats_text(view, names)}\n")
    print("\n".join(f"  {offer}" for offer in offers.values()))
    while True:
        typed = input(f"{names[view.seat]}> ")
        answer = _squeeze(typed)
        if answer in moves:
            return moves[answer]
        if answer in ("q", "quit", "exit"):
            raise EOFError
        if answer in ("h", "hint"):
            print(_hint(game, offers))
        elif answer in ("sheet", "score", "scores"):
            print(score_sheet(game.history, game.totals, names))
        elif answer in ("?", "help"):
            print(HELP)
        else:
            keys = ", ".join(way[0] for way in ways.values())
            print(f"'{printable(typed.strip())}' is not a move now. Type {keys}, hint or quit.")
