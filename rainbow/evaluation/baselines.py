"""What no learning scores: random play, and the best single action held for a whole game."""

from collections.abc import Callable
from contextlib import closing
from statistics import fmean
from typing import Any

import numpy as np

from rainbow.envs.source import Env, EnvSource
from rainbow.seeds import derive_seed

_USUAL_EPISODES, _MOST_EPISODES = 10, 30
_FINALISTS = 3
_MOST_ACTIONS = 64  # with more, holding one is no strategy, and trying each would take too long


def baseline_episodes(evaluated_episodes: int) -> int:
    """As many as the policy played, within reason. Under a budget of frames, `evaluated_episodes` is 0."""
    return min(evaluated_episodes or _USUAL_EPISODES, _MOST_EPISODES)


def measure_baselines(
    source: EnvSource,
    epsilon: float,
    episodes: int = _USUAL_EPISODES,
    seed: int = 0,
    before_game: Callable[[], None] = lambda: None,
) -> dict[str, Any]:
    """Each action is held for one game, and the best three for all. The games are an evaluation's with `seed`."""
    names = source.spaces.action_names
    with closing(source.make()) as env:

        def score(action: int | None, number: int) -> float:
            before_game()
            return _play(source, env, action, epsilon, seed, number)

        first = {action: score(action, 0) for action in range(len(names)) if len(names) <= _MOST_ACTIONS}
        finalists = sorted(first, key=lambda action: -first[action])[:_FINALISTS]
        held = {
            names[action]: fmean([first[action], *(score(action, number) for number in range(1, episodes))])
            for action in finalists
        }
        random = fmean(score(None, number) for number in range(episodes))
    best = max(held, key=held.__getitem__, default=None)
    return {"episodes": episodes, "random": random, "held": None if best is None else held[best], "held_action": best}


def _play(source: EnvSource, env: Env, held: int | None, epsilon: float, seed: int, number: int) -> float:
    """A random action stands in for the held one with chance `epsilon`, and wherever a mask forbids it."""
    layout, action_count = source.spaces.layout, source.spaces.action_count
    generator = np.random.default_rng(derive_seed(seed, "epsilon", number))
    frame, _ = env.reset(seed=derive_seed(seed, "game", number))
    score, has_ended = 0.0, False
    while not has_ended:
        action, allowed = held, layout.allowed(frame[None])
        if generator.random() < epsilon or action is None or (allowed is not None and not allowed[action]):
            action = layout.random_action(frame[None], action_count, generator)
        frame, reward, terminated, truncated, info = env.step(action)
        score += info.get("bare_reward", reward)
        has_ended = terminated or truncated
    return score
