"""What tells one environment from another of the same name, as every lambda has."""

import math
import zlib
from typing import Any

import gymnasium
import numpy as np

from rainbow.envs.reading import layers

Identity = dict[str, str | float]  # facts, by names that can stand in a message
_LONGEST_FACT = 80  # characters
_MOST_ITEMS = 10_000


def describe(env: gymnasium.Env) -> Identity:
    """Of one that has just been made: its classes, its spaces, and their attributes that are plain data."""
    # Gymnasium adds this wrapper or not by an option, and it changes nothing.
    chain = [each for each in layers(env) if type(each).__name__ != "PassiveEnvChecker"]
    identity: Identity = {
        "class": " around ".join(type(each).__name__ for each in chain),
        "actions": str(env.action_space),
        "observations": f"{type(env.observation_space).__name__} {env.observation_space.shape}",
    }
    for layer in chain:
        for name, value in vars(layer).items():
            if (text := _as_text(value)) is not None and "render" not in name:
                short = text if len(text) <= _LONGEST_FACT else f"data with checksum {zlib.crc32(text.encode())}"
                identity[f"{type(layer).__name__}.{name.lstrip('_')}"] = short
    return identity


def difference(one: Identity, other: Identity) -> str:
    """The first fact that both know and that differs, as a new version of a library may add or drop some."""
    for name, value in one.items():
        theirs = other.get(name, value)
        are_numbers = isinstance(value, float) and isinstance(theirs, float)
        if not (math.isclose(float(value), float(theirs), rel_tol=1e-4) if are_numbers else value == theirs):
            return f"{name}: {value} against {theirs}"
    return ""


def _as_text(value: Any, depth: int = 3) -> str | None:
    """None for anything but plain data, and for a path, which changes when the code moves."""
    if isinstance(value, np.ndarray | np.generic) and value.size <= _MOST_ITEMS:
        value = value.tolist()
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, int | str | None):
        return None if isinstance(value, str) and ("/" in value or "\\" in value) else repr(value)
    if isinstance(value, dict):
        value = sorted(value.items(), key=lambda item: str(item[0]))
    if not (isinstance(value, list | tuple) and depth and len(value) <= _MOST_ITEMS):
        return None
    items = [_as_text(each, depth - 1) for each in value]
    return None if None in items else f"[{', '.join(map(str, items))}]"
