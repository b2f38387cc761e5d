"""Playing whole episodes with a policy, several at a time, apart from training's emulators and generators."""

import time
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import torch

from rainbow.agent.loops import LoopBreaker
from rainbow.agent.policy import Policy
from rainbow.agent.seeding import Seeding
from rainbow.backends.cuda.playing import acting_graph
from rainbow.digests import derive_seed
from rainbow.envs.source import EnvSource
from rainbow.envs.stacks import StackedPool
from rainbow.evaluation.episodes import play_episodes
from rainbow.evaluation.logged_actions import action_indices
from rainbow.evaluation.protocol import Protocol
from rainbow.runs.records import Record

_MOST_EPISODES_AT_ONCE, _MOST_EPISODES_ON_A_GPU = 16, 128
_SECONDS_BETWEEN_LINES = 30  # a policy that stalls plays for minutes, which would look like a hang


def _how_far(protocol: Protocol, episodes: int, frames: int) -> str:
    if protocol.frame_budget:
        return f"evaluating: {episodes} episode(s) finished, {frames:,} of {protocol.frame_budget:,} frames played"
    return f"evaluating: {episodes} of {protocol.episodes} episode(s) finished, {frames:,} frames played"


def acts_on_a_gpu(device: torch.device) -> bool:
    return device.type == "cuda"


def episodes_at_once(source: EnvSource, protocol: Protocol, device: torch.device) -> int:
    return protocol.episodes_at_once(
        source, _MOST_EPISODES_ON_A_GPU if acts_on_a_gpu(device) else _MOST_EPISODES_AT_ONCE
    )


class _GreedyPlay:
    """The policy's actions for some rows of `stacks`, as they then stand."""

    def __init__(self, policy: Policy, protocol: Protocol, stacks: np.ndarray, indices: np.ndarray) -> None:
        """`indices` are the environment's for the policy's actions."""
        self._indices = indices
        self._policy, self._stacks, self._loops = policy, stacks, policy.header.loops
        own_parts = policy.header.network.own_parts  # which may draw numbers even in eval mode
        self._noise = np.random.default_rng(derive_seed(protocol.seed, "noise")) if protocol.noise else None
        self._seeding = Seeding(derive_seed(protocol.seed, "torso") if own_parts else None, policy.device)
        self._breakers: dict[int, LoopBreaker] = {}
        self._graph = None
        if acts_on_a_gpu(policy.device) and not (own_parts or protocol.noise or self._loops):
            with suppress(RuntimeError):  # no graph can be made here
                self._graph = acting_graph(policy.network, stacks)

    def start_episode(self, row: int) -> None:
        if self._loops:
            self._breakers[row] = LoopBreaker(self._loops)

    def choose(self, rows: list[int]) -> list[int]:
        return self._indices[self._best(rows)].tolist()

    def _best(self, rows: list[int]) -> np.ndarray:
        if self._graph:
            return self._graph(self._stacks)[rows]
        with self._seeding.next():
            if self._loops:
                breakers = [self._breakers[row] for row in rows]
                return self._policy.choose_in_episodes(self._stacks[rows], breakers, self._noise)
            return self._policy.choose(self._stacks[rows], self._noise)


class Evaluator:
    def __init__(self, source: EnvSource, say: Callable[[str], None], workers: int = 0, render: bool = False) -> None:
        self._source, self._say, self._workers, self._render = source, say, workers, render
        self._pool: StackedPool | None = None

    def evaluate(
        self, policy: Policy, protocol: Protocol, before_step: Callable[[StackedPool], None] | None = None
    ) -> Record:
        rows = 1 if self._render else episodes_at_once(self._source, protocol, policy.device)
        pool, said_at = self._pool_with(rows, policy.header.network.history), time.monotonic()
        indices = action_indices(policy.header, self._source)

        def look(episodes: int, frames: int) -> None:
            nonlocal said_at
            if time.monotonic() - said_at >= _SECONDS_BETWEEN_LINES:
                self._say(_how_far(protocol, episodes, frames))
                said_at = time.monotonic()
            if before_step:
                before_step(pool)

        greedy = _GreedyPlay(policy, protocol, pool.stacks[:rows], indices)
        episodes = play_episodes(pool, greedy, protocol.epsilon, protocol.seed, protocol.starts_another, 0, look)
        return protocol.report(self._source.settings, episodes)

    def close(self) -> None:
        if self._pool:
            self._pool.close()
            self._pool = None

    def _pool_with(self, rows: int, history: int) -> StackedPool:
        """It is kept, as loading a ROM costs hundreds of steps. A vector environment's episodes depend on its size."""
        if self._pool is None or len(self._pool.stacks) < rows or self._pool.resets_together:
            self.close()
            self._pool = StackedPool(self._source, rows, history, self._workers, self._render)
        self._pool.rows = rows
        return self._pool
