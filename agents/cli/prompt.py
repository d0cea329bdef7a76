"""Ask a person at the terminal for a move."""

from collections.abc import Mapping, Sequence

from ripple_env import Game
from ripple_env.core.text import escape_unprintable
from ripple_env.game.game import ONLY_ROW
from ripple_env.render.text import score_sheet, seats_text
from ripple_env.render.words import YOUR_OWN, describe_option

from ..analysis.analyst import get_analyst
from ..analysis.precision import critic_error
from ..analysis.values import move_values
from .spellings import moves_by_spelling, normalise, spellings

HELP = (
    "A column of two equal cards is a pair and scores 0. Two adjacent pairs subtract 20 points,\n"
    "and each further one 20 more. 7, J and Joker score 0, and Q and K score 10. ## is face down.\n"
    "Type a move from the list, or: hint, sheet, help, quit."
)


def _hint(game: Game, offers: Mapping[int, str]) -> str:
    """Return the analyst's value of each legal move, best first, and the champion's choice."""
    analyst, values = get_analyst(), move_values(game.view())
    exact = analyst.evaluate_positions(game._as_array(), ONLY_ROW).exact[0]
    source = "exactly" if exact else f"in the opinion of {analyst.version}"
    if not exact:
        error = critic_error(analyst.version, game.rules)
        size = "a few" if error is None else f"{error:.0f}"
        source += f" (a gap of {size} points may be its error)"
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
    keys = {action: spellings(view, action, names)[0] for action in view.legal_actions}
    moves = moves_by_spelling(view, names) | {str(action): action for action in keys}
    offers = {
        action: f"{key:>2}  {describe_option(view, action, names, YOUR_OWN)}"
        for action, key in keys.items()
    }
    print(f"\n{seats_text(view, names)}\n")
    print("\n".join(f"  {offer}" for offer in offers.values()))
    while True:
        typed = input(f"{names[view.seat]}> ")
        answer = normalise(typed)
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
            choices = ", ".join(keys.values())
            print(
                f"'{escape_unprintable(typed.strip())}' is not a legal move. Type {choices}, hint "
                "or quit."
            )
