"""Draw a game as text (`text.py`), a picture (`picture.py`), a GIF or a window.

Everything is drawn from a `View`, so no hidden card can show. Start with `Renderer`, below.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import gymnasium
import numpy as np

from ..core.checks import check_choice
from ..core.types import Array
from ..game.game import Game
from .text import table_text

if TYPE_CHECKING:
    from .window import Window

RENDER_MODES = ["ansi", "rgb_array", "human"]
RENDER_FPS = 4


class Renderer:
    """Implements an environment's `render_mode`. Pillow and pygame are imported on first use."""

    def __init__(self, mode: str | None) -> None:
        check_choice("render_mode", mode, [*RENDER_MODES, None])
        self.mode = mode
        self._window: Window | None = None

    def render(self, game: Game, names: Sequence[str] = ()) -> str | Array | None:
        """Return the game as text or as a frame, or show it in the window.

        Without `names`, the seats are `player_0`, `player_1` and so on.
        """
        if self.mode is None:
            gymnasium.logger.warn("render() does nothing unless a render_mode was given")
            return None
        if self.mode == "ansi":
            return table_text(game.view(), game.history, names)
        from .picture import table_picture

        frame = np.array(table_picture(game.view(), game.history, names))
        if self.mode == "rgb_array":
            return frame
        from .window import Window

        self._window = self._window or Window(frame.shape[1], frame.shape[0], RENDER_FPS)
        self._window.show(frame)
        return None

    def close(self) -> None:
        if self._window is not None:
            self._window.close()
            self._window = None

    def __getstate__(self) -> dict[str, object]:
        return {"mode": self.mode, "_window": None}  # a copy opens its own window
