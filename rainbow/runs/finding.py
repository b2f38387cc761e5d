"""A folder of runs: the list of those that a sweep planned, and how far each has come."""

import os
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median

from rainbow.errors import BadInput, DamagedFile
from rainbow.runs.folder import RunFolder
from rainbow.runs.records import has_keys, is_torn, read_json
from rainbow.settings.config import Config

MANIFEST = "sweep.json"
STATES = ("done", "running", "interrupted", "failed", "missing")


@dataclass(frozen=True)
class RunStatus:
    path: Path
    state: str
    step: int = 0
    steps: int = 0
    steps_per_second: float | None = None
    error: str | None = None
    config: Config | None = None
    score: float | None = None  # of its latest training episodes


def find_runs(root: Path) -> list[RunStatus]:
    """Every run at or under `root`, and every one that a sweep there planned."""
    if not root.is_dir():
        raise BadInput(f"{root} is not a folder")
    planned_steps: dict[Path, int] = {}
    seen = set(root.resolve().parents)  # a link to one of these leads back here
    waiting = deque([root])
    while waiting:
        folder = waiting.popleft()
        if folder.resolve() in seen or not os.access(folder, os.R_OK | os.X_OK):
            continue
        seen.add(folder.resolve())
        if RunFolder(folder).holds_run():
            planned_steps.setdefault(folder, 0)
            continue
        if (folder / MANIFEST).exists():
            planned_steps |= read_manifest(folder)
        subfolders = sorted(path for path in folder.iterdir() if path.is_dir())
        # Links wait until last, so that a folder goes by its own name.
        waiting.extendleft(path for path in subfolders if not path.is_symlink())
        waiting.extend(path for path in subfolders if path.is_symlink())
    if not planned_steps:
        raise BadInput(f"{root} holds no run and no sweep")
    return [run_status(path, steps) for path, steps in sorted(planned_steps.items())]


def run_status(path: Path, planned_steps: int = 0) -> RunStatus:
    folder = RunFolder(path)
    try:
        running = folder.is_locked()  # before the record, so that a run that ends meanwhile does not look killed
        record = folder.read_record()
        if record is None:
            return RunStatus(path, "running" if running else "missing", steps=planned_steps)
        config = folder.read_config() if folder.config.exists() or record["step"] else None
        recent = folder.last_metrics(5)
    except BadInput as error:
        return RunStatus(path, "failed", steps=planned_steps, error=str(error))
    steps, step, state = max(planned_steps, config.steps if config else 0), record["step"], record["status"]
    if running:
        state, step = "running", max(step, recent[-1]["step"] if recent else 0)
    elif state == "running" or (state == "done" and step < steps):  # killed, or since given a larger budget
        state = "interrupted"
    # Warm-up is many times quicker than the rest, and says nothing about the time left.
    speeds = [line["steps_per_second"] for line in recent if "loss" in line]
    cause = record.get("error") if state == "failed" else None
    scores = [line["score"] for line in recent if line.get("score") is not None]
    speed, score = median(speeds) if speeds else None, fmean(scores) if scores else None
    return RunStatus(path, state, step, steps, speed, cause, config, score)


def read_manifest(folder: Path) -> dict[Path, int]:
    path = folder / MANIFEST
    if is_torn(path):
        raise DamagedFile(f"{path} is damaged; running the sweep again rewrites it")
    runs = read_json(path, "sweep", {"runs": list})["runs"]
    if not all(has_keys(run, {"path": str, "steps": int}) for run in runs):
        raise DamagedFile(f"{path} is damaged, or is not a rainbow sweep file: a run has no path or steps")
    return {folder / run["path"]: run["steps"] for run in runs}
