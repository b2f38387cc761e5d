"""Reading one setting, however a person wrote its name and value.

Most of this is people's spellings, such as 100k, which a validation library would also need. Pydantic would replace
only the limits, and more than double the time of `rainbow --help`.
"""

import json
import math
import operator
import os
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import Field, dataclass, fields
from decimal import Decimal
from pathlib import Path
from typing import Any

from rainbow.errors import BadInput, suggestion
from rainbow.settings.config import FIELDS
from rainbow.settings.field import flag_name, setting
from rainbow.settings.keywords import for_its_owner, hidden, without_secrets
from rainbow.settings.parts import is_code

SEVERAL_AGENTS = (
    "a PettingZoo environment has several agents, and Rainbow trains one; wrap one seat as a gymnasium.Env whose step "
    "also plays the other seats, as in examples/one_seat.py"
)
LOG_COLUMNS = ("episode", "action", "reward", "terminated", "truncated", "observation")
ALIASES = {"prior": "priority", "color": "colour"}


@dataclass(frozen=True)
class _NotStored:
    """Settings that are no field of `Config`."""

    frames: int = setting(0, "length of the run", least=1)
    minutes: float = setting(0.0, "length of the run on this machine", above=0)
    run_dir: str = setting("", "the run's folder")


_READABLE = FIELDS | {each.name: each for each in fields(_NotStored)}

_COUNT = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,2})?) ?([km]?)")
_LONGEST_KEYWORDS = 100_000  # characters
_MOST_NAMES = 1000
_THOUSANDS = re.compile(r"\d{1,3}(,\d{3})+")
_SCALES = {"": 1, "k": 10**3, "m": 10**6}
BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_LIMITS = {
    "least": (operator.ge, "at least"),
    "above": (operator.gt, "above"),
    "most": (operator.le, "at most"),
    "below": (operator.lt, "below"),
}


def field_name(key: str) -> str:
    return re.sub(r"[-\s]", "_", key.strip().lstrip("-").lower())


def packages_of(value: object) -> set[str]:
    """That its class and the bases come from. A module's is its own."""
    return {
        name.split(".")[0]
        for name in (getattr(value, "__name__", ""), *(each.__module__ for each in type(value).__mro__))
    }


def as_flag(name: str, value: object) -> str:
    """A setting as the command line gives it."""
    value = for_owner({name: value})[name]
    if isinstance(value, bool):
        return f"--{flag_name(name)}" if value else f"--no-{flag_name(name)}"
    return f"--{flag_name(name)} {value}"


def describe_difference(one: Mapping[str, Any], other: Mapping[str, Any]) -> str:
    shown = [
        {name: json.dumps(value, ensure_ascii=False) for name, value in for_owner(each).items()}
        for each in (one, other)
    ]
    return "; ".join(
        f"{flag_name(name)} {shown[0].get(name, 'null')} against {shown[1].get(name, 'null')}"
        for name in differing_settings(one, other)
    )


def differing_settings(one: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    def compared(settings: Mapping[str, Any], name: str) -> Any:
        return without_secrets(settings.get(name) or "") if name == "env_kwargs" else settings.get(name)

    return [name for name in {**one, **other} if compared(one, name) != compared(other, name)]


def for_owner(settings: Mapping[str, Any]) -> dict[str, Any]:
    """To show in a message."""
    return {name: for_its_owner(value) if name == "env_kwargs" else value for name, value in settings.items()}


def read_setting(key: str, value: object) -> tuple[str, Any]:
    """The field that `key` names, and its checked value. `no-double = true` is `double = false`."""
    name = field_name(key)
    stem = name.removeprefix("no_")
    negated, stem = stem != name, ALIASES.get(stem, stem)
    field = _READABLE.get(stem)
    if field is None or (negated and field.type is not bool):
        switches = [f"no_{each.name}" for each in FIELDS.values() if each.type is bool]
        known = map(flag_name, [*_READABLE, *switches])
        raise BadInput(f"unknown setting {key!r}{suggestion(flag_name(name), known)}")
    parsed = _read_value(flag_name(name), field, value)
    return stem, (not parsed) if negated else parsed


def read_count(name: str, value: object, least: int | None = None) -> int:
    """A whole number from 100000, 100_000, 100,000, 1e5, 100k or 0.1M."""
    text = str(value).strip().lower().replace("_", "")
    match = _COUNT.fullmatch(text.replace(",", "") if _THOUSANDS.fullmatch(text) else text)
    count = Decimal(match[1]) * _SCALES[match[2]] if match else None
    if count is None or count != count.to_integral_value():
        raise BadInput(f"{name} must be a whole number such as 100000, 1e5 or 100k, not {value!r}")
    if abs(count) >= 2**63:
        raise BadInput(f"{name} is too large: {value}")
    if least is not None and count < least:
        raise BadInput(f"{name} must be at least {least}, not {value}")
    return int(count)


def read_pairs(flag: str, words: Iterable[str], known: Collection[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for word in words:
        name, _, value = (part.strip() for part in word.partition("="))
        if name.lower() not in known or not value or found.setdefault(name.lower(), value) != value:
            raise BadInput(f"{flag} takes NAME=VALUE, once for each of {', '.join(known)}; not {word!r:.100}")
    return found


def named_columns(columns: str) -> dict[str, list[str]]:
    """Of the setting. Only the observation has several."""
    pairs = read_pairs("--columns", re.split(r"\s+(?=\w+\s*=)", columns) if columns else [], LOG_COLUMNS)
    return {
        name: [*map(str.strip, text.split(","))] if name == "observation" else [text] for name, text in pairs.items()
    }


def _read_columns(value: object) -> str:
    if isinstance(value, Mapping):
        value = [
            f"{name}={','.join(map(str, each)) if isinstance(each, list | tuple) else each}"
            for name, each in value.items()
        ]
    text = " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value).strip()
    return " ".join(f"{name}={','.join(titles)}" for name, titles in sorted(named_columns(text).items()))


def _read_value(name: str, field: Field, value: object) -> Any:
    if field.type is bool:
        if (word := str(value).strip().lower()) not in BOOLEANS:
            raise BadInput(f"{name} must be true or false, not {value!r}")
        return BOOLEANS[word]
    if field.type is str:
        return _read_text(name, field, value)
    number = read_count(name, value) if field.type is int else _read_number(name, value)
    for limit, (holds, words) in _LIMITS.items():
        if limit in field.metadata and not holds(number, field.metadata[limit]):
            raise BadInput(f"{name} must be {words} {field.metadata[limit]}, not {value}")
    return number


def _read_number(name: str, value: object) -> float:
    try:
        number = float(str(value))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise BadInput(f"{name} must be a finite number such as 0.5 or 1e-4, not {value!r}")
    return number


def _read_text(name: str, field: Field, value: object) -> str:
    if field.name == "env_kwargs":
        return _read_keywords(value)
    if field.name == "wrappers":
        return _read_wrappers(value)
    if field.name in ("log_info", "action_names"):
        return _read_names(name, value)
    if field.name == "columns":
        return _read_columns(value)
    if field.name == "data" and hasattr(value, "storage"):  # a Minari dataset
        value = value.storage.data_path
    if field.name == "env" and "pettingzoo" in packages_of(value):
        raise BadInput(SEVERAL_AGENTS)
    if field.name == "env" and hasattr(value, "step"):
        raise BadInput(
            "env is one environment, and a run opens several; pass a function, such as lambda: gym.make(...)"
        )
    if not isinstance(value, str | os.PathLike):
        raise BadInput(f"{name} must be text, not {value!r}")
    text = str(value).strip()
    if field.name == "data" and text and os.path.exists(path := os.path.expanduser(text)):  # noqa: PTH110, PTH111
        return str(Path(path).absolute())  # so that the run continues from any folder
    is_part = field.metadata.get("part")
    if is_part and is_code(text):
        return text
    if choices := field.metadata.get("choices"):
        text = flag_name(text.lower())
        if text not in choices:
            own = ", or your own MODULE:FUNCTION" if is_part else ""
            raise BadInput(f"{name} must be one of {', '.join(choices)}{own}, not {value!r}")
    if field.name == "device":
        text = text.lower()
        if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", text):
            raise BadInput(f"device must be auto, cpu, cuda, cuda:N or mps, not {value!r}")
    return text


def _read_keywords(value: object) -> str:
    """As JSON in one spelling, so that equal arguments are an equal setting."""
    try:
        keywords = json.loads(value.strip() or "{}") if isinstance(value, str) else value
        text = json.dumps(keywords, sort_keys=True, ensure_ascii=False)
        hidden(text)  # it meets the limit of nesting before JSON does
    except (ValueError, TypeError, RecursionError):
        keywords = None
    if not isinstance(keywords, dict):
        raise BadInput(
            f"""env-kwargs must be a JSON object, with straight double quotes, such as '{{"size": 5, "fog": true}}', """
            f"not {value!r:.200}"
        )
    if len(text) > _LONGEST_KEYWORDS:
        raise BadInput(f"env-kwargs has {len(text):,} characters, and the limit is {_LONGEST_KEYWORDS:,}")
    return text if keywords else ""


def _read_names(name: str, value: object) -> str:
    """Between commas, as a name may have spaces."""
    items = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(item, str) for item in items):
        raise BadInput(f"{name} must be a list of names, not {value!r}")
    names = dict.fromkeys(filter(None, map(str.strip, ",".join(map(str, items)).split(","))))
    if len(names) > _MOST_NAMES:
        raise BadInput(f"{name} has {len(names):,} names, and the limit is {_MOST_NAMES:,}")
    return ",".join(names)


def _read_wrappers(value: object) -> str:
    items = value if isinstance(value, list | tuple) else [value]
    names = " ".join(map(str, items)).replace(",", " ").split()
    if not all(isinstance(item, str) for item in items) or not all(map(is_code, names)):
        raise BadInput(f"each wrapper must be a MODULE:NAME, such as minigrid.wrappers:ImgObsWrapper, not {value!r}")
    return " ".join(names)
