"""How everything is stored: atomically, with a format version and a checksum, and never with pickle.

An archive is a safetensors file. Its one metadata entry, "rainbow", is JSON: the kind of file, that kind's
version, a SHA-256 over everything else, and the contents that are not arrays.
"""

import json
import mmap
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from safetensors import SafetensorError, safe_open

from rainbow.digests import digest
from rainbow.errors import BadInput, DamagedFile

FORMAT_VERSIONS = {
    "policy": 3,
    "checkpoint": 3,
    "frames": 1,
    "replay": 1,
    "run": 2,
    "sweep": 1,
    "report": 1,
    "baselines": 1,
}
PARTIAL_SUFFIX = ".partial"
_SECONDS_BETWEEN_TRIES = (0.01, 0.05, 0.2, 1, 4)
_SAFETENSORS_DTYPES = {np.dtype(bool): "BOOL"} | {
    np.dtype(f"<{code}"): f"{code[0].upper()}{8 * int(code[1])}"
    for code in ("c8", "f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")
}

Arrays = dict[str, np.ndarray]
State = dict[str, Any]  # JSON values and arrays, in nested dicts and lists


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a scratch path that takes the place of `path` once it is written whole and on disk."""
    partial = path.with_name(f".{path.stem}{PARTIAL_SUFFIX}{path.suffix}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        _replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)
    if os.name == "posix":  # the rename itself must survive a power cut
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _replace(partial: Path, path: Path) -> None:
    """Windows refuses for as long as a reader, such as `rainbow play` or a virus scanner, has `path` open."""
    for seconds in _SECONDS_BETWEEN_TRIES:
        with suppress(PermissionError):
            partial.replace(path)
            return
        time.sleep(seconds)
    partial.replace(path)


def write_atomically(path: Path, data: bytes | str) -> None:
    with replacing(path) as partial:
        partial.write_bytes(data.encode() if isinstance(data, str) else data)


def check_destination(path: Path, mark: bytes | None = None) -> None:
    """Refuse, before any work, a file that could not be written after it. One that holds `mark` is ours to replace."""
    if not path.parent.is_dir() or path.is_dir():
        raise BadInput(f"cannot write {path}: it must be a file in a folder that exists")
    if path.exists() and path.stat().st_size:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            if mark is None or data.rfind(mark) < 0:
                raise BadInput(f"{path} exists, and is not this command's to replace; move it, or choose another name")


def check_version(path: Path, kind: str, version: object) -> None:
    if not isinstance(version, int):
        raise DamagedFile(f"{path} has no format version")
    if version > FORMAT_VERSIONS[kind]:
        raise BadInput(
            f"{path} is from a newer release ({kind} format {version}; this one reads up to "
            f"{FORMAT_VERSIONS[kind]}): upgrade rainbow-dqn"
        )


def write_archive(path: Path, kind: str, contents: State, arrays: Arrays) -> str:
    """Write the file and return its checksum."""
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    header = {"kind": kind, "version": FORMAT_VERSIONS[kind], "contents": contents}
    checksum = _checksum(json.loads(json.dumps(header)), arrays)
    metadata = {"rainbow": json.dumps({**header, "sha256": checksum})}
    with replacing(path) as partial, partial.open("wb") as file:
        _write_safetensors(file, arrays, metadata)
    return checksum


def _write_safetensors(file: BinaryIO, arrays: Arrays, metadata: dict[str, str]) -> None:
    """The library's `save` copies every array twice, and its `save_file` makes files that only their owner can read."""
    aligned = sorted(arrays.items(), key=lambda item: (-item[1].itemsize, item[0]))
    index: State = {"__metadata__": metadata}
    end = 0
    for name, array in aligned:
        start, end = end, end + array.nbytes
        index[name] = {"dtype": _SAFETENSORS_DTYPES[array.dtype], "shape": array.shape, "data_offsets": (start, end)}
    header = json.dumps(index, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    file.write(len(header).to_bytes(8, "little") + header)
    file.writelines(array.data for _, array in aligned)


def read_archive(path: Path, kind: str, checksum: str | None = None) -> tuple[State, Arrays]:
    """The contents and arrays of a file that is whole, of this kind and, if one is given, has this checksum."""
    if not path.is_file():
        raise DamagedFile(f"{path} is missing")
    try:
        with safe_open(path, framework="numpy") as file:
            header = json.loads((file.metadata() or {})["rainbow"])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
        stored = header.pop("sha256")
        stored_kind, version, contents = header["kind"], header["version"], header["contents"]
    except (SafetensorError, KeyError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise DamagedFile(f"{path} is damaged, or is not a rainbow {kind} file") from error
    if stored != _checksum(header, arrays) or checksum not in (None, stored):
        raise DamagedFile(f"{path} is damaged: it fails its checksum")
    if stored_kind != kind:
        raise DamagedFile(f"{path} is a rainbow {stored_kind} file, not a {kind} file")
    check_version(path, kind, version)
    return contents, arrays


def write_state(path: Path, kind: str, state: State) -> None:
    arrays: Arrays = {}

    def extract(node: Any, name: str) -> Any:
        if isinstance(node, np.ndarray):
            arrays[name] = node
            return {"$array": name}
        if isinstance(node, dict):
            return {key: extract(child, f"{name}/{key}") for key, child in node.items()}
        if isinstance(node, list | tuple):
            return [extract(child, f"{name}/{index}") for index, child in enumerate(node)]
        return node

    write_archive(path, kind, extract(state, kind), arrays)


def read_state(path: Path, kind: str) -> State:
    contents, arrays = read_archive(path, kind)

    def insert(node: Any) -> Any:
        if isinstance(node, dict):
            return arrays.pop(node["$array"]) if "$array" in node else {key: insert(node[key]) for key in node}
        return [insert(child) for child in node] if isinstance(node, list) else node

    return insert(contents)


def _checksum(header: State, arrays: Arrays) -> str:
    parts: list[str | memoryview] = [json.dumps(header, sort_keys=True)]
    for name, array in sorted(arrays.items()):
        parts += [f"{name} {array.dtype.name} {array.shape}", array.data]
    return digest(*parts)
