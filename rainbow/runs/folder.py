"""The files of one run, and its lock."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from rainbow.agent.policy_file import POLICY_NAME
from rainbow.archive import FORMAT_VERSIONS, check_version, write_atomically
from rainbow.errors import BadInput, DamagedFile
from rainbow.settings.config import Config
from rainbow.settings.files import read_config_file, read_text
from rainbow.settings.stored import to_toml

Record = dict[str, Any]
_LONGEST_LINE_BYTES = 8192


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.toml"
        self.record = path / "run.json"
        self.metrics = path / "metrics.jsonl"
        self.evaluations = path / "evaluations.jsonl"
        self.tensorboard = path / "tensorboard"
        self.policy = path / POLICY_NAME
        self.best = path / "best.safetensors"
        self.resume = path / "resume"
        self._lock = path / ".lock"

    def read_record(self) -> Record | None:
        """run.json, or None where no run has started."""
        return read_json(self.record, "run") if self.record.exists() else None

    def update_record(self, **changes: Any) -> None:
        record = (self.read_record() or {}) | {"format_version": FORMAT_VERSIONS["run"]} | changes
        write_atomically(self.record, json.dumps(record, indent=2) + "\n")

    def read_config(self) -> Config:
        return Config(**read_config_file(self.config))

    def write_config(self, config: Config) -> None:
        write_atomically(self.config, to_toml(config))

    def final_evaluation(self) -> Record | None:
        """Of the final network, if the run is done and evaluation was on."""
        record, evaluations = self.read_record(), read_lines(self.evaluations)
        if record is None or record["status"] != "done" or not evaluations:
            return None
        return evaluations[-1] if evaluations[-1]["step"] == record["step"] else None

    def policies(self) -> list[Path]:
        return [path for path in (self.best, self.policy) if path.exists()]

    def files_in_the_way(self) -> list[str]:
        ours = (self.config, self.metrics, self.evaluations, self.tensorboard, self.policy, self.best, self.resume)
        return [path.name for path in ours if path.exists()]

    def locked(self) -> Any:
        return exclusive(self._lock, f"{self.path} is in use by another process")

    def is_locked(self) -> bool:
        return is_held(self._lock)


@contextmanager
def exclusive(path: Path, refusal: str) -> Iterator[None]:
    """Hold a lock that the system lets go of if this process dies."""
    lock = FileLock(path)
    try:
        lock.acquire(timeout=1)  # long enough to outlast `is_held`
    except Timeout:
        raise BadInput(refusal) from None
    try:
        yield
    finally:
        lock.release()


def is_held(path: Path) -> bool:
    if not path.exists():
        return False
    try:
        with FileLock(path, timeout=0):
            return False
    except Timeout:
        return True
    except OSError:  # a folder that we may only read
        return False


def read_json(path: Path, kind: str) -> Record:
    try:
        record = json.loads(read_text(path))
        version = record["format_version"]
    except (json.JSONDecodeError, KeyError, TypeError) as error:
        raise DamagedFile(f"{path} is damaged, or is not a rainbow {kind} file") from error
    check_version(path, kind, version)
    return record


def read_lines(path: Path) -> list[Record]:
    """A JSON Lines file. The last line may be unfinished, as a run may be writing it."""
    return _parse_lines(path, read_text(path).split("\n") if path.exists() else [])


def read_last_lines(path: Path, count: int) -> list[Record]:
    try:
        return _parse_lines(path, last_lines(path, count))
    except DamagedFile:
        return read_lines(path)[-count:]  # which knows the line's number


def last_lines(path: Path, count: int) -> list[str]:
    """Without reading the rest, which a long run makes tens of megabytes."""
    if not path.exists():
        return []
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - count * _LONGEST_LINE_BYTES))
        return file.read().decode(errors="replace").splitlines()[-count:]


def _parse_lines(path: Path, lines: list[str]) -> list[Record]:
    records = []
    for number, line in enumerate(lines, 1):
        try:
            records += [json.loads(line)] if line.strip() else []
        except json.JSONDecodeError as error:
            if number < len(lines):
                raise DamagedFile(f"{path}, line {number} is damaged") from error
    return records
