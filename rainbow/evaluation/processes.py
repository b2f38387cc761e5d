"""What a process needs to evaluate snapshots. It plays one at a time, on one thread, with its episodes in it."""

import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import cv2
import torch

from rainbow.agent.policy_file import PolicyFile
from rainbow.backends.devices import torch_set_up
from rainbow.envs.process import pickle_code
from rainbow.envs.source import EnvSource
from rainbow.evaluation.evaluator import Evaluator
from rainbow.evaluation.protocol import Protocol
from rainbow.evaluation.snapshots import to_policy
from rainbow.runs.records import Record
from rainbow.settings.parts import Parts


def pack_code(source: EnvSource, parts: Parts) -> bytes:
    """What playing needs of the user's code. It comes from the running program, and is never stored."""
    return pickle_code((source, {name: parts[name] for name in parts.keys() & {"torso", "head"}}))


@contextmanager
def evaluating(
    code: bytes, device: torch.device, deterministic: bool
) -> Iterator[Callable[[PolicyFile, Protocol], Record]]:
    sys.path.append("")  # a part's module is also looked for in the current folder
    source, parts = pickle.loads(code)
    cv2.setNumThreads(1)
    with torch_set_up(device, 1, deterministic), closing(Evaluator(source, say=lambda line: None)) as evaluator:
        yield lambda snapshot, protocol: evaluator.evaluate(to_policy(snapshot, device, parts), protocol)
