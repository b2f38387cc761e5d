"""A run's settings as TOML. Every one is written, so that no later change to a preset can reach the run."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from rainbow.settings.config import FIELDS, GROUPS, Config
from rainbow.settings.files import toml_value

_SINCE_FORMAT_2 = {"auto_compile"}


def is_whole(layer: Mapping[str, Any]) -> bool:
    """Whether these are all of a run's settings, and not a person's choice of a few."""
    return layer.keys() >= FIELDS.keys() - _SINCE_FORMAT_2


def to_toml(config: Config) -> str:
    lines = [f"preset = {toml_value(config.preset)}"]
    for group in GROUPS:
        lines += ["", f"# {group.__doc__}"]
        lines += [f"{each.name} = {toml_value(getattr(config, each.name))}" for each in fields(group)]
    return "\n".join(lines) + "\n"
