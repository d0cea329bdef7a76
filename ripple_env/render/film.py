"""Part of a game as a GIF."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import replace

from PIL import Image

from ..core.actions import Phase
from ..game.game import Game
from .narration import ending
from .picture import table_picture
from .words import move_story

MAX_MOVES = 2000
_MOVE_MILLISECONDS, _PAUSE_MILLISECONDS = 1300, 3500
_COLOURS = 128


def _frames(
    game: Game, actions: Sequence[int], names: Sequence[str]
) -> Iterator[tuple[Image.Image, int]]:
    yield table_picture(game.view(), game.history, names), _MOVE_MILLISECONDS
    for action in actions:
        before, rounds = game.view(), len(game.history)
        game.step(action)
        story = move_story(before, action, game, names)
        if len(game.history) > rounds:
            # The game has moved on to the next deal, so show the grids as they were scored.
            result = game.history[-1]
            scored = replace(
                before,
                phase=Phase.OVER,
                grids=result.grids,
                held=None,
                closer=result.closer,
                totals=game.totals,
            )
            picture = table_picture(
                scored, game.history, names, story, f"End of round {rounds + 1}"
            )
            yield picture, _PAUSE_MILLISECONDS
            story = ending(game, names) if game.is_over else ""
        yield table_picture(game.view(), game.history, names, story), _MOVE_MILLISECONDS


def gif(game: Game, actions: Sequence[int], names: Sequence[str]) -> bytes:
    """Play the actions on the game, and film them."""
    if len(actions) > MAX_MOVES:
        raise ValueError(f"a GIF holds at most {MAX_MOVES} moves, not {len(actions)}: film a part")
    frames = [
        (picture.quantize(_COLOURS, Image.Quantize.FASTOCTREE), milliseconds)
        for picture, milliseconds in _frames(game, actions, names)
    ]
    first, *rest = (picture for picture, _ in frames)
    durations = [milliseconds for _, milliseconds in frames[:-1]] + [_PAUSE_MILLISECONDS]
    file = io.BytesIO()
    first.save(file, "GIF", save_all=True, append_images=rest, duration=durations, loop=0)
    return file.getvalue()
