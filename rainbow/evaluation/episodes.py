"""Playing whole episodes, whoever chooses the actions: a policy, a rule or a baseline.

Every episode that counts is played from its own reset to its end, so short ones are not favoured.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from rainbow.digests import derive_seed
from rainbow.envs.group import IDLE
from rainbow.envs.stacks import StackedPool, have_ended

AT_RANDOM = -2  # in place of an action


class Episode(NamedTuple):
    score: float
    was_cut: bool
    frames: int


class Chooser(Protocol):
    def start_episode(self, row: int) -> None: ...

    def choose(self, rows: list[int]) -> list[int]:
        """An action for each of these rows of the pool."""


def play_episodes(
    pool: StackedPool,
    chooser: Chooser,
    epsilon: float,
    seed: int,
    starts_another: Callable[[int, int], bool],
    first: int = 0,
    before_step: Callable[[int, int], None] = lambda episodes, frames: None,
) -> list[Episode]:
    """Those numbered from `first`. Whoever plays a number gets the same start, and the same draws for ε.

    `starts_another` is told how many episodes have begun, and `before_step` how many have ended; and both, the frames.
    """
    playing: dict[int, tuple[int, np.random.Generator]] = {}  # row → the episode's number, and its draws
    finished: dict[int, Episode] = {}  # by number
    frames, finished_frames, spaces = np.zeros(pool.rows, int), 0, pool.spaces
    while True:
        seeds, played = {}, finished_frames + frames.sum().item()
        for row in range(0 if playing and pool.resets_together else pool.rows):
            if row not in playing:
                if not starts_another(len(finished) + len(playing), played):
                    break
                number = first + len(finished) + len(playing)
                seeds[row] = derive_seed(seed, "game", number)
                playing[row] = number, np.random.default_rng(derive_seed(seed, "epsilon", number))
                chooser.start_episode(row)
        if not playing:
            return [finished[number] for number in sorted(finished)]
        if seeds:
            pool.reset(seeds)

        before_step(len(finished), played)
        actions, rows = np.full(len(pool.stacks), IDLE), list(playing)
        actions[rows] = [
            spaces.layout.random_action(pool.stacks[row], spaces.action_count, generator)
            if generator.random() < epsilon or action == AT_RANDOM
            else action
            for (row, (_, generator)), action in zip(playing.items(), chooser.choose(rows), strict=True)
        ]
        pool.send(actions)
        outcomes = pool.collect()
        frames[rows] = outcomes["episode_frames"][rows]
        for row in playing.keys() & np.flatnonzero(have_ended(outcomes)).tolist():
            episode = Episode(*outcomes[row][["score", "truncated", "episode_frames"]].item())
            finished[playing.pop(row)[0]], frames[row] = episode, 0
            finished_frames += episode.frames
