"""Record part of a game as an animated GIF."""

import itertools
from collections.abc import Iterator, Sequence

from PIL import GifImagePlugin, Image, ImageChops

from ..core.errors import RippleValueError
from ..game.game import Game
from .narration import describe_ending, play_and_describe
from .picture import table_picture

MAX_MOVES = 2000
_MOVE_MILLISECONDS, _PAUSE_MILLISECONDS = 1300, 3500
_COLOURS = 128
_TRAILER = b";"
_COMMENT = "A game of Ripple"  # marks the file as ours, so that a command may replace it


def _frames(
    game: Game, actions: Sequence[int], names: Sequence[str]
) -> Iterator[tuple[Image.Image, int]]:
    """Play the actions, and yield each picture with the milliseconds for which to show it."""
    yield table_picture(game.view(), game.history, names), _MOVE_MILLISECONDS
    for action in actions:
        rounds = len(game.history)
        story, scored = play_and_describe(game, action, names)
        if scored is not None:
            picture = table_picture(
                scored, game.history, names, story, f"End of round {rounds + 1}"
            )
            yield picture, _PAUSE_MILLISECONDS
            story = describe_ending(game, names) if game.is_over else ""
        yield table_picture(game.view(), game.history, names, story), _MOVE_MILLISECONDS


def make_gif(game: Game, actions: Sequence[int], names: Sequence[str]) -> bytes:
    """Play the actions on `game`, and return a GIF of them."""
    if len(actions) > MAX_MOVES:
        raise RippleValueError(
            f"a GIF holds at most {MAX_MOVES} moves, not {len(actions)}: choose a part of the game"
        )
    # Pillow's own writer holds every frame until the end, so this writes them one at a time.
    parts: list[bytes] = []
    frames = itertools.chain(_frames(game, actions, names), [None])
    previous: Image.Image | None = None
    for frame, following in itertools.pairwise(frames):
        assert frame is not None
        picture, milliseconds = frame
        changed = (
            ImageChops.difference(picture, previous).getbbox()
            if previous
            else (0, 0, *picture.size)
        )
        box, previous = changed or (0, 0, 1, 1), picture
        patch = picture.crop(box).quantize(_COLOURS, Image.Quantize.FASTOCTREE)
        if not parts:
            parts += GifImagePlugin.getheader(patch, info={"loop": 0, "comment": _COMMENT})[0]
        duration = milliseconds if following else _PAUSE_MILLISECONDS
        parts += GifImagePlugin.getdata(patch, box[:2], duration=duration, include_color_table=True)
    return b"".join([*parts, _TRAILER])
