"""A folder of runs: the list of those that a sweep planned, and how far each has come."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from rainbow.archive import FORMAT_VERSIONS, write_atomically
from rainbow.errors import BadInput, DamagedFile
from rainbow.runs.folder import RunFolder, read_json, read_last_lines
from rainbow.settings.config import Config
from rainbow.study.grid import Job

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


def write_manifest(out: Path, jobs: list[Job]) -> None:
    runs = [{"path": job.path.as_posix(), "steps": job.config.steps} for job in jobs]
    manifest = {"format_version": FORMAT_VERSIONS["sweep"], "runs": runs}
    write_atomically(out / MANIFEST, json.dumps(manifest, indent=2) + "\n")


def find_runs(root: Path) -> list[RunStatus]:
    """Every run at or under `root`, and every one that a sweep there planned."""
    if not root.is_dir():
        raise BadInput(f"{root} is not a folder")
    planned_steps: dict[Path, int] = {}
    for name, subfolders, files in os.walk(root, followlinks=True):
        folder = Path(name)
        if RunFolder(folder).record.name in files:
            planned_steps.setdefault(folder, 0)
            subfolders.clear()
        elif MANIFEST in files:
            planned_steps |= _read_manifest(folder)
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
        recent = read_last_lines(folder.metrics, 5)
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
    return RunStatus(path, state, step, steps, median(speeds) if speeds else None, cause, config)


def _read_manifest(folder: Path) -> dict[Path, int]:
    try:
        return {folder / run["path"]: run["steps"] for run in read_json(folder / MANIFEST, "sweep")["runs"]}
    except (KeyError, TypeError) as error:
        raise DamagedFile(f"{folder / MANIFEST} is damaged; running the sweep again rewrites it") from error
