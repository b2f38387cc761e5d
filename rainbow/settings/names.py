"""Matching the names that people type, whatever their case, dashes and spacing."""

import unicodedata
from collections.abc import Collection

from rainbow.errors import suggestion
from rainbow.settings.values import field_name


def name_key(name: str) -> str:
    """Without what the eye misses: letter case, how accents and widths are encoded, kinds of dash and space."""
    characters = []
    for character in unicodedata.normalize("NFKC", name).casefold():
        category = unicodedata.category(character)
        if category == "Pd" or character == "−":
            characters.append("-")
        elif category != "Cf":  # these have no width
            characters.append(character)
    return " ".join("".join(characters).split())


def action_words(action_names: str) -> tuple[str, ...]:
    """Of the setting."""
    return tuple(map(name_key, filter(None, action_names.split(","))))


def variant_key(name: str) -> str:
    """For finding a variant that a flag or a list names: no_priority finds no-priority."""
    return field_name(name_key(name))


def among(name: str, known: Collection[str]) -> str:
    """The end of an error about an unknown name."""
    return f"(there are {', '.join(known)}){suggestion(name, known)}"
