"""Names that people type: those that look the same are the same."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import combinations

from rainbow.errors import suggestion
from rainbow.settings.values import field_name

_ALIKE_SCRIPTS = {"LATIN", "GREEK", "CYRILLIC"}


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


def variant_key(name: str) -> str:
    """For finding a variant that a flag or a list names: no_priority finds no-priority."""
    return field_name(name_key(name))


def among(name: str, known: Collection[str]) -> str:
    """The end of an error about an unknown name."""
    twins = [sentence for each in known for sentence in look_alikes([name, each])]
    return f"(there are {', '.join(known)})" + (f"; {twins[0]}" if twins else suggestion(name, known))


def look_alikes(names: Iterable[str]) -> list[str]:
    """A sentence for each pair that differs only in the alphabet of some letters. They may well be meant to."""
    by_length = defaultdict(list)
    for name in sorted(set(names)):
        by_length[len(name)].append(name)
    sentences = []
    for one, other in (pair for group in by_length.values() for pair in combinations(group, 2)):
        changes = [pair for pair in zip(one, other, strict=True) if pair[0] != pair[1]]
        if all(_script(ours) != _script(theirs) and _script(ours) and _script(theirs) for ours, theirs in changes):
            ours, theirs = map(unicodedata.name, changes[0])
            sentences.append(f"{one} and {other} count as two names: one has a {ours} where the other has a {theirs}.")
    return sentences


def _script(character: str) -> str:
    script = unicodedata.name(character, "").partition(" ")[0]
    return script if script in _ALIKE_SCRIPTS else ""
