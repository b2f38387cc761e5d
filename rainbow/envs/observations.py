"""From what an environment returns to a frame, checked against its spaces. A `Misfit` says what is wrong."""

from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np
from gymnasium import spaces

from rainbow.envs.reading import has_channels_last
from rainbow.layout import Input, Layout

MASK = "action_mask"


class Misfit(Exception):
    """The message is the fault and its remedy. The adapter adds where it happened."""


def find_mask(observation: Any, info: Mapping[str, Any]) -> Any:
    """None if there is none. Board games in PettingZoo's style have it in the observation."""
    return info.get(MASK, observation.get(MASK) if isinstance(observation, Mapping) else None)


def to_frame(layout: Layout, space: spaces.Space, observation: Any, mask: np.ndarray | bool) -> np.ndarray:
    if not (layout.is_dict and isinstance(space, spaces.Dict)):
        return layout.pack([_to_input(layout.inputs[0], space, observation)], mask)
    keys, arrays = {str(key): key for key in space}, []
    for each in layout.inputs:
        key = keys[str(each.key)]
        if not isinstance(observation, Mapping) or key not in observation:
            raise Misfit(f"an observation without the key {key!r}; give a dict with every key of observation_space")
        arrays.append(_to_input(each, space[key], observation[key]))
    return layout.pack(arrays, mask)


def to_mask(mask: Any, size: int) -> np.ndarray:
    if mask is None:
        raise Misfit(f"no {MASK}, though it gave one at first; give one from every reset and step")
    array = np.asarray(mask)
    if array.shape != (size,) or not ((array == 0) | (array == 1)).all():
        raise Misfit(f"an {MASK} that is not {size} values of 0 or 1; give 1 for each action that is allowed")
    return array.astype(bool)


def to_reward(reward: Any) -> float:
    array = np.asarray(reward)
    if array.size != 1 or array.dtype.kind not in "buif" or not abs(number := float(array.item())) < 3e38:
        raise Misfit(f"the reward {reward}; give one finite number")
    return number


def _to_input(target: Input, space: spaces.Space, value: Any) -> np.ndarray:
    if target.kind == "vector" and not isinstance(space, spaces.Box):
        return _flattened(space, value)
    array = _as_declared(space, value, any_shape=target.kind == "vector")
    return _to_image(target, array) if target.kind == "image" else array.reshape(target.shape)


def _as_declared(space: spaces.Space, value: Any, any_shape: bool) -> np.ndarray:
    """Another type is taken where it loses nothing, as MinAtar's booleans under uint8 do. Floats become float32."""
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.empty(0, object)
    if array.dtype.kind not in "buif":
        raise Misfit(f"a {type(value).__name__} as an observation; give an array of numbers")
    if array.shape != space.shape and not (any_shape and array.size == np.prod(space.shape or ())):
        raise Misfit(f"an observation of shape {array.shape} where its space has {space.shape}; make them agree")
    dtype = np.dtype(np.float32 if np.dtype(space.dtype).kind == "f" else space.dtype)
    with np.errstate(all="ignore"):
        converted = array.astype(dtype, copy=False)
    if array.dtype.kind == "f" and not np.isfinite(converted if dtype.kind == "f" else array).all():
        raise Misfit("an observation with NaN or infinity; give finite float32 numbers")
    if dtype.kind != "f" and array.dtype != dtype and not np.array_equal(converted, array):
        raise Misfit(f"{array.dtype} values that its {dtype} space cannot hold; declare their real type, or scale them")
    return converted


def _flattened(space: spaces.Space, value: Any) -> np.ndarray:
    """As `spaces.flatten`, which would take a code outside its space for another."""
    if isinstance(space, spaces.Tuple | spaces.Dict):
        keys: Any = space.keys() if isinstance(space, spaces.Dict) else range(len(space))
        try:
            return np.concatenate([_flattened(space[key], value[key]) for key in keys])
        except (LookupError, TypeError):
            raise Misfit(f"an observation that lacks a part of its {type(space).__name__}; make them agree") from None
    array = _as_declared(space, value, any_shape=True).reshape(space.shape or ())
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        if not space.contains(array):
            raise Misfit(f"the observation {value}, which is outside {space}; make them agree")
        array = np.asarray(spaces.flatten(space, array))
    return array.astype(np.float32).reshape(-1)


def _to_image(target: Input, array: np.ndarray) -> np.ndarray:
    _, height, width = target.seen_shape(history=1)
    is_stack = array.ndim == 4
    pictures = []
    for picture in array if is_stack else [array]:
        stays_last = picture.ndim == 2 or has_channels_last(picture.shape)
        picture = np.atleast_3d(picture if stays_last else np.moveaxis(picture, 0, -1))
        if picture.shape[2] == 3 and len(target.shape) < array.ndim:
            picture = cv2.cvtColor(np.ascontiguousarray(picture), cv2.COLOR_RGB2GRAY)[:, :, None]
        planes = [
            cv2.resize(plane, (width, height), interpolation=cv2.INTER_AREA) for plane in np.moveaxis(picture, 2, 0)
        ]
        pictures.append(np.stack(planes, -1 if target.channels_last else 0))
    return np.reshape(pictures, target.shape)
