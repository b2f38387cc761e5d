"""A sweep file's [grid]: its variants' names, and the scores of a comparison along each of its settings."""

from collections import defaultdict
from typing import NamedTuple

from rainbow.settings.config import FIELDS
from rainbow.settings.field import flag_name
from rainbow.settings.files import toml_value
from rainbow.settings.values import field_name


class Axis(NamedTuple):
    setting: str
    variants: dict[str, list[str]]  # by value, numbers in order


def point_name(variant: str, point: dict[str, object]) -> str:
    """Such as n-step=5,learning-rate=0.001. The name is all that a comparison needs to know of the grid."""
    values = {name: value if isinstance(value, str) else toml_value(value) for name, value in point.items()}
    words = [f"{flag_name(name)}={value.replace(',', ';')}" for name, value in values.items()]
    return ",".join(words if variant == "full" and words else [variant, *words])


def find_axes(variants: list[str]) -> list[Axis]:
    """The settings that take several values in these names."""
    found: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for variant in variants:
        for setting, _, value in (word.partition("=") for word in variant.split(",")):
            if value and field_name(setting) in FIELDS:
                found[setting][value].append(variant)
    return [
        Axis(setting, {value: by_value[value] for value in sorted(by_value, key=_numbers_first)})
        for setting, by_value in found.items()
        if len(by_value) > 1
    ]


def _numbers_first(value: str) -> tuple[float, str]:
    try:
        return float(value), value
    except ValueError:
        return float("inf"), value
