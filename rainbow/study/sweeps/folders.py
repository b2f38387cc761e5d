"""The files that a sweep writes beside its runs' own."""

from pathlib import Path

from rainbow.errors import BadInput
from rainbow.runs.finding import MANIFEST, read_manifest
from rainbow.runs.folder import RunFolder
from rainbow.runs.records import is_torn, write_json
from rainbow.study.sweeps.grid import Job

LOG_OPENING = b"rainbow sweep starts this job\n"


def write_manifest(out: Path, jobs: list[Job]) -> None:
    runs = [{"path": job.path.as_posix(), "steps": job.config.steps} for job in jobs]
    write_json(out / MANIFEST, "sweep", {"runs": runs})


def check_destinations(out: Path, jobs: list[Job]) -> None:
    """Refuse a sweep that would change a file which is not its own."""
    manifest = out / MANIFEST
    planned_before = read_manifest(out) if manifest.exists() and not is_torn(manifest) else {}
    for folder in (RunFolder(out / job.path) for job in jobs):
        log, is_ours = folder.job_log, folder.path in planned_before or folder.holds_run()
        opening = b"" if is_ours or not log.exists() else log.read_bytes()
        if opening and not opening.startswith(LOG_OPENING):
            raise BadInput(f"{log} is not a log of ours; move it, or choose another --out")
