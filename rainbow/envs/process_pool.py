"""Processes that take tasks in turn. Each is started when a task would otherwise have to wait."""

import operator
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, nullcontext
from functools import partial
from multiprocessing.connection import Connection, wait
from typing import Any

import cloudpickle

from rainbow.envs.process import Child, answer, pickle_code
from rainbow.errors import BadInput

Worker = Callable[[], AbstractContextManager[Callable[..., Any]]]  # it gives the function that a task's arguments go to
_POLL_SECONDS = 1


class ProcessPool:
    def __init__(self, name: str, most: int, worker: Worker) -> None:
        self._start, self._most = partial(Child, name, partial(_serve, worker)), most
        self._starting: list[Child] = []
        self._idle: list[Child] = []
        self._busy: dict[Child, int] = {}  # → the key of its task

    def hand_out(self, unfinished: Mapping[int, tuple]) -> None:
        """Give the first of these tasks that are not under way to the idle processes, and start others for the rest."""
        waiting = [key for key in unfinished if key not in self._busy.values()]
        # One that is still starting would not read its task for seconds, and the caller would stand still.
        while waiting and self._idle:
            self._idle[-1].send(pickle_code(unfinished[waiting[0]]))
            self._busy[self._idle.pop()] = waiting.pop(0)
        while len(self._starting) < len(waiting) and len(self._children()) < self._most:
            self._starting.append(self._start())

    def collect(self, timeout: float = 0) -> dict[int, Any]:
        """The results that have come, by key. Raises `RunFailure` if a process has died or failed."""
        ready, results = wait([child.connection for child in self._children()], timeout), {}
        for child in [each for each in self._children() if each.connection in ready]:
            reply = child.receive()
            if child in self._busy:
                results[self._busy.pop(child)] = reply
            else:
                self._starting.remove(child)
            self._idle.append(child)
        return results

    def close(self) -> None:
        for child in [*self._starting, *self._busy]:  # these would not listen for a long time
            child.kill()
        for child in self._children():
            child.close()

    def _children(self) -> list[Child]:
        return [*self._starting, *self._idle, *self._busy]


def in_processes(
    tasks: list[Callable[[], Any]], count: int, while_waiting: Callable[[], None] = lambda: None
) -> Iterator[tuple[int, Any]]:
    """Each task's index and result, as it ends. With a `count` of 1, they run here. `while_waiting` may raise."""
    if count <= 1 or os.name != "posix":
        yield from ((index, task()) for index, task in enumerate(tasks))
        return
    unfinished = {index: (task,) for index, task in enumerate(tasks)}
    with closing(ProcessPool("a worker process", count, lambda: nullcontext(operator.call))) as pool:
        while unfinished:
            pool.hand_out(unfinished)
            while_waiting()
            for index, result in pool.collect(_POLL_SECONDS).items():
                del unfinished[index]
                yield index, result


def _serve(worker: Worker, connection: Connection) -> None:
    with worker() as work:
        answer(connection, "ready")
        while True:
            try:
                answer(connection, work(*cloudpickle.loads(*connection.recv())))
            except BadInput as error:
                connection.send(error)
