"""A function in a process of its own, which talks to its parent over a socket.

The child is a fresh interpreter, not a `multiprocessing` child: that would import the user's main module,
and torch with it. It ends when its socket closes, so it cannot outlive the parent, however the parent dies.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import cloudpickle

from rainbow.envs import meter
from rainbow.envs.faults import pack_error
from rainbow.errors import BadInput, EnvFault, EnvRaised, RunFailure

_CLOSE_SECONDS = 2


def child_environment() -> dict[str, str]:
    """The variables with which a Python child finds the same modules as this process."""
    paths = [str(Path(__file__).parents[2])] if "site-packages" not in __file__ else []
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths + [path or str(Path.cwd()) for path in sys.path])}


def pickle_code(value: object) -> bytes:
    """For a child, which cannot import the user's script."""
    # Under `multiprocessing` the script has another name than `__main__`, and would be taken for importable.
    cloudpickle.register_pickle_by_value(sys.modules["__main__"])
    return cloudpickle.dumps(value)


class Child:
    """`name` opens its errors. `serve` runs there, with the other end of `connection` and these open files."""

    def __init__(self, name: str, serve: Callable[[Connection], None], descriptors: tuple[int, ...] = ()) -> None:
        self._name = name
        self.connection, remote = Pipe()
        with remote:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(remote.fileno()), name],
                pass_fds=(remote.fileno(), *descriptors),
                env=child_environment() | {"OPENBLAS_NUM_THREADS": "1"},
                stdin=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C is for the parent, which still needs the episodes to save them
            )
        self.connection.send_bytes(pickle_code(serve))

    def send(self, *message: Any) -> None:
        try:
            self.connection.send(message)
        except OSError:
            raise self._death() from None

    def receive(self) -> Any:
        try:
            reply = self.connection.recv()
        except (EOFError, OSError):
            raise self._death() from None
        if isinstance(reply, BadInput | RunFailure | EnvRaised):
            raise reply
        meter.add(reply[1])
        return reply[0]

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        self.connection.close()
        try:
            self._process.wait(timeout=_CLOSE_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _death(self) -> RunFailure:
        self.close()
        return RunFailure(f"{self._name} (process {self._process.pid}) died with code {self._process.poll()}")


def answer(connection: Connection, value: Any) -> None:
    """In a child: what its parent's `receive` returns."""
    connection.send((value, meter.take()))


def _main(connection: Connection, name: str) -> None:
    # Batch schedulers signal every process of a job. This comes before the slow imports, which `recv` sets off.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, args=(os.getppid(),), daemon=True).start()
    try:
        serve = connection.recv()
        serve(connection)
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        failure = RunFailure(f"{name} failed: {type(error).__name__}: {first_line}")
        with suppress(EOFError, ConnectionError):  # the usual end: the parent has hung up
            connection.send_bytes(pack_error(error if isinstance(error, EnvFault | EnvRaised) else failure))
            while True:  # or the parent's next message would find a dead process, and never learn why
                connection.recv_bytes()


def _end_with_parent(parent_id: int) -> None:
    """A child whose environment hangs would never see its socket close."""
    while os.getppid() == parent_id:
        time.sleep(_CLOSE_SECONDS)
    time.sleep(_CLOSE_SECONDS)
    os._exit(1)


if __name__ == "__main__":
    _main(Connection(int(sys.argv[1])), sys.argv[2])
