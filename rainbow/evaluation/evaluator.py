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
from rainbow.envs.group import IDLE
from rainbow.envs.source import EnvSource
from rainbow.envs.stacks import StackedPool
from rainbow.evaluation.episodes import Episode, episode_start
from rainbow.evaluation.protocol import Protocol
from rainbow.runs.records import Record

_MOST_EPISODES_AT_ONCE, _MOST_EPISODES_ON_A_GPU = 16, 128
_MOST_COPIES_OF_AN_ENV = 4  # a user's simulator may be heavy
_SECONDS_BETWEEN_LINES = 30  # a policy that stalls plays for minutes, which would look like a hang


def _how_far(protocol: Protocol, episodes: int, frames: int) -> str:
    if protocol.frame_budget:
        return f"evaluating: {episodes} episode(s) finished, {frames:,} of {protocol.frame_budget:,} frames played"
    return f"evaluating: {episodes} of {protocol.episodes} episode(s) finished, {frames:,} frames played"


def acts_on_a_gpu(device: torch.device) -> bool:
    return device.type == "cuda"


def episodes_at_once(source: EnvSource, protocol: Protocol, device: torch.device) -> int:
    # Under a budget, few enough that the episodes still in play when it runs out cannot much more than double it.
    wanted = protocol.frame_budget // source.settings.max_episode_frames
    most_episodes = _MOST_EPISODES_ON_A_GPU if acts_on_a_gpu(device) else _MOST_EPISODES_AT_ONCE
    most = most_episodes if source.settings.game else _MOST_COPIES_OF_AN_ENV
    return source.copies(max(1, min(most, wanted if protocol.frame_budget else protocol.episodes)))


class _GreedyPlay:
    """The policy's actions for some rows of `stacks`, as they then stand."""

    def __init__(self, policy: Policy, protocol: Protocol, stacks: np.ndarray) -> None:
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

    def choose(self, rows: list[int]) -> np.ndarray:
        if self._graph:
            return self._graph(self._stacks)[rows]
        with self._seeding.next():
            if self._loops:
                breakers = [self._breakers[row] for row in rows]
                return self._policy.choose_in_episodes(self._stacks[rows], breakers, self._noise)
            return self._policy.choose(self._stacks[rows], self._noise)


class Evaluator:
    """Every episode that starts is played to its end and counted, so short ones are not favoured."""

    def __init__(self, source: EnvSource, say: Callable[[str], None], workers: int = 0, render: bool = False) -> None:
        self._source, self._say, self._workers, self._render = source, say, workers, render
        self._pool: StackedPool | None = None

    def evaluate(
        self, policy: Policy, protocol: Protocol, before_step: Callable[[StackedPool], None] | None = None
    ) -> Record:
        rows = 1 if self._render else episodes_at_once(self._source, protocol, policy.device)
        pool, spaces = self._pool_with(rows, policy.header.network.history), self._source.spaces
        greedy = _GreedyPlay(policy, protocol, pool.stacks[:rows])
        playing: dict[int, tuple[int, np.random.Generator]] = {}  # row → the episode's number and its ε generator
        finished: dict[int, Episode] = {}  # by number
        frames = np.zeros(rows, int)
        finished_frames, said_at = 0, time.monotonic()
        while True:
            for row in range(rows):
                number = len(finished) + len(playing)
                if row not in playing and protocol.starts_another(number, finished_frames + int(frames.sum())):
                    seed, generator = episode_start(protocol.seed, number)
                    pool.reset({row: seed})
                    greedy.start_episode(row)
                    playing[row] = number, generator
            if not playing:
                return protocol.report(self._source.settings, [finished[number] for number in sorted(finished)])

            if time.monotonic() - said_at >= _SECONDS_BETWEEN_LINES:
                self._say(_how_far(protocol, len(finished), finished_frames + frames.sum()))
                said_at = time.monotonic()
            if before_step:
                before_step(pool)
            actions = np.full(len(pool.stacks), IDLE)
            for (row, (_, generator)), action in zip(playing.items(), greedy.choose(list(playing)), strict=True):
                if generator.random() < protocol.epsilon:
                    action = spaces.layout.random_action(pool.stacks[row], spaces.action_count, generator)
                actions[row] = action
            pool.send(actions)
            outcomes = pool.collect()
            for row in list(playing):
                outcome = outcomes[row]
                frames[row] = outcome["episode_frames"]
                if outcome["terminated"] or outcome["truncated"]:
                    finished[playing.pop(row)[0]] = Episode(*outcome[["score", "truncated", "episode_frames"]].item())
                    finished_frames += frames[row].item()
                    frames[row] = 0

    def close(self) -> None:
        if self._pool:
            self._pool.close()
            self._pool = None

    def _pool_with(self, rows: int, history: int) -> StackedPool:
        if self._pool is None or len(self._pool.stacks) < rows:  # kept, as loading a ROM costs hundreds of steps
            self.close()
            self._pool = StackedPool(self._source, rows, history, self._workers, self._render)
        return self._pool
