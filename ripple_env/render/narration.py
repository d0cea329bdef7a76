"""Telling a game as it goes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..core.actions import DISCARD, Phase
from ..core.cards import NO_CARD
from ..game.game import ONLY_ROW, Game
from ..game.view import View
from .text import round_text, score_sheet
from .words import move_story


def play_and_tell(game: Game, action: int, names: Sequence[str]) -> str:
    """Play an action, and say what happened, with the scoring if it ended a round."""
    rounds = len(game.history)
    story, scored = play_and_show(game, action, names)
    parts = [story]
    if scored is not None:
        parts.append(
            f"End of round {rounds + 1}\n{round_text(game.history[-1], game.rules, names)}"
        )
        parts.append(score_sheet(game.history, game.totals, names) + "\n")
    return "\n\n".join(parts)


def ending(game: Game, names: Sequence[str]) -> str:
    winners = [names[seat] for seat in game.winners]
    verb = "wins" if len(winners) == 1 else "share the win"
    return f"Game over: {' and '.join(winners)} {verb}, with {min(game.totals)}."


def play_and_show(game: Game, action: int, names: Sequence[str]) -> tuple[str, View | None]:
    """Play an action, and say what it did. If it ends a round, give the table as it was scored."""
    before, rounds = game.view(), len(game.history)
    came_out = int(game._as_array().revealed_by(ONLY_ROW, np.array([action]))[0])
    game.step(action)
    if len(game.history) == rounds:
        return move_story(before, action, game.view(before.seat), names), None
    known = before.held if action == DISCARD else int(before.grids[before.seat].flat[action])
    piles = list(before.discards)
    piles[before.seat] += (came_out if known in (None, NO_CARD) else known,)
    scored = replace(
        before,
        phase=Phase.OVER,
        grids=game.history[-1].grids,
        discards=tuple(piles),
        held=None,
        closer=game.history[-1].closer,
        totals=game.totals,
    )
    return move_story(before, action, scored, names), scored
