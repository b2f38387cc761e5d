"""From an Atari game's screens to a frame."""

import cv2
import numpy as np

FRAME_SHAPE = (84, 84)
_USUAL_SCREEN = (210, 160)
_BANDS = 42  # of 5 rows of a usual screen, which make 2 rows of a frame and share none with the next band
_LUMINANCE = np.array([0.2989, 0.587, 0.114])  # as in ALE


def to_grey(screen: np.ndarray) -> np.ndarray:
    """uint8 [height, width, 3] → the grey screen that ALE would give."""
    return (screen @ _LUMINANCE).round().astype(np.uint8)


class Preprocessor:
    def __init__(self, preprocessing: str = "standard") -> None:
        self._preprocessing = preprocessing
        self._screen = np.zeros((_BANDS, _USUAL_SCREEN[0] * _USUAL_SCREEN[1] // _BANDS // 8), np.uint64)
        self._frame = np.zeros((_BANDS, FRAME_SHAPE[0] // _BANDS, FRAME_SHAPE[1]), np.uint8)

    def __call__(self, screen: np.ndarray, earlier: np.ndarray | None = None) -> np.ndarray:
        """Grey screens. The one just before is pooled with this, since sprites flicker on alternate frames."""
        if self._preprocessing == "kaixhin":
            screens = [screen] if earlier is None else [earlier, screen]
            return np.max([cv2.resize(each, FRAME_SHAPE, interpolation=cv2.INTER_LINEAR) for each in screens], axis=0)
        return self._resize(np.ascontiguousarray(screen) if earlier is None else np.maximum(earlier, screen))

    def _resize(self, screen: np.ndarray) -> np.ndarray:
        """The bytes of `cv2.resize` by area, which runs only on the bands that differ from the last screen."""
        if screen.shape != _USUAL_SCREEN:
            return cv2.resize(screen, FRAME_SHAPE, interpolation=cv2.INTER_AREA)
        bands = screen.reshape(_BANDS, -1).view(np.uint64)
        (changed,) = (bands != self._screen).any(1).nonzero()
        if len(changed):
            self._screen[changed] = taken = bands[changed]
            rows, size = taken.view(np.uint8).reshape(-1, _USUAL_SCREEN[1]), (FRAME_SHAPE[1], 2 * len(changed))
            self._frame[changed] = cv2.resize(rows, size, interpolation=cv2.INTER_AREA).reshape(len(changed), 2, -1)
        return self._frame.reshape(FRAME_SHAPE).copy()
