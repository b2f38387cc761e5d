"""Settings in TOML files: reading them as people save them."""

import codecs
import io
import json
import re
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rainbow.errors import BadInput
from rainbow.settings.field import flag_name
from rainbow.settings.values import field_name, read_setting

Layer = dict[str, Any]  # field name → checked value

_ENCODINGS = ["utf-8", "windows-1252"]  # for a file with no byte-order mark
_NOT_WESTERN = re.compile("[\xa1-\xff]{3}")  # as Cyrillic or Chinese bytes look in Windows-1252
_MOST_TOML_BYTES = 1_000_000
_DEEPEST = 32  # levels of tables and lists
# tomllib's time and memory grow with the square of a dotted key's length.
_LONG_DOTTED_KEY = re.compile(rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{_DEEPEST}}}""")


def read_text(path: Path, most_bytes: int) -> str:
    """A user's file, in UTF-8, UTF-16 or Windows-1252, and with any line ending."""
    from bs4 import UnicodeDammit  # slow to import, and --help has no need of it

    try:
        with path.open("rb") as file:
            data = file.read(most_bytes + 1)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from error
    if len(data) > most_bytes:
        raise BadInput(f"{path} is over the limit of {most_bytes / 1e6:g} MB")
    if data in (b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):  # the library fails on an empty text
        return ""
    decoded = UnicodeDammit(data, user_encodings=_ENCODINGS)
    text, encoding = decoded.unicode_markup or "", str(decoded.original_encoding)
    is_a_guess = not encoding.startswith(("utf-16", "utf-32", *_ENCODINGS)) or decoded.contains_replacement_characters
    if is_a_guess or (encoding == "windows-1252" and _NOT_WESTERN.search(text)) or "\0" in text:
        raise BadInput(f"{path} is not a text file, or has an unusual encoding; save it as UTF-8")
    return io.StringIO(text, newline=None).read()


def _is_too_deep(value: object) -> bool:
    level = [value]
    for _ in range(_DEEPEST + 1):
        nested = [each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list)]
        level = [child for each in nested for child in each]
    return bool(level)


class TomlFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        text = read_text(path, _MOST_TOML_BYTES)
        self._lines = text.split("\n")
        too_deep = BadInput(f"{path} is nested too deeply: the limit is {_DEEPEST} levels")
        if _LONG_DOTTED_KEY.search(text):
            raise too_deep
        try:
            self.table = tomllib.loads(text)
        except RecursionError:
            raise too_deep from None
        except ValueError as error:
            match = re.search(r"line (\d+)", str(error))
            number = int(match[1]) if match else len(self._lines)
            raise BadInput(
                f"{path}, line {number}: {self._lines[number - 1].strip()!r} is not valid TOML "
                f"({str(error).split(' (at ')[0]}); "
                'write key = value, with plain spaces, and text in straight quotes, as in "100k"'
            ) from error
        if _is_too_deep(self.table):
            raise too_deep

    def locate(self, key: str, section: str = "") -> str:
        """The file and line of `key`, looking from the first line that mentions `section`."""
        start = next((index for index, line in enumerate(self._lines) if section in line.split("#")[0]), 0)
        pattern = re.compile(rf"""(^|[\[{{,.])\s*["']?{re.escape(key)}["']?\s*[=\].]""")
        for number, line in enumerate(self._lines[start:], start + 1):
            if pattern.search(line.split("#")[0]):
                return f"{self.path}, line {number}"
        return str(self.path)


def read_layer(values: Mapping[str, object], locate: Callable[[str], str] | None = None) -> Layer:
    """Check raw settings. `locate` says where a key stands, for the error message."""
    layer: Layer = {}
    for key, raw in values.items():
        try:
            if isinstance(raw, dict) and field_name(key) not in ("env_kwargs", "columns"):
                raise BadInput(f"[{key}] starts a table, but settings are flat: remove that line")
            name, value = read_setting(key, raw)
            if layer.setdefault(name, value) != value:
                raise BadInput(f"{flag_name(name)} is set twice, to different values")
        except BadInput as error:
            raise BadInput(f"{locate(key)}: {error}" if locate else str(error)) from None
    return layer


def read_config_file(path: Path) -> Layer:
    file = TomlFile(path)
    return read_layer(file.table, file.locate)


def toml_value(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)  # JSON's scalars are valid TOML
