"""The `human` render mode."""

import logging
import os

from gymnasium.error import DependencyNotInstalled

from ..core.types import Array

_INSTEAD = 'use render_mode="ansi" or "rgb_array" instead'
_INVISIBLE_DRIVERS = ("offscreen", "dummy")

try:
    import pygame
except ImportError:
    raise DependencyNotInstalled(
        f'render_mode="human" needs pygame-ce: run `pip install pygame-ce`, or {_INSTEAD}'
    ) from None


class Window:
    """A pygame window that shows frames. Without a display it warns once, and shows nothing."""

    def __init__(self, width: int, height: int, frames_per_second: int) -> None:
        self._screen: pygame.Surface | None = None
        try:
            pygame.display.init()
            # With no display, SDL quietly picks a driver that shows nothing.
            invisible = pygame.display.get_driver() in _INVISIBLE_DRIVERS
            if invisible and "SDL_VIDEODRIVER" not in os.environ:
                raise pygame.error("none was found")
            self._screen = pygame.display.set_mode((width, height))
        except pygame.error as error:
            pygame.display.quit()
            logging.getLogger("ripple_env").warning(
                'render_mode="human" shows nothing without a display (%s): %s', error, _INSTEAD
            )
            return
        pygame.display.set_caption("Ripple")
        self._clock = pygame.time.Clock()
        self._frames_per_second = frames_per_second

    def show(self, frame: Array) -> None:
        if self._screen is None:
            return
        pygame.event.pump()
        pygame.surfarray.blit_array(self._screen, frame.swapaxes(0, 1))
        pygame.display.flip()
        self._clock.tick(self._frames_per_second)

    def close(self) -> None:
        pygame.display.quit()
