"""The stacks that a policy sees: [count, history, *frame_shape], oldest frame first, with zeros before an episode."""

import numpy as np

from rainbow.envs.pool import EnvPool
from rainbow.envs.source import EnvSource


def have_ended(outcomes: np.ndarray) -> np.ndarray:
    return outcomes["terminated"] | outcomes["truncated"]


def first_stacks(frames: np.ndarray, history: int) -> np.ndarray:
    stacks = np.zeros((len(frames), history, *frames.shape[1:]), frames.dtype)
    stacks[:, -1] = frames
    return stacks


def push(stacks: np.ndarray, outcomes: np.ndarray) -> None:
    """Move the stacks on by a step, in place."""
    # One move for all. What it brings from the next environment into each newest frame is replaced below.
    values, frame_size = stacks.reshape(-1), stacks[0, 0].size
    values[:-frame_size] = values[frame_size:]
    stacks[have_ended(outcomes)] = 0
    stacks[:, -1] = outcomes["frame"]


class StackedPool(EnvPool):
    """A pool that keeps its `stacks`, for playing a policy."""

    def __init__(self, source: EnvSource, count: int, history: int, workers: int = 0, render: bool = False) -> None:
        super().__init__(source, count, workers, render)
        self.stacks = first_stacks(self.frames, history)

    def reset(self, seeds: dict[int, int]) -> None:
        super().reset(seeds)
        self.stacks[list(seeds)] = first_stacks(self.frames[list(seeds)], self.stacks.shape[1])

    def collect(self) -> np.ndarray:
        push(self.stacks, outcomes := super().collect())
        return outcomes
