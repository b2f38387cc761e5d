"""Many environments stepped together, here or in worker processes."""

import mmap
import os
import tempfile
from multiprocessing.connection import wait
from typing import IO, Any

import numpy as np

from rainbow.envs.group import IDLE, EnvGroup, table_dtype
from rainbow.envs.pictures import to_picture
from rainbow.envs.source import EnvSource
from rainbow.envs.worker import Worker


class EnvPool:
    """Each environment has its own generator, so the number of workers changes nothing but the speed."""

    resets_together = False

    def __init__(
        self, source: EnvSource, count: int, workers: int = 0, render: bool = False, info_names: tuple[str, ...] = ()
    ) -> None:
        dtype = table_dtype(source.spaces, info_names)
        self._local: EnvGroup | None = None
        self._workers: list[Worker] = []
        self._stepping: list[Worker] = []
        self._picture: np.ndarray | None = None
        if workers := min(workers, count):
            with _anonymous_file() as file:
                file.truncate(count * dtype.itemsize)
                self._table = np.frombuffer(mmap.mmap(file.fileno(), 0), dtype)
                self._workers = [
                    Worker(source, file.fileno(), range(first, count, workers), info_names) for first in range(workers)
                ]
        else:
            self._table = np.zeros(count, dtype)
            self._local = EnvGroup(source, self._table, range(count), render, info_names)
        self.frames = self._table["frame"]  # each one's newest, until the next `send`

    def reset(self, seeds: dict[int, int]) -> None:
        """Start a new episode in each of these rows, from its seed."""
        self._call("reset", seeds)

    def send(self, actions: np.ndarray, cuts: np.ndarray | bool = False) -> None:
        """Start a step, which cuts the episode off where `cuts` says. Workers play it while the caller goes on."""
        self._table["action"], self._table["cut"] = actions, cuts
        self._stepping = self._workers
        if self._workers and IDLE in actions:  # as near the end of an evaluation
            busy = np.unique(np.flatnonzero(actions != IDLE) % len(self._workers))
            self._stepping = [self._workers[index] for index in busy]
        for worker in self._stepping:
            worker.send("step")

    def busy_workers(self) -> int:
        """Between `send` and `collect`: how many have not finished the step."""
        if not self._stepping:
            return 0
        return len(self._stepping) - len(wait([worker.connection for worker in self._stepping], timeout=0))

    def collect(self) -> np.ndarray:
        """Finish the step. The result, rows of `table_dtype`, holds until the next `send`."""
        if self._local:
            self._local.step()
        for worker in self._stepping:
            worker.receive()
        return self._table

    def observation(self, row: int) -> Any:
        """The newest, as the environment gave it, in a pool with no workers. A game's is its frame."""
        assert self._local
        return getattr(self._local.envs[row], "observation", self.frames[row])

    def render(self) -> np.ndarray:
        """The first environment's screen, in a pool made with `render` and no workers."""
        assert self._local
        self._picture = to_picture(self._local.envs[0].render(), like=self._picture)  # a video has one size
        return self._picture

    def state_dict(self) -> dict[str, Any]:
        episodes = {row: state for reply in self._call("save") for row, state in reply.items()}
        return {"games": [episodes[row] for row in sorted(episodes)]}

    def load_state_dict(self, state: dict[str, Any]) -> str | None:
        """Continue the saved episodes, or return the reason why they need a `reset`."""
        reasons = [reason for reply in self._call("restore", state["games"]) for reason in reply.values()]
        return next(filter(None, reasons), None)

    def close(self) -> None:
        if self._local:
            self._local.close()
        for worker in self._workers:
            worker.close()
        self._local, self._workers, self._stepping = None, [], []

    def _call(self, command: str, *arguments: Any) -> list[Any]:
        if self._local:
            return [getattr(self._local, command)(*arguments)]
        for worker in self._workers:
            worker.send(command, *arguments)
        return [worker.receive() for worker in self._workers]


def _anonymous_file() -> IO[bytes]:
    """A file with no name, so that a killed run leaves nothing behind."""
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("rainbow-frames"), "rb+")
    return tempfile.TemporaryFile()
