"""What the benchmark scripts share."""

import platform
import re
import statistics
import time
from importlib import metadata
from pathlib import Path

from rainbow.config import EnvSettings
from rainbow.envs.source import EnvSource
from rainbow.training import machine
from rainbow.training.plan import make_plan
from rainbow.training.run import open_trainer
from rainbow.training.run_folder import RunFolder


def hardware():
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return {
        "cpu": model[1] if model else platform.processor(),
        "cores": machine.available_cores(),
        "python": platform.python_version(),
    } | {name: metadata.version(name) for name in ("torch", "numba", "ale-py")}


def median_seconds(work, repeats):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def start_trainer(config, resources):
    """The trainer that `rainbow train` would use. Nothing is written."""
    return open_trainer(make_plan(config, RunFolder(Path("unused")), EnvSource(config.part(EnvSettings))), resources)
