"""Ask a person at the terminal for a move."""

import textwrap
from collections.abc import Mapping, Sequence

from ripple_env import Game, Rules
from ripple_env.core.text import escape_unprintable
from ripple_env.game.game import ONLY_ROW
from ripple_env.game.records import analyse_grid
from ripple_env.game.words import YOUR_OWN, describe_option
from ripple_env.render.how_to_play import how_to_play
from ripple_env.render.text import score_sheet, seats_text

from ..analysis.analyst import get_analyst
from ..analysis.precision import critic_error
from ..analysis.values import move_values
from .spellings import moves_by_spelling, normalise, spellings

HELP = (
    "## is a face-down card, --- marks a pair, and === a Block Party.\n"
    "Type a move from the list, or: rules, hint, sheet, help, quit."
)
_LINE_WIDTH = 80


def _rules_text(rules: Rules) -> str:
    """Return the rules of this game, wrapped for a terminal."""
    paragraphs = (f"{heading}: {text}" for heading, text in how_to_play(rules).items())
    return "\n".join(
        textwrap.fill(text, _LINE_WIDTH, subsequent_indent="  ") for text in paragraphs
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
    scores = [
        f"{name} {analyse_grid(grid, view.rules).score}"
        for name, grid in zip(names, view.grids, strict=True)
    ]
    print(f"\n{seats_text(view, names)}\n\nThe face-up cards score: {', '.join(scores)}\n")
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
        elif answer == "rules":
            print(_rules_text(game.rules))
        elif answer in ("?", "help"):
            print(HELP)
        else:
            choices = ", ".join(keys.values())
            print(
                f"'{escape_unprintable(typed.strip())}' is not a legal move. Type {choices}, "
                "rules, hint or quit."
            )
