"""`rainbow`, which sends itself a signal at a chosen moment, and takes a checkpoint every 70 steps.

python -m tests.training.sabotage SIGNAL MOMENT COUNT train ...
"""

import itertools
import os
import signal
import sys
from pathlib import Path

from rainbow.cli.main import main
from rainbow.envs.pool import EnvPool
from rainbow.evaluation.processes import EvaluationProcesses
from rainbow.runs.folder import RunFolder
from rainbow.runs.logs import Logs
from rainbow.training import run

CHECKPOINT_STEPS = 70
# The function that the signal comes before, and which of its calls count.
MOMENTS = {
    "step": (EnvPool, "collect", lambda _: sys._getframe(3).f_code.co_name == "play_round"),
    "evaluation": (EnvPool, "collect", lambda _: sys._getframe(2).f_code.co_name == "evaluate"),
    "backlog-full": (  # training waits, and a process is at work
        EvaluationProcesses,
        "collect",
        lambda processes: processes._playing and sys._getframe(4).f_code.co_name == "shorten_to",
    ),
    "between-logs": (Logs, "_write_scalars", lambda *_: True),
    "chunk": (Path, "replace", lambda _, target: target.name.startswith("frames")),
    "checkpoint": (Path, "replace", lambda _, target: target.name.startswith("checkpoint")),
    "policy": (Path, "replace", lambda _, target: target.name.startswith("policy")),
    "config": (Path, "replace", lambda _, target: target.name == "config.toml"),
    "clean-up": (Path, "unlink", lambda path, **_: path.name.startswith(("checkpoint", "frames"))),
    "done": (RunFolder, "update_record", lambda _, **changes: changes.get("status") == "done"),
}

if __name__ == "__main__":
    signal_name, moment, count, *arguments = sys.argv[1:]
    owner, name, counts = MOMENTS[moment]
    original, calls = getattr(owner, name), itertools.count(1)

    def sabotaged(*args, **kwargs):
        if counts(*args, **kwargs) and next(calls) == int(count):
            os.kill(os.getpid(), getattr(signal, signal_name))
        return original(*args, **kwargs)

    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests themselves may run under `nohup`
    setattr(owner, name, sabotaged)
    run.MOST_UNSAVED_STEPS = CHECKPOINT_STEPS
    sys.exit(main(arguments))
