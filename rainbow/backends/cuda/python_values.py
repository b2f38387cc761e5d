"""The values that a user's parts hold in Python. A graph runs no Python, so it would miss any change to them."""

import inspect
import pickle
import sysconfig
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import Generator, Tensor, nn

from rainbow.agent.learner import Learner

_MOST_ITEMS = 1_000  # of one list or dict
_MOST_LEVELS = 12
_OF_EVERY_MODULE = vars(nn.Module()).keys()
_LIBRARIES = (*(sysconfig.get_path(each) for each in ("stdlib", "purelib")), str(Path(__file__).parents[2]) + "/")


def is_library_file(path: str) -> bool:
    return path.startswith(_LIBRARIES) or path.startswith("<frozen")


def python_values(learner: Learner) -> dict[str, object]:
    """By name: the parts' attributes, and the global and enclosed variables that their methods use."""
    network, extras = learner.online, learner.extras
    parts = {name: getattr(extras, name) for name in ("augmentation", "auxiliary_loss", "reward_bonus")}
    parts |= {"torso": network.torso, "head": network.q_head, "target torso": learner.target.torso}
    seen: set[int] = set()
    return {
        name: value
        for setting, part in parts.items()
        for place, module in (part.named_modules(prefix=setting) if part is not None else ())
        if not type(module).__module__.startswith("rainbow.")
        for name, value in _values(place, module, seen, _MOST_LEVELS)
    }


def changed_value(before: dict[str, object], after: dict[str, object]) -> str:
    """The name of the first. Empty if there is none."""
    return next((name for name in before | after if before.get(name) != after.get(name)), "")


def _values(name: str, value: Any, seen: set[int], levels: int) -> Iterator[tuple[str, object]]:
    if isinstance(value, int | float | str | None):
        yield name, repr(value)
    elif levels and id(value) not in seen and not isinstance(value, Tensor | Generator | ModuleType):
        seen.add(id(value))
        held = _held_by(value)
        if held is None:  # such as an array, or a generator of random numbers
            with suppress(Exception):  # whatever pickle cannot take, such as an open file, is no number
                yield name, hash(pickle.dumps(value))
        for key, each in islice((held or {}).items(), _MOST_ITEMS):
            yield from _values(f"{name}.{key}", each, seen, levels - 1)


def _held_by(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, list | tuple | deque):
        return {"length": len(value)} | dict(enumerate(islice(value, _MOST_ITEMS)))
    if inspect.isfunction(value):
        if is_library_file(value.__code__.co_filename):
            return {}
        used = inspect.getclosurevars(value)
        return {**used.globals, **used.nonlocals}
    if inspect.isclass(value):
        own = [each for each in value.__mro__ if not each.__module__.startswith(("torch.", "rainbow.", "builtins"))]
        return {key: each for kind in own for key, each in vars(kind).items() if not key.startswith("__")}
    if getattr(value, "__dict__", None) and type(value).__module__ != "random":
        attributes = {key: each for key, each in vars(value).items() if key not in _OF_EVERY_MODULE}
        return attributes | {type(value).__name__: type(value)}
    return None
