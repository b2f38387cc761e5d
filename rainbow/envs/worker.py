"""An `EnvGroup` in a process of its own. Commands go over a socket, and frames through a shared mapping."""

import mmap
from contextlib import closing, suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import cv2
import numpy as np

from rainbow.envs.group import EnvGroup, table_dtype
from rainbow.envs.process import Child, answer
from rainbow.envs.source import EnvSource
from rainbow.errors import EnvFault, EnvRaised, RunFailure


class Worker(Child):
    """Send it the name of a method of `EnvGroup`, and the arguments."""

    def __init__(self, source: EnvSource, table_descriptor: int, rows: range, info_names: tuple[str, ...]) -> None:
        serve = partial(_serve, source, table_descriptor, rows, info_names)
        super().__init__("an environment worker", serve, (table_descriptor,))

    def send(self, *message: Any) -> None:
        with suppress(OSError):  # it has died, which `receive` reports
            self.connection.send(message)

    def receive(self) -> Any:
        """However a worker fails, only its episodes are lost."""
        try:
            return super().receive()
        except RunFailure as failure:
            raise EnvFault(str(failure)) from None


def _serve(
    source: EnvSource, table_descriptor: int, rows: range, info_names: tuple[str, ...], connection: Connection
) -> None:
    cv2.setNumThreads(1)
    table = np.frombuffer(mmap.mmap(table_descriptor, 0), table_dtype(source.spaces, info_names))
    with closing(EnvGroup(source, table, rows, info_names=info_names)) as group:
        while True:
            command, *arguments = connection.recv()
            try:
                reply = getattr(group, command)(*arguments)
            except (EnvFault, EnvRaised):
                raise
            except Exception as error:
                connection.send(RunFailure(f"an environment failed in {command}: {type(error).__name__}: {error}"))
            else:
                answer(connection, reply)
