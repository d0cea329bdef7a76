"""Telling a game as it goes."""

from collections.abc import Sequence
from dataclasses import replace

from ..core.actions import Phase
from ..game.game import Game
from ..game.view import View
from .text import round_text, score_sheet
from .words import move_story


def play_and_tell(game: Game, action: int, names: Sequence[str]) -> str:
    """Play an action, and say what happened, with the scoring if it ended a round."""
    before, rounds = game.view(), len(game.history)
    game.step(action)
    parts = [move_story(before, action, game, names)]
    if len(game.history) > rounds:
        parts.append(
            f"End of round {rounds + 1}\n{round_text(game.history[-1], game.rules, names)}"
        )
        parts.append(score_sheet(game.history, game.totals, names) + "\n")
    return "\n\n".join(parts)


def ending(game: Game, names: Sequence[str]) -> str:
    winners = [names[seat] for seat in game.winners]
    verb = "wins" if len(winners) == 1 else "share the win"
    return f"Game over: {' and '.join(winners)} {verb}, with {min(game.totals)}."


def scored_view(before: View, after: Game) -> View:
    """The table as a round was scored, from the view before its last move and the game after."""
    result = after.history[-1]
    return replace(
        before,
        phase=Phase.OVER,
        grids=result.grids,
        held=None,
        closer=result.closer,
        totals=after.totals,
    )
