"""Idle settings: those that cannot act, as a need of theirs is not met."""

from dataclasses import replace

from rainbow.settings.config import FIELDS, Config
from rainbow.settings.needs import Task
from rainbow.settings.values import as_flag


def why_idle(name: str, config: Config, task: Task) -> str:
    """Empty if the setting can act, or if it is a number that is left out with 0."""
    field, value = FIELDS[name], getattr(config, name)
    if field.type is not bool and value == field.default == 0:
        return ""
    unmet = [need.words for need in field.metadata.get("needs", ()) if not need.is_met(config, task)]
    return f"{as_flag(name, value)} would do nothing, as it needs {unmet[0]}" if unmet else ""


def without_idle(config: Config, task: Task) -> Config:
    """With each idle setting at its default, so that settings which train alike are equal."""
    config = replace(config, head=config.head_kind, distributional=True)
    return replace(config, **{name: getattr(Config, name) for name in FIELDS if why_idle(name, config, task)})
