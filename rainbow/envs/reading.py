"""Deciding, from an observation space, what is an image, a grid or a vector."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation

from rainbow.errors import BadInput
from rainbow.layout import PREVIOUS, Input, Layout
from rainbow.settings.config import EnvSettings

_LEAST_IMAGE_SIDE = 28  # MNIST's. MiniGrid also says uint8 up to 255, and its largest grid has 25
_MOST_VECTOR_SIZE = 10_000_000
_MOST_DEPTH = 32


def layers(env: gymnasium.Env) -> list[gymnasium.Env]:
    """The outermost wrapper first, and the bare environment last."""
    return [env, *layers(env.env)] if isinstance(env, gymnasium.Wrapper) else [env]


class Leaf(NamedTuple):
    """A part of the observations that is read as one input."""

    path: tuple[Any, ...]  # the keys and indices that lead to it
    space: spaces.Space

    @property
    def key(self) -> str | None:
        return ".".join(map(str, self.path)) if self.path else None


def leaves(space: spaces.Space, path: tuple[Any, ...] = ()) -> Iterator[Leaf]:
    """A Dict is split by its keys. A Tuple, or a Dict within, is one vector unless it holds a picture or text."""
    if len(path) > _MOST_DEPTH:
        raise BadInput(f"the observations are nested more than {_MOST_DEPTH} deep, which is the limit")
    if isinstance(space, spaces.Dict) and not (path and _is_flat(space)):
        for key, part in space.items():
            yield from leaves(part, (*path, key))
    elif isinstance(space, spaces.Tuple) and not _is_flat(space):
        for index, part in enumerate(space):
            yield from leaves(part, (*path, index))
    else:
        yield Leaf(path, space)


def choose_layout(env: gymnasium.Env, settings: EnvSettings, mask_size: int) -> Layout:
    space = env.observation_space
    if settings.observation == "basic":
        return _basic_layout(space)
    has_stack_axis = any(isinstance(each, FrameStackObservation) for each in layers(env))
    parts = [each for each in leaves(space) if not (each.path and is_text(each.space))]
    inputs = tuple(_read(each.space, each.key, settings, has_stack_axis) for each in parts)
    if len({PREVIOUS, *(each.key for each in inputs)}) <= len(inputs):
        raise BadInput(f"two parts of the observations have one name, or one is named {PREVIOUS}; rename it")
    if not inputs:
        raise BadInput("the observations hold nothing but text; wrap the environment to give numbers")
    return Layout(inputs, mask_size, has_stack_axis or any(map(_holds_several_pictures, inputs)))


def _basic_layout(space: spaces.Space) -> Layout:
    """A uint8 picture is a grey 84×84 image, all else is a vector, and masks are ignored."""
    shape = space.shape or ()
    is_picture = len(shape) == 2 or (len(shape) == 3 and bool({shape[0], shape[2]} & {1, 3}))
    if isinstance(space, spaces.Box) and space.dtype == np.uint8 and is_picture:
        return Layout.plain((EnvSettings.image_size,) * 2)
    return Layout((_vector(space, None),))


def is_text(space: spaces.Space) -> bool:
    """MiniGrid's mission has a space of its own, of strings."""
    return isinstance(space, spaces.Text) or (space.dtype is not None and space.dtype.kind == "U")


def has_channels_last(shape: tuple[int, ...]) -> bool:
    """Of three axes. Two equal neighbours are the height and width; failing that, the channels are the fewer."""
    first, middle, last = shape
    if (first == middle) != (middle == last):
        return first == middle
    return last <= first


def _read(space: spaces.Space, key: str | None, settings: EnvSettings, has_stack_axis: bool) -> Input:
    is_array = isinstance(space, spaces.Box | spaces.MultiBinary)
    shape = tuple(map(int, space.shape or ())) if is_array else ()
    stack_axes = 1 if has_stack_axis or len(shape) == 4 else 0
    stack, frame = shape[:stack_axes], shape[stack_axes:]
    if len(frame) not in (2, 3):
        if key is None and settings.observation in ("image", "grid"):
            raise BadInput(f"--observation {settings.observation} needs two or three axes, and there is {brief(space)}")
        return _vector(space, key)

    channels_last = len(frame) == 3 and has_channels_last(frame)
    sides = frame[:2] if channels_last else frame[-2:]
    kind = _guess(space, frame, sides) if settings.observation == "auto" else settings.observation
    if kind == "vector":
        return _vector(space, key)
    if kind == "grid":
        dtype = np.dtype(space.dtype)
        return Input("grid", shape, "float32" if dtype.kind == "f" else dtype.name, channels_last, key)

    if space.dtype != np.uint8:
        raise BadInput(f"an image is uint8 from 0 to 255, and there is {brief(space)}; use --observation grid")
    channels = int(np.prod(frame) // np.prod(sides))
    sides = (settings.image_size,) * 2 if settings.image_size else sides
    if channels == 1 or (channels == 3 and not settings.colour):
        return Input("image", (*stack, *sides), "uint8", False, key)
    frame = (*sides, channels) if channels_last else (channels, *sides)
    return Input("image", (*stack, *frame), "uint8", channels_last, key)


def _guess(space: spaces.Space, frame: tuple[int, ...], sides: tuple[int, ...]) -> str:
    spans_a_byte = isinstance(space, spaces.Box) and space.dtype == np.uint8 and space.high.max() >= 128
    if spans_a_byte and min(sides) >= _LEAST_IMAGE_SIDE:
        return "image"
    is_table = len(frame) == 2 and np.dtype(space.dtype).kind == "f"  # such as a row of features for each object
    return "vector" if is_table else "grid"


def _vector(space: spaces.Space, key: str | None) -> Input:
    if not _is_flat(space):
        where = "the observations are" if key is None else f"the observation {key!r} is"
        raise BadInput(
            f"{where} {brief(space)}, which is no image, grid or vector; "
            "wrap the environment to give one of those, or a Dict of them"
        )
    if (size := spaces.flatdim(space)) > _MOST_VECTOR_SIZE:
        raise BadInput(f"{brief(space)} would be a vector of {size:,} numbers, and the limit is {_MOST_VECTOR_SIZE:,}")
    return Input("vector", (size,), "float32", key=key)


def _is_flat(space: spaces.Space, nested: bool = False) -> bool:
    if isinstance(space, spaces.Tuple | spaces.Dict):
        parts = space.values() if isinstance(space, spaces.Dict) else space
        return all(_is_flat(part, nested=True) for part in parts)
    if isinstance(space, spaces.Box):  # a picture would drown the other parts
        return not (nested and len(space.shape) >= (2 if space.dtype == np.uint8 else 3))
    return isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary)


def _holds_several_pictures(each: Input) -> bool:
    """Two, or more than three, channels of an image are frames."""
    return each.kind == "image" and (len(each.shape) == 4 or each.seen_shape(history=1)[0] not in (1, 3))


def brief(space: spaces.Space) -> str:
    return f"a {type(space).__name__}" + (f" of shape {space.shape} and type {space.dtype}" if space.shape else "")
