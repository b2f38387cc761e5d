"""A layer is the settings from one place: a preset, a file, the flags or a variant. A later one wins."""

from collections.abc import Callable
from typing import Any

from rainbow.errors import BadInput
from rainbow.settings.files import Layer
from rainbow.settings.games import find_game, implied_sticky_actions

_LENGTHS = ("steps", "frames", "minutes")
_SETTINGS_OF_FORMAT_2 = 126
# What a setting's value means for others, unless its own layer gives those too.
_IMPLIED: dict[str, Callable[[Any], Layer]] = {
    "eval_episodes": lambda _: {"eval_frames": 0, "final_eval_episodes": 0},
    "eval_frames": lambda frames: {"final_eval_episodes": 0} if frames else {},
    "value_min": lambda _: {"adaptive_range": False},
    "value_max": lambda _: {"adaptive_range": False},
    "epsilon_decay_steps": lambda _: {"epsilon_decay_share": 0.0},
    "compile": lambda _: {"auto_compile": False},
    "head": lambda head: {} if head in ("auto", "scalar") else {"distributional": True},
    "pal": lambda is_on: {"priority": False, "distributional": False} if is_on else {},
    "env": lambda env: {"game": ""} if env else {},
    "game": lambda game: {"env": ""} | _sticky_actions(game) if game else {},
}


def merge(*layers: Layer) -> Layer:
    merged: Layer = {}
    for layer in layers:
        if len(lengths := [name for name in _LENGTHS if name in layer]) > 1:
            raise BadInput(f"give either {lengths[0]} or {lengths[1]}, not both")
        if lengths:
            merged = {name: value for name, value in merged.items() if name not in _LENGTHS}
        for name, implied in _IMPLIED.items():
            merged |= implied(layer[name]) if name in layer else {}
        merged |= layer | ({"game": find_game(layer["game"])} if layer.get("game") else {})
    return merged


def is_whole(layer: Layer) -> bool:
    """Whether these are all of a run's settings, and not a person's choice of a few."""
    return len(layer) >= _SETTINGS_OF_FORMAT_2


def _sticky_actions(game: str) -> Layer:
    return {"sticky_actions": chance} if (chance := implied_sticky_actions(game)) else {}
