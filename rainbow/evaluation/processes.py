"""Processes that evaluate snapshots. Each plays one at a time, on one thread, with its episodes in the same process."""

import pickle
import sys
from contextlib import closing
from functools import partial
from multiprocessing.connection import Connection, wait

import cv2
import torch

from rainbow.agent.policy_file import PolicyFile
from rainbow.backends.devices import torch_set_up
from rainbow.envs.process import Child, pickle_code
from rainbow.envs.source import EnvSource
from rainbow.envs.stacks import StackedPool
from rainbow.evaluation.evaluator import Evaluator
from rainbow.evaluation.protocol import Protocol
from rainbow.evaluation.snapshots import to_policy
from rainbow.runs.records import Record
from rainbow.settings.config import Config
from rainbow.settings.parts import Parts


def pack_code(source: EnvSource, parts: Parts) -> bytes:
    """What playing needs of the user's code. It comes from the running program, and is never stored."""
    return pickle_code((source, {name: parts[name] for name in parts.keys() & {"torso", "head"}}))


class EvaluationProcesses:
    """Up to `most` of them, each started when a snapshot would otherwise have to wait."""

    def __init__(self, most: int, code: bytes, device: torch.device, config: Config) -> None:
        self._most = most
        self._serve = partial(_serve, code, device, config.deterministic)
        self._starting: list[Child] = []
        self._idle: list[Child] = []
        self._playing: dict[Child, int] = {}  # → the step of its snapshot

    def hand_out(self, snapshots: list[tuple[PolicyFile, Protocol]]) -> None:
        """Give the first of these that are not being played to the idle processes, and start others for the rest."""
        waiting = [each for each in snapshots if each[0].header.step not in self._playing.values()]
        # One that is still starting would not read its snapshot for seconds, and training would stand still.
        while waiting and self._idle:
            snapshot, protocol = waiting.pop(0)
            self._idle[-1].send(snapshot, protocol)
            self._playing[self._idle.pop()] = snapshot.header.step
        while len(self._starting) < len(waiting) and len(self._children()) < self._most:
            self._starting.append(Child("an evaluation process", self._serve))

    def collect(self) -> dict[int, Record]:
        """The evaluations that have ended, by step. Raises `RunFailure` if a process has died or failed."""
        children = self._children()
        ready = wait([child.connection for child in children], timeout=0)
        evaluations = {}
        for child in children:
            if child.connection in ready:
                reply = child.receive()
                if child in self._playing:
                    evaluations[self._playing.pop(child)] = reply
                else:
                    self._starting.remove(child)
                self._idle.append(child)
        return evaluations

    def close(self) -> None:
        for child in self._starting:  # deaf until its imports are done, and with nothing to clean up
            child.kill()
        for child in self._children():  # first, so that they all end at once
            child.connection.close()
        for child in self._children():
            child.close()

    def _children(self) -> list[Child]:
        return [*self._starting, *self._idle, *self._playing]


def _serve(code: bytes, device: torch.device, deterministic: bool, connection: Connection) -> None:
    def end_if_hung_up(_: StackedPool) -> None:
        if connection.poll():  # the parent sends nothing during an evaluation
            raise EOFError

    sys.path.append("")  # a part's module is also looked for in the current folder
    source, parts = pickle.loads(code)
    cv2.setNumThreads(1)
    with torch_set_up(device, 1, deterministic), closing(Evaluator(source, say=lambda line: None)) as evaluator:
        connection.send("ready")
        while True:
            snapshot, protocol = connection.recv()
            connection.send(evaluator.evaluate(to_policy(snapshot, device, parts), protocol, end_if_hung_up))
