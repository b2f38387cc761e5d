"""From an Atari game's screens to a frame. Most of a screen is as it was, so only what changed is worked on."""

import ale_py
import cv2
import numpy as np

from rainbow.jit import compiled

FRAME_SHAPE = (84, 84)
_USUAL_SCREEN = (210, 160)
# A tile of such a screen makes a tile of the frame, and shares no pixel with its neighbours.
_TILES_DOWN, _TILES_ACROSS = 42, 4
_SCREEN_TILE, _FRAME_TILE = (5, 40), (2, 21)
_WORD = 8  # pixels that are compared at once
_UNKNOWN = -1
_LUMINANCE = np.array([0.2989, 0.587, 0.114])  # as in ALE


def to_grey(screen: np.ndarray) -> np.ndarray:
    """uint8 [height, width, 3] → the grey screen that ALE would give."""
    return (screen @ _LUMINANCE).round().astype(np.uint8)


class GreyScreen:
    """ALE's grey screen, from its much quicker screen of colour numbers. A colour's grey is learned as it appears."""

    def __init__(self, console: ale_py.ALEInterface) -> None:
        self._console, self._palette = console, np.full(256, _UNKNOWN, np.int16)
        self._learn()

    def read(self) -> np.ndarray:
        """The result holds until the next call."""
        if not _repaint(self._console.getScreen(), self._colours, self._palette, self._grey):
            self._learn()
        return self._grey

    def _learn(self) -> None:
        self._colours, self._grey = self._console.getScreen(), self._console.getScreenGrayscale()
        self._palette[self._colours] = self._grey


class Preprocessor:
    def __init__(self, preprocessing: str = "standard") -> None:
        self._preprocessing = preprocessing
        self._pooled, self._frame = np.zeros(_USUAL_SCREEN, np.uint8), np.zeros(FRAME_SHAPE, np.uint8)
        self._tiles = np.empty((self._pooled.size // _SCREEN_TILE[1], _SCREEN_TILE[1]), np.uint8)  # one below another
        self._places = np.empty(_TILES_DOWN * _TILES_ACROSS, np.intp)

    def __call__(self, screen: np.ndarray, earlier: np.ndarray | None = None) -> np.ndarray:
        """Grey screens. The one just before is pooled with this, since sprites flicker on alternate frames."""
        earlier = screen if earlier is None else earlier
        if self._preprocessing == "kaixhin":
            return np.maximum(
                *(cv2.resize(each, FRAME_SHAPE, interpolation=cv2.INTER_LINEAR) for each in (earlier, screen))
            )
        if screen.shape != _USUAL_SCREEN:
            return cv2.resize(np.maximum(earlier, screen), FRAME_SHAPE, interpolation=cv2.INTER_AREA)
        if count := _take_changed_tiles(
            np.maximum(earlier, screen, order="C"), self._pooled, self._tiles, self._places
        ):
            tiles, size = self._tiles[: count * _SCREEN_TILE[0]], (_FRAME_TILE[1], count * _FRAME_TILE[0])
            _put_tiles(cv2.resize(tiles, size, interpolation=cv2.INTER_AREA), self._places, self._frame)
        return self._frame.copy()


@compiled()
def _repaint(colours: np.ndarray, before: np.ndarray, palette: np.ndarray, grey: np.ndarray) -> bool:
    """Bring `before` and `grey` up to `colours`. False if the palette lacks one of those."""
    words, old_words, lowest = colours.view(np.uint64), before.view(np.uint64), 0
    for row in range(len(words)):
        difference = np.uint64(0)
        for word in range(words.shape[1]):
            difference |= words[row, word] ^ old_words[row, word]
        for word in range(words.shape[1] if difference else 0):
            if words[row, word] != old_words[row, word]:
                old_words[row, word] = words[row, word]
                for column in range(word * _WORD, (word + 1) * _WORD):
                    grey[row, column] = level = palette[colours[row, column]]
                    lowest = min(lowest, level)
    return lowest != _UNKNOWN


@compiled()
def _take_changed_tiles(screen: np.ndarray, before: np.ndarray, tiles: np.ndarray, places: np.ndarray) -> int:
    """Bring `before` up to `screen`. `tiles` takes those that differ, and `places` their numbers. Gives the count."""
    words, old_words, taken = screen.view(np.uint64), before.view(np.uint64), tiles.view(np.uint64)
    height, width, count = _SCREEN_TILE[0], _SCREEN_TILE[1] // _WORD, 0
    for place in range(len(places)):
        top, left, difference = place // _TILES_ACROSS * height, place % _TILES_ACROSS * width, np.uint64(0)
        for row in range(height):
            for word in range(width):
                difference |= words[top + row, left + word] ^ old_words[top + row, left + word]
        if difference:
            for row in range(height):
                for word in range(width):
                    taken[count * height + row, word] = old_words[top + row, left + word] = words[
                        top + row, left + word
                    ]
            places[count] = place
            count += 1
    return count


@compiled()
def _put_tiles(tiles: np.ndarray, places: np.ndarray, frame: np.ndarray) -> None:
    height, width = _FRAME_TILE
    for row in range(len(tiles)):
        down, across = divmod(places[row // height], _TILES_ACROSS)
        for column in range(width):
            frame[down * height + row % height, across * width + column] = tiles[row, column]
