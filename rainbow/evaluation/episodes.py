"""One episode of an evaluation, played without a network: by a rule, at random, or with one action held."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rainbow.digests import derive_seed
from rainbow.envs.inspection import Spaces
from rainbow.envs.source import Env


class Episode(NamedTuple):
    score: float
    was_cut: bool
    frames: int


def episode_start(seed: int, number: int) -> tuple[int, np.random.Generator]:
    """The environment's seed, and the generator of ε. Whoever plays that episode gets the same."""
    return derive_seed(seed, "game", number), np.random.default_rng(derive_seed(seed, "epsilon", number))


def play_episode(
    env: Env, spaces: Spaces, choose: Callable[[np.ndarray], int | None], epsilon: float, seed: int, number: int
) -> Episode:
    """`choose` gets each frame. A random action stands in with chance `epsilon`, and wherever it gives None."""
    env_seed, generator = episode_start(seed, number)
    (frame, info), score, terminated, truncated = env.reset(seed=env_seed), 0.0, False, False
    while not (terminated or truncated):
        action = choose(frame)
        if generator.random() < epsilon or action is None:
            action = spaces.layout.random_action(frame[None], spaces.action_count, generator)
        frame, reward, terminated, truncated, info = env.step(action)
        score += info.get("bare_reward", reward)
    return Episode(score, truncated, info["episode_frames"])
