"""The stacks that a policy sees: [count, history, *frame_shape], oldest frame first, with zeros before an episode."""

import numpy as np

from rainbow.envs.pool import EnvPool
from rainbow.envs.source import EnvSource
from rainbow.envs.vector_pool import VectorPool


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


class StackedPool:
    """A pool that keeps its `stacks`, for playing. Episodes are started in its first `rows`."""

    def __init__(self, source: EnvSource, count: int, history: int, workers: int = 0, render: bool = False) -> None:
        is_vector = source.spaces.vector_copies is not None and not render
        self._pool = pool = VectorPool(source, count) if is_vector else EnvPool(source, count, workers, render)
        self.spaces, self.rows, self.resets_together = source.spaces, len(pool.frames), pool.resets_together
        self.send, self.observation, self.close = pool.send, pool.observation, pool.close
        self.stacks = first_stacks(pool.frames, history)
        self.score_so_far: float | None = None  # of the first row's episode; None before its first step

    def reset(self, seeds: dict[int, int]) -> None:
        self._pool.reset(seeds)
        rows = slice(None) if self.resets_together else list(seeds)
        self.stacks[rows] = first_stacks(self._pool.frames[rows], self.stacks.shape[1])

    def collect(self) -> np.ndarray:
        push(self.stacks, outcomes := self._pool.collect())
        self.score_so_far = None if have_ended(outcomes[:1]).item() else outcomes["score"][0].item()
        return outcomes

    def render(self) -> np.ndarray:
        assert isinstance(self._pool, EnvPool)
        return self._pool.render()
