"""One job, as a Dask worker runs it: an ordinary `rainbow train` in a process of its own.

A worker can neither handle signals nor be trusted to stay alive, so the child watches the worker and a file.
When the worker dies, or removes the file because the sweep is stopping, the child saves and exits.
"""

import json
import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from distributed import Event, get_worker

from rainbow.envs.process import child_environment
from rainbow.errors import BadInput
from rainbow.runs.finding import MANIFEST
from rainbow.runs.folder import RunFolder
from rainbow.runs.machine import JOB_LIMITS, Limits, available_cores
from rainbow.runs.progress import WARNING
from rainbow.runs.records import last_lines
from rainbow.runs.signals import JOB_FILE, JOB_PARENT
from rainbow.study.sweeps.folders import LOG_OPENING
from rainbow.study.sweeps.placement import Placement

_POLL_SECONDS = 1
_WARNING_LINE = re.compile(rf"(?:{WARNING}|.*?:\d+: \w*Warning: )(.*)")  # ours, or one of Python's
_NEVER_STARTED = 130


class Outcome(NamedTuple):
    exit_code: int
    message: str = ""
    warnings: tuple[str, ...] = ()

    @property
    def was_signalled(self) -> bool:
        return not 0 <= self.exit_code < 128


def dask_setup(worker: Any) -> None:
    """Dask runs this as a local worker starts. Ctrl-C is for the sweep, which needs its workers to stop the jobs."""
    if hasattr(os, "setsid"):
        os.setsid()


def run_job(settings: str, out: Path, path: Path, working_dir: Path, placement: Placement, stop_name: str) -> Outcome:
    """`settings` is TOML, and `stop_name` names the Dask event that stops the sweep."""
    if not (out / MANIFEST).exists():
        return Outcome(1, f"worker {get_worker().address} cannot see {out}: --out must be a folder that all share")
    folder, stop = RunFolder(out / path), Event(stop_name)
    while folder.is_locked():  # a dead worker's child may still be saving
        if stop.wait(_POLL_SECONDS):
            break
    if stop.is_set():
        return Outcome(_NEVER_STARTED)

    folder.path.mkdir(parents=True, exist_ok=True)
    earlier_bytes = folder.job_log.stat().st_size if folder.job_log.exists() else 0
    with TemporaryDirectory(dir=get_worker().local_directory, ignore_cleanup_errors=True) as scratch:
        settings_file, running = Path(scratch, "job.toml"), Path(scratch, "running")
        settings_file.write_text(settings, encoding="utf-8")
        running.touch()
        with _start(settings_file, running, folder, working_dir, placement) as child:  # leaving waits for it
            try:
                while child.poll() is None and not stop.wait(_POLL_SECONDS):
                    pass
            finally:
                running.unlink(missing_ok=True)
    return _conclude(folder, child.returncode)._replace(warnings=_warnings(folder.job_log, earlier_bytes))


def _warnings(log: Path, start: int) -> tuple[str, ...]:
    with log.open(encoding="utf-8", errors="replace") as file:
        file.seek(start)
        return tuple(match[1].strip() for match in map(_WARNING_LINE.match, file) if match)


def _start(
    settings_file: Path, running: Path, folder: RunFolder, working_dir: Path, placement: Placement
) -> subprocess.Popen:
    environment = child_environment() | {JOB_PARENT: str(os.getpid()), JOB_FILE: str(running)}
    limits = placement.limits or Limits(cores=max(1, available_cores() // get_worker().state.nthreads))
    environment |= {JOB_LIMITS: json.dumps(limits)} | _own_gpu(placement.gpus)
    # Dask sets this for its workers. It makes every large array a fresh mapping, and training much slower.
    environment.pop("MALLOC_TRIM_THRESHOLD_", None)
    with folder.job_log.open("ab", buffering=0) as output:
        output.write(LOG_OPENING)
        return subprocess.Popen(
            [sys.executable, "-m", "rainbow", "train", "--config", settings_file, "--run-dir", folder.path],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=working_dir if working_dir.is_dir() else None,
            env=environment,
            start_new_session=True,
        )


def _own_gpu(gpus: int) -> dict[str, str]:
    """Local workers are named 0, 1, 2, …, and take the GPUs in turn."""
    if not gpus:
        return {}
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    index = int(get_worker().name) % gpus
    return {"CUDA_VISIBLE_DEVICES": visible.split(",")[index] if visible else str(index)}


def _conclude(folder: RunFolder, exit_code: int) -> Outcome:
    if exit_code < 0:
        return Outcome(exit_code, f"killed by signal {-exit_code}")
    last_line = b"".join(last_lines(folder.job_log, 1)).decode(errors="replace")
    outcome = Outcome(exit_code, last_line.removeprefix("rainbow: ").removeprefix("error: "))
    if exit_code and not outcome.was_signalled and not folder.is_locked():
        # A run that is refused before it starts has recorded nothing for `rainbow status`.
        with suppress(OSError, BadInput):
            step = (folder.read_record() or {}).get("step", 0)
            folder.update_record(status="failed", error=outcome.message, step=step)
    return outcome
