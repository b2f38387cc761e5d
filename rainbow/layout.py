"""How an observation is stored as one frame, and what the network sees of it.

A lone image, grid or vector is its own frame. The inputs of a Dict, and an action mask, are packed into a row of bytes,
each in its own type, so the replay, the workers and the checkpoints need know nothing of them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rainbow.errors import BadInput

PREVIOUS = "previous_action_and_reward"  # the key of that input, under --memory
_MOST_STACK_VALUES = 100_000_000


@dataclass(frozen=True)
class Input:
    kind: str  # image, grid or vector
    shape: tuple[int, ...]  # as stored
    dtype: str
    channels_last: bool = False
    key: str | None = None  # in a Dict
    origins: tuple[tuple[int, float], ...] = ()  # of a vector's columns that float32 is too coarse for: taken off first
    pixel_range: tuple[float, ...] = ()  # of an image that comes as floats: black and white
    filters: int = 16  # of a grid's first layer

    def from_origins(self, values: np.ndarray) -> np.ndarray:
        """[..., size], as the environment gives them → as they are stored"""
        if not self.origins:
            return values
        values, (columns, origins) = values.astype(np.float64), zip(*self.origins, strict=True)
        values[..., columns] -= origins
        return values

    def seen_shape(self, history: int) -> tuple[int, ...]:
        """[history, size], or [planes, height, width] with every frame's channels in turn."""
        if self.kind == "vector":
            return (history, *self.shape)
        height, width = self.shape[-3:-1] if self.channels_last else self.shape[-2:]
        return history * math.prod(self.shape) // (height * width), height, width


@dataclass(frozen=True)
class Layout:
    inputs: tuple[Input, ...]
    mask_size: int = 0  # the number of actions, if the environment masks them
    stacked: bool = False  # by the environment already

    @classmethod
    def plain(cls, frame_shape: tuple[int, ...]) -> "Layout":
        """A grey image or a vector, with no mask."""
        kind, dtype = ("image", "uint8") if len(frame_shape) == 2 else ("vector", "float32")
        return cls((Input(kind, frame_shape, dtype),))

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Layout":
        inputs = tuple(Input(**{name: _as_tuples(value) for name, value in each.items()}) for each in stored["inputs"])
        return cls(inputs, stored["mask_size"], stored["stacked"])

    def with_previous(self, action_count: int) -> "Layout":
        """With a first input that holds the previous action, one-hot, and then its reward."""
        own = self.inputs if self.is_dict else (replace(self.inputs[0], key="observation"),)
        return replace(self, inputs=(Input("vector", (action_count + 1,), "float32", key=PREVIOUS), *own))

    def without_previous(self, is_dict: bool) -> "Layout":
        """The reverse of `with_previous`, given whether the observations are a Dict."""
        if not self.has_previous:
            return self
        return replace(self, inputs=self.inputs[1:] if is_dict else (replace(self.inputs[1], key=None),))

    @property
    def has_previous(self) -> bool:
        return self.inputs[0].key == PREVIOUS

    @cached_property
    def is_dict(self) -> bool:
        return self.inputs[0].key is not None

    @cached_property
    def is_packed(self) -> bool:
        return self.is_dict or self.mask_size > 0

    @property
    def kinds(self) -> set[str]:
        return {each.kind for each in self.inputs}

    @cached_property
    def record(self) -> np.dtype:
        """Of a packed frame: a field for each input, and then the mask."""
        return np.dtype([*(("", each.dtype, each.shape) for each in self.inputs), ("mask", bool, (self.mask_size,))])

    @property
    def frame_shape(self) -> tuple[int, ...]:
        return (self.record.itemsize,) if self.is_packed else self.inputs[0].shape

    @cached_property
    def frame_dtype(self) -> np.dtype:
        return np.dtype(np.uint8 if self.is_packed else self.inputs[0].dtype)

    def fill_caches(self) -> None:
        """On Python 3.11 a cached property takes a lock when it is first read, which torch's compiler cannot follow."""
        _ = self.is_dict, self.is_packed, self.record, self.frame_dtype

    def check_size(self, history: int) -> None:
        values = history * sum(math.prod(each.shape) for each in self.inputs)
        if values > _MOST_STACK_VALUES:
            raise BadInput(f"a stack of observations has {values:,} values, and the limit is {_MOST_STACK_VALUES:,}")

    def pack(self, arrays: Sequence[np.ndarray], masks: np.ndarray | bool = True) -> np.ndarray:
        """An array [..., *shape] for each input → frames [..., *frame_shape]"""
        if not self.is_packed:
            return np.asarray(arrays[0], self.frame_dtype, order="C")
        leading = arrays[0].shape[: -len(self.inputs[0].shape)]
        records = np.empty((*leading, 1), self.record)
        for name, array in zip(self.record.names or (), [*arrays, masks], strict=True):
            records[..., 0][name] = array
        return records.view(np.uint8)

    def unpack(self, frames: np.ndarray) -> list[np.ndarray]:
        """The reverse of `pack`, as views, without the mask."""
        if not self.is_packed:
            return [frames]
        records = frames.view(self.record)[..., 0]
        return [records[name] for name in (self.record.names or ())[:-1]]

    def allowed(self, stacks: Any) -> Any:
        """[..., history, *frame_shape] → bool [..., actions], from the newest frame. For an array or a tensor."""
        return stacks[..., -1, -self.mask_size :] > 0 if self.mask_size else None

    def random_action(self, stack: np.ndarray, action_count: int, generator: np.random.Generator) -> int:
        choices = np.flatnonzero(self.allowed(stack)) if self.mask_size else np.arange(action_count)
        return int(choices[generator.integers(len(choices))])


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list | tuple) else value
