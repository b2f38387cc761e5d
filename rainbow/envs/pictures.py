"""From whatever an environment renders to a picture that a window or a video can show."""

from typing import Any

import cv2
import numpy as np


def to_picture(rendered: Any, like: np.ndarray | None = None) -> np.ndarray:
    """uint8 [height, width, 3], of the size of `like` if that is given. Floats up to 1, and booleans, are shares."""
    picture = np.atleast_3d(rendered)
    if picture.dtype != np.uint8:
        is_shares = picture.dtype.kind in "bf" and not picture.max() > 1
        picture = np.nan_to_num(picture * (255.0 if is_shares else 1.0)).round().clip(0, 255).astype(np.uint8)
    picture = picture[..., :3] if picture.shape[2] >= 3 else picture[..., :1].repeat(3, 2)  # without any alpha
    picture = np.ascontiguousarray(picture)
    if like is None or like.shape == picture.shape:
        return picture
    return cv2.resize(picture, like.shape[1::-1], interpolation=cv2.INTER_NEAREST)
