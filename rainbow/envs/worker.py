"""An `EnvGroup` in a process of its own. Commands go over a socket, and frames through a shared mapping.

The worker is a fresh interpreter, not a `multiprocessing` child: that would import the user's main module,
and torch with it. It ends when its socket closes, so it cannot outlive the parent, however the parent dies.
"""

import mmap
import os
import signal
import subprocess
import sys
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import cloudpickle
import cv2
import numpy as np

from rainbow.envs.group import EnvGroup, table_dtype
from rainbow.envs.source import EnvSource
from rainbow.errors import RunFailure


def child_environment() -> dict[str, str]:
    """The variables with which a Python child finds the same modules as this process."""
    paths = [str(Path(__file__).parents[2])] if "site-packages" not in __file__ else []
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths + [path or str(Path.cwd()) for path in sys.path])}


class Worker:
    def __init__(self, source: EnvSource, table_descriptor: int, rows: range) -> None:
        self._connection, remote = Pipe()
        with remote:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(remote.fileno()), str(table_descriptor)],
                pass_fds=(remote.fileno(), table_descriptor),
                env=child_environment() | {"OPENBLAS_NUM_THREADS": "1"},
                stdin=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C is for the parent, which still needs the games to save them
            )
        self._connection.send_bytes(cloudpickle.dumps((source, rows)))

    def send(self, command: str, *arguments: Any) -> None:
        try:
            self._connection.send((command, arguments))
        except OSError:
            raise self._death() from None

    def receive(self) -> Any:
        try:
            reply = self._connection.recv()
        except (EOFError, OSError):
            raise self._death() from None
        if isinstance(reply, RunFailure):
            raise reply
        return reply

    def close(self) -> None:
        self._connection.close()
        try:
            self._process.wait(timeout=2)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _death(self) -> RunFailure:
        self.close()
        return RunFailure(f"an environment worker (process {self._process.pid}) died with code {self._process.poll()}")


def _serve(connection: Connection, table_descriptor: int) -> None:
    # Batch schedulers signal every process of a job.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)
    cv2.setNumThreads(1)
    source, rows = connection.recv()
    group = EnvGroup(source, np.frombuffer(mmap.mmap(table_descriptor, 0), table_dtype(source.spaces)), rows)
    try:
        while True:
            command, arguments = connection.recv()
            try:
                reply = getattr(group, command)(*arguments)
            except Exception as error:
                reply = RunFailure(f"an environment failed in {command}: {type(error).__name__}: {error}")
            connection.send(reply)
    except (EOFError, ConnectionError):
        group.close()


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])), int(sys.argv[2]))
