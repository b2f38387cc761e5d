"""An environment's spaces as JSON, without their bounds, so that a policy can be played where it is not installed."""

import json
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


def store_spaces(env: gymnasium.Env) -> str:
    return json.dumps([_to_json(env.observation_space), _to_json(env.action_space)])


def read_spaces(text: str) -> tuple[spaces.Space, spaces.Space]:
    """Those of the observations and of the actions."""
    observations, actions = map(_from_json, json.loads(text))
    return observations, actions


def space_of_arrays(observation: Any) -> spaces.Space:
    """The space that an observation has, if it holds no codes such as a Discrete's."""
    if isinstance(observation, dict):
        return spaces.Dict([(key, space_of_arrays(part)) for key, part in observation.items()])
    array = np.asarray(observation)
    return _box(array.shape, array.dtype.name) if array.dtype.kind in "buif" else spaces.Text(1)


def _to_json(space: spaces.Space) -> list:
    if isinstance(space, spaces.Dict):
        keys = [key if isinstance(key, str | int) else str(key) for key in space]
        return ["Dict", list(zip(keys, map(_to_json, space.values()), strict=True))]
    if isinstance(space, spaces.Tuple):
        return ["Tuple", list(map(_to_json, space))]
    if isinstance(space, spaces.Discrete):
        return ["Discrete", int(space.n), int(space.start)]
    if isinstance(space, spaces.MultiDiscrete):
        return ["MultiDiscrete", space.nvec.tolist(), space.start.tolist(), np.dtype(space.dtype).name]
    if isinstance(space, spaces.MultiBinary):
        return ["MultiBinary", np.asarray(space.n).tolist()]
    if isinstance(space, spaces.Box):
        return ["Box", list(map(int, space.shape)), np.dtype(space.dtype).name]
    return ["Text"]


def _from_json(stored: list) -> spaces.Space:
    match stored:
        case ["Dict", parts]:
            return spaces.Dict([(key, _from_json(part)) for key, part in parts])
        case ["Tuple", parts]:
            return spaces.Tuple(map(_from_json, parts))
        case ["Discrete", count, start]:
            return spaces.Discrete(count, start=start)
        case ["MultiDiscrete", counts, starts, dtype]:
            return spaces.MultiDiscrete(counts, dtype, start=starts)
        case ["MultiBinary", shape]:
            return spaces.MultiBinary(shape)
        case ["Box", shape, dtype]:
            return _box(tuple(shape), dtype)
    return spaces.Text(1)


def _box(shape: tuple[int, ...], dtype: Any) -> spaces.Box:
    return spaces.Box(0, 1, shape, dtype)
