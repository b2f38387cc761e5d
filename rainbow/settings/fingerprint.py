"""What tells a user's code from other code of the same name. A fingerprint is stored, so it quotes no text."""

import inspect
import math
import os
import platform
import re
import zlib
from argparse import Namespace
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

Fingerprint = dict[str, str | float]  # by names that can stand in a message
_LONGEST_ENTRY = 80  # characters
_MOST_ITEMS = 10_000
_WORDS = re.compile(r"[A-Za-z_-]{0,16}\d{0,2}|\d+x\d+")


def fingerprint_of(owner: str, values: Mapping[str, Any], exact: bool = False) -> Fingerprint:
    """Those of the values that are plain data, named OWNER.NAME. Numbers are rounded unless `exact`."""
    texts = {name: _as_text(value, "" if exact else ".6g") for name, value in values.items()}
    return {f"{owner}.{name.lstrip('_')}": as_entry(text) for name, text in texts.items() if text is not None}


def difference(one: Fingerprint, other: Fingerprint) -> str:
    """The first entry that both know and that differs, as a new version of a library may add or drop some."""
    for name, value in one.items():
        theirs = other.get(name, value)
        are_numbers = isinstance(value, float) and isinstance(theirs, float)
        if not (math.isclose(float(value), float(theirs), rel_tol=1e-4) if are_numbers else value == theirs):
            return f"{name}: {value} against {theirs}"
    return ""


def function_fingerprint(owner: str, function: Callable[..., Any]) -> Fingerprint:
    """What a closure, a lambda or a callable object holds, as its name does not say."""
    if isinstance(function, partial):
        return function_fingerprint(owner, function.func)
    if not hasattr(function, "__qualname__") or inspect.ismethod(function):
        held = dict(getattr(getattr(function, "__self__", function), "__dict__", {}))
    elif inspect.isfunction(function) and "<" in function.__qualname__:
        used, code = inspect.getclosurevars(function), function.__code__
        held = {**used.globals, **used.nonlocals, **(function.__kwdefaults__ or {}), "defaults": function.__defaults__}
        if function.__name__ == "<lambda>":
            held["code"] = [code.co_names, [each for each in code.co_consts if not inspect.iscode(each)]]
    else:
        return {}
    # An empty list is there to be filled, so it would differ in the next call.
    kept = {name: value for name, value in held.items() if not (isinstance(value, list | dict) and not value)}
    return fingerprint_of(owner, {name: _as_data(value) for name, value in kept.items()})


def _as_data(value: Any) -> Any:
    """An object of settings stands for its fields."""
    is_settings = is_dataclass(value) or isinstance(value, Namespace | SimpleNamespace)
    return getattr(value, "__dict__", None) if is_settings else value


def as_entry(text: str) -> str:
    is_quotable = len(text) <= _LONGEST_ENTRY and not re.search("['\"]", text)
    return text if is_quotable else f"data with checksum {zlib.crc32(text.encode())}"


def _as_text(value: Any, float_format: str, depth: int = 3) -> str | None:
    """None for anything but plain data that will be the same in the next process."""
    if inspect.isroutine(value) or inspect.isclass(value):
        return repr(getattr(value, "__qualname__", None))
    if type(value).__module__ == "numpy" and getattr(value, "size", math.inf) <= _MOST_ITEMS:
        value = value.tolist()
    if isinstance(value, int | float | str) and _is_of_this_process(value):
        return None
    if isinstance(value, float):
        return format(value, float_format)
    if isinstance(value, int | str | None):
        return repr(value)
    if isinstance(value, dict):
        value = sorted(value.items(), key=lambda item: str(item[0]))
    if not (isinstance(value, list | tuple) and depth and len(value) <= _MOST_ITEMS):
        return None
    items = [_as_text(each, float_format, depth - 1) for each in value]
    return None if None in items else f"[{', '.join(map(str, items))}]"


def _is_of_this_process(value: float | str) -> bool:
    """Of texts, only words are settings: the rest are mostly paths, dates and tokens. About 2e9 is a clock."""
    is_passing = not _WORDS.fullmatch(value) if isinstance(value, str) else 1.5e9 < value < 2.5e9
    return is_passing or value in (os.getpid(), platform.node())
