"""What this process may really use: cores, RAM and disk, within a container's or batch job's limits."""

import json
import math
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
JOB_LIMITS = "RAINBOW_JOB_LIMITS"  # set for a sweep's job: its share of the machine, as `Limits` in JSON
_MOST_DEFAULT_THREADS = 4


class Limits(NamedTuple):
    cores: int = sys.maxsize
    ram: int = sys.maxsize  # bytes
    gpu_memory: int = sys.maxsize


def job_limits() -> Limits:
    return Limits(*json.loads(os.environ.get(JOB_LIMITS, "[]")))


@contextmanager
def limited_to(limits: Limits) -> Iterator[None]:
    """To plan here as a job would."""
    os.environ[JOB_LIMITS] = json.dumps(limits)
    try:
        yield
    finally:
        del os.environ[JOB_LIMITS]


def available_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for folder in _cgroups("cpu"):
        quota = _numbers(folder / "cpu.max") or _numbers(folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us")
        if len(quota) == 2 and quota[0] > 0:
            cores = min(cores, math.ceil(quota[0] / quota[1]))
    return min(cores, job_limits().cores)


def default_threads(cores: int = 0) -> int:
    return min(cores or available_cores(), _MOST_DEFAULT_THREADS)


def available_ram() -> int:
    """Bytes that this process can grow to."""
    limits = [psutil.virtual_memory().available + resident_ram(), job_limits().ram]
    for folder in _cgroups("memory"):
        limits += _numbers(folder / "memory.max") + _numbers(folder / "memory.limit_in_bytes")
    if sys.platform == "linux":  # as `ulimit -v` and `ulimit -d` set them
        process = psutil.Process()
        used = process.memory_info()
        for kind, counted in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (cap := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                limits.append(cap - counted + used.rss)
    return min(limits)


def available_disk(path: Path) -> int:
    path = path.absolute()
    return shutil.disk_usage(next(folder for folder in (path, *path.parents) if folder.exists())).free


def resident_ram() -> int:
    return psutil.Process().memory_info().rss


def _cgroups(controller: str) -> list[Path]:
    """This process's control groups, of either version, and all above them: any of them may set a limit."""
    folders = []
    for line in CGROUP_MEMBERSHIP.read_text().splitlines() if CGROUP_MEMBERSHIP.exists() else []:
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            folders += [CGROUP_ROOT / (controllers and controller) / each for each in (group, *group.parents)]
    return folders


def _numbers(*paths: Path) -> list[int]:
    """The numbers in these files; none if one is missing or says "max"."""
    try:
        return [int(word) for path in paths for word in path.read_text().split()]
    except (OSError, ValueError):
        return []
