"""How a setting is declared."""

from dataclasses import field
from typing import Any


def flag_name(name: str) -> str:
    return name.replace("_", "-")


def setting(default: Any, help: str, unit: str = "", *, resumable: bool = False, **traits: Any) -> Any:
    """A field. A `resumable` one may change when a run continues.

    Its limits are `least`, `above`, `most`, `below` or `choices`. A `part` also takes a user's MODULE:FUNCTION.
    An environment setting that is for one kind `only` names that kind: "game" or "env".
    `needs` lists what must hold for the setting to act. `fast` says which fast backends follow it.
    """
    return field(default=default, metadata={"help": help, "unit": unit, "resumable": resumable, **traits})


def part(choices: tuple[str, ...], help: str, **traits: Any) -> Any:
    """A part of the agent: one of the built-in `choices`, of which the first is the default, or a user's own."""
    return setting(choices[0], help, "|".join([*choices, "MODULE:FUNCTION"]), choices=choices, part=True, **traits)
