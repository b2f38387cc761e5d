"""Settings in TOML files: reading them as people save them."""

import codecs
import json
import re
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rainbow.errors import BadInput
from rainbow.settings.config import flag_name
from rainbow.settings.values import field_name, read_setting

Layer = dict[str, Any]  # field name → checked value


def read_text(path: Path) -> str:
    """A text file in whichever encoding and line ending an editor or spreadsheet gave it."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from error
    try:
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8")
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    if "\0" in text:
        raise BadInput(f"{path} is not a text file; save it as UTF-8")
    return re.sub(r"\r+\n?", "\n", text.lstrip("\ufeff").rstrip("\x1a")).replace("\xa0", " ")


class TomlFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        text = read_text(path)
        self._lines = text.split("\n")
        try:
            self.table = tomllib.loads(text)
        except tomllib.TOMLDecodeError as error:
            match = re.search(r"line (\d+)", str(error))
            number = int(match[1]) if match else len(self._lines)
            raise BadInput(
                f"{path}, line {number}: {self._lines[number - 1].strip()!r} is not valid TOML "
                f'({str(error).split(" (at ")[0]}); write key = value, with text in straight quotes, as in "100k"'
            ) from error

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
            if isinstance(raw, dict) and field_name(key) != "env_kwargs":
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
