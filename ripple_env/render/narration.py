"""Describe a game in words, move by move, as it is played."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..core.actions import DISCARD, Phase
from ..core.cards import NO_CARD
from ..game.game import ONLY_ROW, Game
from ..game.view import View
from ..game.words import describe_move
from .text import round_text, score_sheet


def play_and_narrate(game: Game, action: int, names: Sequence[str]) -> str:
    """Play an action, and return its description, with the scores if it ended a round."""
    rounds = len(game.history)
    story, scored = play_and_describe(game, action, names)
    parts = [story]
    if scored is not None:
        parts.append(
            f"End of round {rounds + 1}\n{round_text(game.history[-1], game.rules, names)}"
        )
        parts.append(score_sheet(game.history, game.totals, names) + "\n")
    return "\n\n".join(parts)


def describe_ending(game: Game, names: Sequence[str]) -> str:
    """Return the sentence that names a finished game's winners."""
    winners = [names[seat] for seat in game.winners]
    verb = "wins" if len(winners) == 1 else "share the win"
    return f"Game over: {' and '.join(winners)} {verb}, with {min(game.totals)}."


def play_and_describe(game: Game, action: int, names: Sequence[str]) -> tuple[str, View | None]:
    """Play an action. Return its description and, if it ends a round, the scored table."""
    before, rounds = game.view(), len(game.history)
    revealed = int(game._as_array().revealed_by(ONLY_ROW, np.array([action]))[0])
    game.step(action)
    if len(game.history) == rounds:
        return describe_move(before, action, game.view(before.seat), names), None
    discarded = before.held if action == DISCARD else int(before.grids[before.seat].flat[action])
    piles = list(before.discards)
    piles[before.seat] += (revealed if discarded in (None, NO_CARD) else discarded,)
    scored = replace(
        before,
        phase=Phase.OVER,
        grids=game.history[-1].grids,
        discards=tuple(piles),
        held=None,
        closer=game.history[-1].closer,
        totals=game.totals,
    )
    return describe_move(before, action, scored, names), scored
