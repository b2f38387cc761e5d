"""The window of `rainbow play`: its pace and its keys."""

import os
import sys
import time
from collections.abc import Callable

import numpy as np

from rainbow.errors import BadInput
from rainbow.evaluation.dashboard import PLAIN, write

_KEYS = "space: pause    right: step    up, down: speed    s: saliency    q: quit"
_SPEEDS = (0.125, 0.25, 0.5, 1, 2, 4, 8)
_SECONDS_BETWEEN_LOOKS = 0.02
_FOOTER_HEIGHT = 22
_DISPLAY_VARIABLES = ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER")


class Closed(Exception):
    """The user has closed the window."""


class Window:
    def __init__(self, title: str) -> None:
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        instead = "or record the episode with --video FILE.mp4"
        try:
            import pygame
        except ImportError:
            raise BadInput(f"a window needs pygame: pip install 'rainbow-dqn[play]', {instead}") from None
        self._pygame, self._title = pygame, title
        try:
            if sys.platform == "linux" and not any(map(os.environ.get, _DISPLAY_VARIABLES)):
                raise pygame.error  # without asking SDL, which would print errors of its own
            pygame.display.init()
            if pygame.display.get_driver() == "offscreen":  # what it falls back on if a display does not answer
                raise pygame.error
        except pygame.error:
            raise BadInput(f"there is no display: run this on a desktop or under ssh -X, {instead}") from None
        self._is_paused = self._shows_saliency = False
        self._speed, self._shown_at = _SPEEDS.index(1), 0.0

    def show(self, draw: Callable[[bool], np.ndarray], seconds: float) -> None:
        """Returns when the next step is due, `seconds` after the last at normal speed. `draw` is told of saliency."""
        pygame, is_stale = self._pygame, True
        if not pygame.display.get_init():  # an environment quits pygame as it closes
            pygame.display.init()
        while True:
            if is_stale:
                self._paint(draw(self._shows_saliency))
            events = pygame.event.get()
            keys = [event.key for event in events if event.type == pygame.KEYDOWN]
            if any(event.type == pygame.QUIT for event in events) or {pygame.K_q, pygame.K_ESCAPE} & set(keys):
                raise Closed
            for key in keys:
                self._press(key)
            wait = self._shown_at + seconds / _SPEEDS[self._speed] - time.monotonic()
            if pygame.K_RIGHT in keys or (not self._is_paused and wait <= 0):
                self._shown_at = time.monotonic()
                return
            is_stale = bool(keys) or any(event.type == pygame.WINDOWEXPOSED for event in events)
            time.sleep(_SECONDS_BETWEEN_LOOKS if self._is_paused else min(wait, _SECONDS_BETWEEN_LOOKS))

    def close(self) -> None:
        self._pygame.display.quit()

    def _press(self, key: int) -> None:
        pygame = self._pygame
        if key in (pygame.K_SPACE, pygame.K_RIGHT):
            self._is_paused = key == pygame.K_RIGHT or not self._is_paused
        elif key in (pygame.K_UP, pygame.K_DOWN):
            self._speed = min(max(self._speed + (1 if key == pygame.K_UP else -1), 0), len(_SPEEDS) - 1)
        elif key == pygame.K_s:
            self._shows_saliency = not self._shows_saliency

    def _paint(self, picture: np.ndarray) -> None:
        pygame, footer = self._pygame, np.full((_FOOTER_HEIGHT, *picture.shape[1:]), 30, np.uint8)
        pace = "paused" if self._is_paused else f"speed {_SPEEDS[self._speed]:g}"
        write(footer, f"{pace}    |    {_KEYS}", 8, _FOOTER_HEIGHT - 7, PLAIN)
        picture = np.vstack([picture, footer])
        size, surface = picture.shape[1::-1], pygame.display.get_surface()
        if surface is None or surface.get_size() != size:
            surface = pygame.display.set_mode(size)
            pygame.display.set_caption(self._title)
        surface.blit(pygame.image.frombuffer(picture.tobytes(), size, "RGB"), (0, 0))
        pygame.display.flip()
