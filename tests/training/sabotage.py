"""`rainbow` in another process, which sends itself a signal at a chosen moment, and takes a checkpoint every 70 steps.

Each such process is forked from a server that has done the imports, which take longer than a tiny run.
"""

import itertools
import multiprocessing
import os
import signal
import sys
from pathlib import Path
from typing import NamedTuple

from rainbow.cli.main import main
from rainbow.envs.pool import EnvPool
from rainbow.envs.process_pool import ProcessPool
from rainbow.runs.folder import RunFolder
from rainbow.runs.logs import Logs
from rainbow.training import run

CHECKPOINT_STEPS = 70
# The function that the signal comes before, and which of its calls count.
MOMENTS = {
    "step": (EnvPool, "collect", lambda _: sys._getframe(3).f_code.co_name == "play_round"),
    "evaluation": (EnvPool, "collect", lambda _: sys._getframe(3).f_code.co_name == "play_episodes"),
    "backlog-full": (  # training waits, and a process is at work
        ProcessPool,
        "collect",
        lambda processes: processes._busy and sys._getframe(4).f_code.co_name == "shorten_to",
    ),
    "between-logs": (Logs, "_write_scalars", lambda *_: True),
    "chunk": (Path, "replace", lambda _, target: target.name.startswith("frames")),
    "checkpoint": (Path, "replace", lambda _, target: target.name.startswith("checkpoint")),
    "policy": (Path, "replace", lambda _, target: target.name.startswith("policy")),
    "config": (Path, "replace", lambda _, target: target.name == "config.toml"),
    "clean-up": (Path, "unlink", lambda path, **_: path.name.startswith(("checkpoint", "frames"))),
    "done": (RunFolder, "update_record", lambda _, **changes: changes.get("status") == "done"),
}
_PRELOADED = [
    __name__,
    "rainbow.training.launch",
    "rainbow.training.planning.plan",
    "numba.np.arraymath",  # Numba and torch import these two only once a run has begun
    "torch.fx.experimental.symbolic_shapes",
]
_TIMEOUT_SECONDS = 300


class Ended(NamedTuple):
    returncode: int
    stderr: str


def sabotaged(signal_name, moment, count, arguments):
    """The signal comes at the `count`th `moment`. Returns once the process and all that share its stderr are gone."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    reader, writer = context.Pipe(duplex=False)
    process = context.Process(target=_run, args=(writer, signal_name, moment, count, list(map(str, arguments))))
    with writer:
        process.start()
    said = b""
    try:
        while True:
            assert reader.poll(_TIMEOUT_SECONDS), "the run hangs"
            if not (more := os.read(reader.fileno(), 4096)):
                break
            said += more
        process.join(_TIMEOUT_SECONDS)
        return Ended(process.exitcode, said.decode())
    finally:
        process.kill()
        reader.close()


def _run(stderr, signal_name, moment, count, arguments):
    owner, name, counts = MOMENTS[moment]
    original, calls = getattr(owner, name), itertools.count(1)

    def signal_first(*args, **kwargs):
        if counts(*args, **kwargs) and next(calls) == count:
            os.kill(os.getpid(), getattr(signal, signal_name))
        return original(*args, **kwargs)

    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.dup2(stderr.fileno(), 2)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests themselves may run under `nohup`
    setattr(owner, name, signal_first)
    run.MOST_UNSAVED_STEPS = CHECKPOINT_STEPS
    sys.exit(main(arguments))
