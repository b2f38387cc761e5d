"""A user's own parts of the agent: the names that stand for them in settings, and the functions behind the names."""

import importlib
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path
from typing import Any

from rainbow.digests import shortened
from rainbow.errors import BadInput
from rainbow.settings.config import FIELDS, PARTS, Config
from rainbow.settings.field import flag_name

_IMPORTABLE = re.compile(r"\w+(\.\w+)*:\w+(\.\w+)*")
_MODULE_AND_ID = re.compile(r"[\w.]+:[\w./-]+")
FACTORY_PREFIX = "factory/"  # opens the `env` setting of an environment that a function makes
_LONGEST_ARGUMENTS = 40  # characters, as a name ends up in the name of a folder


@dataclass(frozen=True)
class Part:
    setting: str
    name: str
    function: Callable[..., Any]


Parts = Mapping[str, Part]  # by setting; a built-in part has no entry
GivenPart = str | Callable[..., Any] | None


def is_code(name: str) -> bool:
    return ":" in name


def name_of(function: Callable[..., Any]) -> str:
    """MODULE:FUNCTION, as the command line would name it. A `partial` adds its arguments."""
    if isinstance(function, partial):
        return f"{name_of(function.func)}({_describe_arguments(function)})"
    named = function if hasattr(function, "__qualname__") else type(function)
    module = named.__module__
    if module == "__main__":  # a script, which others import by the name of its file
        main = sys.modules[module]
        module = main.__spec__.name if main.__spec__ else Path(getattr(main, "__file__", module)).stem
    return f"{module}:{named.__qualname__}"


def load_parts(config: Config, functions: Mapping[str, Callable[..., Any]] | None = None) -> Parts:
    """The user's parts among the settings. Those not in `functions` are imported, so never pass stored settings."""
    names = {setting: getattr(config, setting) for setting in PARTS if is_code(getattr(config, setting))}
    return {setting: _load_part(setting, name, (functions or {}).get(setting)) for setting, name in names.items()}


def load_given_parts(given: Mapping[str, GivenPart]) -> Parts:
    """The parts that a user names for a stored policy, by setting. A built-in one needs no naming."""
    parts = {}
    for setting, each in given.items():
        if callable(each):
            parts[setting] = Part(setting, name_of(each), each)
        elif each is not None and each not in FIELDS[setting].metadata["choices"]:
            parts[setting] = _load_part(setting, str(each).strip())
    return parts


def _load_part(setting: str, name: str, function: Callable[..., Any] | None = None) -> Part:
    with blaming(setting, name):
        return Part(setting, name, function or import_function(name))


@contextmanager
def blaming(setting: str, name: str) -> Iterator[None]:
    """Turn whatever goes wrong in a user's code into one line that names the part."""
    try:
        yield
    except (Exception, SystemExit) as error:  # a script may exit as it is imported
        culprit = f"{flag_name(setting)} {name}: "
        if isinstance(error, BadInput):
            raise BadInput(culprit + str(error).removeprefix(culprit)) from error.__cause__
        raise BadInput(culprit + _describe_failure(error, name)) from error


def named_code(settings: Mapping[str, Any]) -> dict[str, str]:
    """The settings that stand for a user's code, which a stored file cannot bring with it."""
    names = {setting: settings.get(setting, "") for setting in ("env", "wrappers", *PARTS)}
    return {setting: name for setting, name in names.items() if is_code(name) or name.startswith(FACTORY_PREFIX)}


def part_flag(setting: str, name: str) -> str:
    """Safe to paste into a shell, whatever name a file holds."""
    if setting == "env":
        return f"--env {name if _MODULE_AND_ID.fullmatch(name) else 'MODULE:ID'}"
    is_safe = all(map(_IMPORTABLE.fullmatch, name.split(" ") if setting == "wrappers" else [name]))
    return f"--{flag_name(setting)} {name if is_safe else 'MODULE:FUNCTION'}"


def how_to_name(names: Mapping[str, str]) -> str:
    """The end of a refusal to load something that was made with these parts: setting → stored name."""
    flags = [part_flag(setting, name) for setting, name in names.items()]
    keywords = [f"{setting}=..." for setting in names]
    if names.get("env", "").startswith(FACTORY_PREFIX):
        return f"a stored file never imports code, so call it from Python, with {', '.join(keywords)}"
    return f"a stored file never imports code, so add {' '.join(flags)} (in Python: {', '.join(keywords)})"


def unnamed_parts(policy: Path | str, names: Mapping[str, str]) -> BadInput:
    made_with = " and ".join(f"the {setting} {name}" for setting, name in names.items())
    return BadInput(f"{policy} was made with {made_with}; {how_to_name(names)}")


def import_function(name: str) -> Callable[..., Any]:
    module, _, attributes = name.partition(":")
    if module.endswith(".py") or not _IMPORTABLE.fullmatch(name):
        raise BadInput("name a module and a function in it, such as ideas.small:torso for torso in ideas/small.py")
    with ExitStack() as restore:
        if "" not in sys.path:
            sys.path.append("")  # the current folder
            restore.callback(sys.path.remove, "")
        importlib.invalidate_caches()  # the file may be newer than this process
        function: Any = reduce(getattr, attributes.split("."), importlib.import_module(module))
    if not callable(function):
        raise BadInput(f"it must be a function, not a {type(function).__name__}")
    return function


def _describe_arguments(function: partial) -> str:
    arguments = [*map(repr, function.args), *(f"{key}={value!r}" for key, value in sorted(function.keywords.items()))]
    text = re.sub(r" at 0x\w+", "", ", ".join(arguments))  # an address differs from one process to the next
    return shortened(text, _LONGEST_ARGUMENTS)


def _describe_failure(error: BaseException, name: str) -> str:
    """The error, and the last line of the user's module that it passed through."""
    module = name.partition(":")[0].rpartition(".")[2]
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename).stem == module]
    place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}{place}"
