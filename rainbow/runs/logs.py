"""metrics.jsonl, evaluations.jsonl and TensorBoard.

All three only grow, and a checkpoint records their lengths. Resuming cuts them back to those lengths, so that
no step is missing or there twice. That is why TensorBoard's events are written here, and not by its own thread.
"""

import io
import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from rainbow.runs.folder import RunFolder
from rainbow.runs.records import Record

_EVALUATION_SCALARS = ("mean", "std", "human_normalized", "truncated")


def metric_scalars(line: Record) -> dict[str, float]:
    return {name: value for name, value in line.items() if name != "step"}


def evaluation_scalars(line: Record) -> dict[str, float]:
    return {f"evaluation/{name}": line[name] for name in _EVALUATION_SCALARS if line[name] is not None}


class Logs:
    def __init__(self, folder: RunFolder, lengths: dict[str, int], say: Callable[[str], None]) -> None:
        """`lengths` is from `sync`; a new run has none."""
        self._folder = folder
        self._events = folder.tensorboard / "events.out.tfevents.rainbow"
        self._paths = (folder.metrics, folder.evaluations, self._events)
        folder.tensorboard.mkdir(exist_ok=True)
        for path in self._paths:
            length = lengths.get(path.name, 0)
            with path.open("ab") as file:
                if file.tell() < length:
                    say(f"{path} is shorter than at the checkpoint, so it will have a gap")
                    length = 0 if path == self._events else path.read_bytes().rfind(b"\n") + 1
                file.truncate(length)
        if not self._events.stat().st_size:
            self._write_event(file_version="brain.Event:2")

    def write_metrics(self, line: Record) -> None:
        _append(self._folder.metrics, json.dumps(line).encode() + b"\n")
        self._write_scalars(line["step"], metric_scalars(line))

    def write_evaluation(self, line: Record) -> None:
        _append(self._folder.evaluations, json.dumps(line).encode() + b"\n")
        self._write_scalars(line["step"], evaluation_scalars(line))

    def sync(self) -> dict[str, int]:
        """Put the logs on disk, and return their lengths."""
        for path in self._paths:
            with path.open("ab") as file:
                os.fsync(file.fileno())
        return {path.name: path.stat().st_size for path in self._paths}

    def _write_scalars(self, step: int, scalars: dict[str, float]) -> None:
        values = [Summary.Value(tag=name, simple_value=value) for name, value in scalars.items()]
        self._write_event(step=step, summary=Summary(value=values))

    def _write_event(self, **fields: Any) -> None:
        record = io.BytesIO()
        RecordWriter(record).write(Event(wall_time=time.time(), **fields).SerializeToString())
        _append(self._events, record.getvalue())


def _append(path: Path, data: bytes) -> None:
    with path.open("ab") as file:
        file.write(data)
