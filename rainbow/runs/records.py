"""Our own JSON and JSON Lines files: strict UTF-8, and checked for the keys that their readers use."""

import json
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from rainbow.archive import FORMAT_VERSIONS, check_version, write_atomically
from rainbow.errors import DamagedFile

Record = dict[str, Any]
Keys = Mapping[str, Any]  # name → its type; `None` in a union lets the key be missing

NUMBER = int | float
_OPENING = b'{\n  "format_version": '
_SHORT_LOG_BYTES = 800_000
_BLOCKS, _BLOCK_LINES = 100, 12  # not bytes, as a line of metrics grows with the number of actions
_FIRST_READ_BYTES = 8192


def write_json(path: Path, kind: str, record: Record) -> None:
    versioned = {"format_version": None} | record | {"format_version": FORMAT_VERSIONS[kind]}
    write_atomically(path, json.dumps(versioned, indent=2) + "\n")


def read_json(path: Path, kind: str, keys: Keys) -> Record:
    record = _parse(path.read_bytes())
    if not has_keys(record, {"format_version": int}):
        raise DamagedFile(f"{path} is damaged, or is not a rainbow {kind} file")
    check_version(path, kind, record["format_version"])
    if faults := [name for name, wanted in keys.items() if not has_keys(record, {name: wanted})]:
        raise DamagedFile(f"{path} is damaged, or is not a rainbow {kind} file: {faults[0]} is missing or mistyped")
    return record


def is_torn(path: Path) -> bool:
    """Whether this is what a power cut leaves of `write_json`: nothing, zeros, or only its start."""
    data = path.read_bytes().rstrip(b"\0")
    return _OPENING.startswith(data[: len(_OPENING)]) and _parse(data) is None


def has_keys(record: object, keys: Keys) -> bool:
    return isinstance(record, dict) and all(isinstance(record.get(name), wanted) for name, wanted in keys.items())


def read_lines(path: Path, keys: Keys | None = None) -> list[Record]:
    """A JSON Lines file. The last line may be unfinished, as a run may be writing it."""
    return _parse_lines(path, path.read_bytes().split(b"\n") if path.exists() else [], keys or {})


def read_last_lines(path: Path, count: int, keys: Keys) -> list[Record]:
    with suppress(DamagedFile):
        if records := _parse_lines(path, last_lines(path, count + 1), keys):  # the very last may be unfinished
            return records[-count:]
    return read_lines(path, keys)[-count:]  # which knows a damaged line's number


def last_lines(path: Path, count: int) -> list[bytes]:
    """Whole lines of any length, without reading the rest, which a long run makes tens of megabytes."""
    if not path.exists():
        return []
    size, tail_bytes = path.stat().st_size, _FIRST_READ_BYTES
    with path.open("rb") as file:
        while True:
            file.seek(max(0, size - tail_bytes))
            lines = file.read().splitlines()
            if len(lines) > count or tail_bytes >= size:  # one more than needed, as the first may be cut
                return lines[-count:]
            tail_bytes *= 4


def sample_lines(path: Path, keys: Keys) -> list[Record]:
    """All the lines of a short log. Of a long one, evenly spaced blocks of lines, from its start to its end."""
    size = path.stat().st_size if path.exists() else 0
    if size <= _SHORT_LOG_BYTES:
        return read_lines(path, keys)
    last_start = size - sum(map(len, last_lines(path, _BLOCK_LINES)))
    lines: list[bytes] = []
    with path.open("rb") as file:
        for index in range(_BLOCKS):
            if (start := index * last_start // (_BLOCKS - 1)) > file.tell():
                file.seek(start)
                file.readline()  # the rest of a cut line
            lines += islice(file, _BLOCK_LINES)
    try:
        return _parse_lines(path, lines, keys)
    except DamagedFile:
        return read_lines(path, keys)


def _parse_lines(path: Path, lines: list[bytes], keys: Keys) -> list[Record]:
    records = []
    for number, line in enumerate(lines, 1):
        record = _parse(line)
        is_unfinished = record is None and number == len(lines)
        if has_keys(record, keys):
            records.append(record)
        elif line.strip() and not is_unfinished:
            raise DamagedFile(f"{path}, line {number} is damaged")
    return records


def _parse(data: bytes) -> Any:
    try:
        return json.loads(data.decode())
    except (ValueError, RecursionError):
        return None
