"""Discrete action spaces of several parts, flattened: action i is the i-th combination, with the last part fastest."""

import copy
import json
import math
from itertools import product
from typing import Any

import numpy as np
from gymnasium import spaces

from rainbow.envs.observations import MASK
from rainbow.envs.reading import brief
from rainbow.errors import BadInput, Misfit

MOST_COMBINATIONS = 1024  # each has outputs of its own, and must be tried to be learned
_MOST_PARTS = 1024


class Actions:
    def __init__(self, space: spaces.Space) -> None:
        self._sizes = _part_sizes(space)
        self.count = math.prod(self._sizes)
        if self.count > MOST_COMBINATIONS and not isinstance(space, spaces.Discrete):
            raise BadInput(
                f"the actions, {brief(space)}, have more than the limit of {MOST_COMBINATIONS:,} combinations; "
                "wrap the environment to offer fewer, or to choose one part at each step"
            )
        self._all = _every_action(space)
        self._is_plain = isinstance(space, spaces.Discrete)

    def own(self, index: int) -> Any:
        """As the environment takes it. It is a copy, which the environment may change."""
        return self._all[index] if self._is_plain else copy.deepcopy(self._all[index])

    def index(self, own: Any) -> int:
        if self._is_plain:
            return self._all.index(own)
        return [as_numbers(each) for each in self._all].index(as_numbers(own))

    def names(self) -> list[str]:
        """Each action as JSON, such as 2 or [0, 3]."""
        return [json.dumps(each, default=np.ndarray.tolist) for each in self._all]

    def fits_as_mask(self, space: spaces.Space) -> bool:
        """Whether a part of the observations holds 0 or 1 for each action, or for each choice of each part."""
        is_binary = isinstance(space, spaces.MultiBinary) or (
            isinstance(space, spaces.Box) and (space.low == 0).all() and (space.high == 1).all()
        )
        return bool(is_binary) and space.shape in ((self.count,), (sum(self._sizes),))

    def to_mask(self, mask: Any) -> np.ndarray:
        """bool [count], from a value for each choice of each part, as in sb3-contrib, or else for each action."""
        if mask is None:
            raise Misfit(f"no {MASK}, though it gave one at first; give one from every reset and step")
        array = np.concatenate([np.ravel(each) for each in mask]) if _is_ragged(mask) else np.asarray(mask)
        return self.to_masks(array[None])[0]

    def to_masks(self, masks: Any) -> np.ndarray:
        """The same for a batch, which may be a tuple with an array for each part."""
        array = np.concatenate(masks, 1) if isinstance(masks, tuple) else masks
        if array.dtype == np.object_ and array.ndim == 1 and all(map(_is_ragged, array)):
            return np.array([self.to_mask(each) for each in array])
        if len(self._sizes) > 1 and array.ndim == 3 and set(self._sizes) == {array.shape[2]}:
            array = array.reshape(len(array), -1)
        if array.shape[1:] not in ((self.count,), (sum(self._sizes),)) or not ((array == 0) | (array == 1)).all():
            sizes = " or ".join(map(str, dict.fromkeys([sum(self._sizes), self.count])))
            raise Misfit(f"an {MASK} that is not {sizes} values of 0 or 1; give 1 for each action that is allowed")
        if len(self._sizes) == 1 or array.shape[1] != sum(self._sizes):
            return array.astype(bool)
        allowed = np.ones((len(array), 1), bool)
        for part in np.split(array.astype(bool), np.cumsum(self._sizes[:-1]), 1):
            allowed = (allowed[:, :, None] & part[:, None]).reshape(len(array), -1)
        return allowed


def as_numbers(action: Any) -> tuple:
    """Flat, so that True finds the action 1, and a list finds an array."""
    if isinstance(action, list | tuple):
        return tuple(number for part in action for number in as_numbers(part))
    array = np.asarray(action)
    return tuple(array.ravel().tolist()) if array.dtype.kind in "buif" else ()


def _is_ragged(mask: Any) -> bool:
    """Gymnasium gives a tuple with an array for each part."""
    return isinstance(mask, tuple | list) and len(mask) > 0 and np.ndim(mask[0]) > 0


def _part_sizes(space: spaces.Space) -> list[int]:
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    if isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
        if (parts := math.prod(space.shape)) > _MOST_PARTS:
            raise BadInput(f"the actions have {parts:,} parts, and the limit is {MOST_COMBINATIONS:,} combinations")
        return space.nvec.ravel().tolist() if isinstance(space, spaces.MultiDiscrete) else [2] * parts
    if isinstance(space, spaces.Tuple):
        return [size for part in space for size in _part_sizes(part)]
    remedy = "wrap it to offer a few choices"
    if isinstance(space, spaces.Box):
        remedy += ", as gymnasium.wrappers.DiscretizeAction(env, bins=5) does"
    raise BadInput(f"Rainbow needs discrete actions, but this environment has {brief(space)}; {remedy}")


def _every_action(space: spaces.Space) -> Any:
    if isinstance(space, spaces.Discrete):
        return range(int(space.start), int(space.start + space.n))
    if isinstance(space, spaces.Tuple):
        return list(product(*map(_every_action, space)))
    start = space.start if isinstance(space, spaces.MultiDiscrete) else 0
    counted_from_0 = product(*map(range, _part_sizes(space)))
    return [(np.reshape(each, space.shape or ()) + start).astype(space.dtype) for each in counted_from_0]
