"""A run's settings as TOML. Every one is written, so that no later change to a preset can reach the run."""

from dataclasses import fields

from rainbow.settings.config import GROUPS, Config
from rainbow.settings.files import toml_value


def to_toml(config: Config) -> str:
    lines = [f"preset = {toml_value(config.preset)}"]
    for group in GROUPS:
        lines += ["", f"# {group.__doc__}"]
        lines += [f"{each.name} = {toml_value(getattr(config, each.name))}" for each in fields(group)]
    return "\n".join(lines) + "\n"
