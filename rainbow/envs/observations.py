"""From what an environment returns to a frame, checked against its spaces. A `Misfit` says what is wrong."""

import math
from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np
from gymnasium import spaces

from rainbow.envs.reading import Leaf, has_channels_last, leaves
from rainbow.errors import Misfit
from rainbow.layout import Input, Layout

Batch = tuple[int, ...]  # (count,) where each array holds many observations, as a vector environment's do
MASK = "action_mask"
OLD_INTERFACE = (
    "as the old Gym interface does; reset(seed=...) must give (observation, info), and step "
    "(observation, reward, terminated, truncated, info); Shimmy converts an old environment"
)
_MOST_SUMMED_IN_PYTHON = 100
_LARGEST = np.finfo(np.float32).max


def unpack(result: Any, length: int) -> tuple:
    """What `reset` or `step` returned."""
    if not (isinstance(result, tuple | list) and len(result) == length and isinstance(result[-1], dict)):
        raise Misfit(f"something other than {length} values that end in a dict, {OLD_INTERFACE}")
    return tuple(result)


class FrameMaker:
    def __init__(self, layout: Layout, space: spaces.Space) -> None:
        by_key = {each.key: each for each in (leaves(space) if layout.is_dict else [Leaf((), space)])}
        self._layout, self._inputs = layout, [(each, by_key[each.key]) for each in layout.inputs]

    def __call__(self, observation: Any, mask: np.ndarray | bool, batch: Batch = ()) -> np.ndarray:
        arrays = [_to_input(each, leaf.space, _part_at(leaf, observation), batch) for each, leaf in self._inputs]
        return self._layout.pack(arrays, mask)

    def values(self, observation: Any) -> dict[str | None, np.ndarray]:
        """By key, for all but images: flat, and with every digit."""
        return {
            each.key: _flattened(leaf.space, _part_at(leaf, observation), np.float64)
            for each, leaf in self._inputs
            if each.kind != "image"
        }


def _part_at(leaf: Leaf, observation: Any) -> Any:
    for key in leaf.path:
        is_there = key in observation if isinstance(observation, Mapping) else False
        if not (is_there or (isinstance(observation, tuple | list) and key in range(len(observation)))):
            raise Misfit(f"an observation without the key {key!r}; give a dict with every key of observation_space")
        observation = observation[key]
    return observation


def to_reward(reward: Any) -> float:
    if isinstance(reward, float | int) and abs(reward) < 3e38:
        return float(reward)
    array = np.asarray(reward)
    if array.size != 1 or array.dtype.kind not in "buif" or not abs(number := float(array.item())) < 3e38:
        raise Misfit(f"the reward {reward}; give one finite number")
    return number


def _to_input(target: Input, space: spaces.Space, value: Any, batch: Batch) -> np.ndarray:
    if target.origins:
        return target.from_origins(_flattened(space, value, np.float64, batch))
    if target.kind == "vector" and not batch and _is_plain_vector(value, target.shape, space):
        return value
    if target.kind == "vector" and not isinstance(space, spaces.Box):
        return _flattened(space, value, np.float32, batch)
    array = _as_declared(space, value, target.kind == "vector", np.float32, batch)
    if target.kind != "image" or (space.shape == target.shape and not target.pixel_range):
        return array.reshape(batch + target.shape)
    return np.array([_to_image(target, each) for each in array]) if batch else _to_image(target, array)


def _is_plain_vector(value: Any, shape: tuple[int, ...], space: spaces.Space) -> bool:
    """The usual case, told quickly. NaN and infinity show in the sum."""
    is_plain = type(value) is np.ndarray and value.shape == shape and value.dtype == space.dtype == np.float32
    return is_plain and len(value) <= _MOST_SUMMED_IN_PYTHON and math.isfinite(sum(value.tolist()))


def _as_declared(space: spaces.Space, value: Any, any_shape: bool, floats: type, batch: Batch) -> np.ndarray:
    """Another type is taken where it loses nothing, as MinAtar's booleans under uint8 do. Floats become `floats`."""
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.empty(0, object)
    if array.dtype.kind not in "buif":
        raise Misfit(f"a {type(value).__name__} as an observation; give an array of numbers")
    shape = batch + (space.shape or ())
    if array.shape != shape and not (
        any_shape and array.size == math.prod(shape) and array.shape[: len(batch)] == batch
    ):
        raise Misfit(f"an observation of shape {array.shape} where its space has {shape}; make them agree")
    dtype = np.dtype(floats if np.dtype(space.dtype).kind == "f" else space.dtype)
    converted = array
    if array.dtype != dtype:
        with np.errstate(all="ignore"):
            converted = array.astype(dtype)
    if array.dtype.kind == "f" and not (np.abs(converted if dtype.kind == "f" else array) <= _LARGEST).all():
        raise Misfit("an observation with NaN or infinity; give finite float32 numbers")
    if dtype.kind != "f" and array.dtype != dtype and not np.array_equal(converted, array):
        raise Misfit(f"{array.dtype} values that its {dtype} space cannot hold; declare their real type, or scale them")
    return converted


def _flattened(space: spaces.Space, value: Any, floats: type, batch: Batch = ()) -> np.ndarray:
    """As `spaces.flatten`, which would take a code outside its space for another."""
    if isinstance(space, spaces.Tuple | spaces.Dict):
        keys: Any = space.keys() if isinstance(space, spaces.Dict) else range(len(space))
        try:
            return np.concatenate([_flattened(space[key], value[key], floats, batch) for key in keys], -1)
        except (LookupError, TypeError):
            raise Misfit(f"an observation that lacks a part of its {type(space).__name__}; make them agree") from None
    if (
        isinstance(space, spaces.Discrete)
        and isinstance(value, int | np.integer)
        and 0 <= value - space.start < space.n
    ):
        one_hot: np.ndarray = np.zeros(space.n, floats)
        one_hot[value - space.start] = 1
        return one_hot
    array = _as_declared(space, value, True, floats, batch).reshape(*batch, -1)
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return array.astype(floats)
    sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).astype(np.int64)
    codes = array.astype(np.int64) - np.ravel(space.start)
    if (outside := ((codes < 0) | (codes >= sizes)).any(-1)).any():
        raise Misfit(f"the observation {array[outside][0].squeeze()}, which is outside {space}; make them agree")
    one_hot = np.zeros((*batch, sizes.sum()), floats)
    np.put_along_axis(one_hot, codes + sizes.cumsum() - sizes, 1, -1)
    return one_hot


def _to_image(target: Input, array: np.ndarray) -> np.ndarray:
    _, height, width = target.seen_shape(history=1)
    if target.pixel_range:
        black, white = target.pixel_range
        array = ((array - black) * (255 / (white - black))).round().clip(0, 255).astype(np.uint8)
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
