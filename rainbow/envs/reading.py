"""Deciding, from an observation space and some observations, what is an image, a grid or a vector."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv, VectorEnv
from gymnasium.wrappers import FrameStackObservation

from rainbow.errors import BadInput
from rainbow.layout import PREVIOUS, Input, Layout
from rainbow.settings.config import EnvSettings

_LEAST_IMAGE_SIDE = 28  # MNIST's. MiniGrid also says uint8 up to 255, and its largest grid has 25
_MOST_VECTOR_SIZE = 10_000_000
_LEAST_FLOAT_IMAGE_SIDE = 64  # unless its values are 255ths
_PIXEL_RANGES = ((0, 1), (0, 255), (-1, 1))
_SMALLEST_UNSCALED, _LARGEST_UNSCALED = 0.01, 32  # of a grid's greatest value
_MANY_CHANNELS, _MANY_FILTERS = 10, 128  # with the usual 16, an agent does no better than random play on 2048
_LARGEST_CODE, _NO_BOUND = 255, 2**31 - 1

Seen = dict[str | None, np.ndarray]  # by key: float64 [observations, size], for all but images


def layers(env: Any) -> list[Any]:
    """The outermost wrapper first, and the bare environment last. They go on through a vector environment."""
    if isinstance(env, SyncVectorEnv):
        return [env, *layers(env.envs[0])]
    has_inner = isinstance(env, gymnasium.Wrapper) or isinstance(getattr(env, "env", None), VectorEnv)
    return [env, *layers(env.env)] if has_inner else [env]


class Leaf(NamedTuple):
    """A part of the observations that is read as one input."""

    path: tuple[Any, ...]  # the keys and indices that lead to it
    space: spaces.Space

    @property
    def key(self) -> str | None:
        return ".".join(map(str, self.path)) if self.path else None


def leaves(space: spaces.Space, path: tuple[Any, ...] = ()) -> Iterator[Leaf]:
    """A Dict is split by its keys. A Tuple, or a Dict within, is one vector unless it holds a picture or text."""
    if isinstance(space, spaces.Dict) and not (path and _is_flat(space)):
        for key, part in space.items():
            yield from leaves(part, (*path, key))
    elif isinstance(space, spaces.Tuple) and not _is_flat(space):
        for index, part in enumerate(space):
            yield from leaves(part, (*path, index))
    else:
        yield Leaf(path, space)


def choose_layout(env: gymnasium.Env, settings: EnvSettings, mask_size: int, seen: Seen | None = None) -> Layout:
    """Without `seen`, by the space alone."""
    space = env.observation_space
    if settings.observation == "basic":
        return _basic_layout(space)
    has_stack_axis = any(isinstance(each, FrameStackObservation) for each in layers(env))
    parts = [each for each in leaves(space) if not (each.path and is_text(each.space))]
    inputs = tuple(_read(each.space, each.key, settings, has_stack_axis, (seen or {}).get(each.key)) for each in parts)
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


def _read(
    space: spaces.Space, key: str | None, settings: EnvSettings, has_stack_axis: bool, seen: np.ndarray | None
) -> Input:
    is_array = isinstance(space, spaces.Box | spaces.MultiBinary)
    shape = tuple(map(int, space.shape or ())) if is_array else ()
    stack_axes = 1 if has_stack_axis or len(shape) == 4 else 0
    stack, frame = shape[:stack_axes], shape[stack_axes:]
    if len(frame) not in (2, 3):
        if key is None and settings.observation in ("image", "grid"):
            raise BadInput(f"--observation {settings.observation} needs two or three axes, and there is {brief(space)}")
        return _vector(space, key, seen)

    channels_last = len(frame) == 3 and has_channels_last(frame)
    sides = frame[:2] if channels_last else frame[-2:]
    channels = int(np.prod(frame) // np.prod(sides))
    kind = _guess(space, frame, sides, seen) if settings.observation == "auto" else settings.observation
    if kind == "vector":
        return _vector(space, key, seen)
    if kind == "grid":
        dtype = np.dtype(np.float32 if np.dtype(space.dtype).kind == "f" else space.dtype)
        filters = _MANY_FILTERS if channels > _MANY_CHANNELS else Input.filters
        return Input("grid", shape, dtype.name, channels_last, key, filters=filters)

    pixel_range = _pixel_range(space)
    if space.dtype != np.uint8 and not pixel_range:
        raise BadInput(f"an image is uint8, or floats from 0 to 1, and there is {brief(space)}; use --observation grid")
    sides = (settings.image_size,) * 2 if settings.image_size else sides
    if channels == 1 or (channels == 3 and not settings.colour):
        return Input("image", (*stack, *sides), "uint8", False, key, pixel_range=pixel_range)
    frame = (*sides, channels) if channels_last else (channels, *sides)
    return Input("image", (*stack, *frame), "uint8", channels_last, key, pixel_range=pixel_range)


def _guess(space: spaces.Space, frame: tuple[int, ...], sides: tuple[int, ...], seen: np.ndarray | None) -> str:
    spans_a_byte = isinstance(space, spaces.Box) and space.dtype == np.uint8 and space.high.max() >= 128
    if min(sides) >= _LEAST_IMAGE_SIDE and (spans_a_byte or _is_float_image(space, frame, sides, seen)):
        return "image"
    # A table has a row of features for each object, say. Unlike a grid's cells, they are standardised.
    is_table = len(frame) == 2 and np.dtype(space.dtype).kind == "f"
    is_small_picture = len(frame) == 3 and space.dtype == np.uint8
    return "vector" if is_table or not (is_small_picture or _needs_no_scaling(space, seen)) else "grid"


def _pixel_range(space: spaces.Space) -> tuple[float, ...]:
    if not (isinstance(space, spaces.Box) and space.dtype is not None and space.dtype.kind == "f"):
        return ()
    bounds = float(space.low.min()), float(space.high.max())
    return bounds if bounds in _PIXEL_RANGES else ()


def _is_float_image(
    space: spaces.Space, frame: tuple[int, ...], sides: tuple[int, ...], seen: np.ndarray | None
) -> bool:
    if not (bounds := _pixel_range(space)) or np.prod(frame) > 4 * np.prod(sides):
        return False
    if min(sides) >= _LEAST_FLOAT_IMAGE_SIDE or seen is None:
        return min(sides) >= _LEAST_FLOAT_IMAGE_SIDE
    levels = (np.unique(seen) - bounds[0]) / (bounds[1] - bounds[0]) * 255
    return len(levels) > 3 and np.allclose(levels, levels.round(), atol=0.01)  # a board has fewer


def _needs_no_scaling(space: spaces.Space, seen: np.ndarray | None) -> bool:
    bound = max(-float(space.low.min()), float(space.high.max())) if isinstance(space, spaces.Box) else 1
    largest = 0 if seen is None else np.abs(seen).max()
    is_moderate = largest == 0 or _SMALLEST_UNSCALED <= largest <= _LARGEST_UNSCALED
    return bool(is_moderate) and not _LARGEST_CODE < bound < _NO_BOUND


def _has_wide_numbers(space: spaces.Space) -> bool:
    """Whether it has values that float32 may not hold."""
    if isinstance(space, spaces.Tuple | spaces.Dict):
        return any(map(_has_wide_numbers, space.values() if isinstance(space, spaces.Dict) else space))
    return isinstance(space, spaces.Box) and not np.can_cast(space.dtype or float, np.float32)


def _vector(space: spaces.Space, key: str | None, seen: np.ndarray | None = None) -> Input:
    if not _is_flat(space):
        where = "the observations are" if key is None else f"the observation {key!r} is"
        raise BadInput(
            f"{where} {brief(space)}, which is no image, grid or vector; "
            "wrap the environment to give one of those, or a Dict of them"
        )
    if (size := spaces.flatdim(space)) > _MOST_VECTOR_SIZE:
        raise BadInput(f"{brief(space)} would be a vector of {size:,} numbers, and the limit is {_MOST_VECTOR_SIZE:,}")
    return Input(
        "vector",
        (size,),
        "float32",
        key=key,
        origins=_origins(seen) if seen is not None and _has_wide_numbers(space) else (),
    )


def _origins(seen: np.ndarray) -> tuple[tuple[int, float], ...]:
    """For each column whose changes are small beside its size, as a meter's or a clock's are: its first value."""
    size, span = np.abs(seen).max(0), np.ptp(seen, axis=0)
    is_coarse = np.where(span > 0, size > 1e4 * span, size > 1e5)  # float32 has 7 digits
    return tuple((column, seen[0, column].item()) for column in np.flatnonzero(is_coarse).tolist())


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
