"""What no learning scores: random play, and the best single action held for a whole episode."""

import time
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from itertools import product, takewhile
from statistics import fmean
from typing import Any

import numpy as np

from rainbow.envs.process_pool import in_processes
from rainbow.envs.source import EnvSource
from rainbow.evaluation.episodes import play_episode

_USUAL_EPISODES, _MOST_EPISODES = 10, 30
_FINALISTS = 3
_MOST_ACTIONS = 64  # with more, holding one is no strategy, and trying each would take too long
_SECONDS_ALONE = 3
_SHARES_A_PROCESS = 4  # episodes differ widely in length, and each share makes an environment

Trial = tuple[int | None, int]  # the held action, or None for random play, and the episode's number


def baseline_episodes(evaluated_episodes: int) -> int:
    """As many as the policy played, within reason. Under a budget of frames, `evaluated_episodes` is 0."""
    return min(evaluated_episodes or _USUAL_EPISODES, _MOST_EPISODES)


def measure_baselines(
    source: EnvSource,
    epsilon: float,
    episodes: int = _USUAL_EPISODES,
    seed: int = 0,
    check: Callable[[], None] = lambda: None,
    processes: int = 1,
) -> dict[str, Any]:
    """Each action is held for one episode, and the best three for all. The episodes are an evaluation's with `seed`.

    `check` is called often, and may raise. The number of processes changes no result.
    """
    names = source.spaces.action_names
    actions = range(len(names) if len(names) <= _MOST_ACTIONS else 0)
    play = partial(_play_all, source, epsilon, seed, check, source.copies(processes))
    scores = play([*product(actions, [0]), *product([None], range(episodes))])
    finalists = sorted(actions, key=lambda action: -scores[action, 0])[:_FINALISTS]
    scores |= play([*product(finalists, range(1, episodes))])
    means = {action: fmean(scores[action, number] for number in range(episodes)) for action in (*finalists, None)}
    best = max(finalists, key=means.__getitem__, default=None)
    held, held_action = (None, None) if best is None else (means[best], names[best])
    return {"episodes": episodes, "random": means[None], "held": held, "held_action": held_action}


def _play_all(
    source: EnvSource, epsilon: float, seed: int, check: Callable[[], None], processes: int, episodes: list[Trial]
) -> dict[Trial, float]:
    """Starts here, so that a quick task never waits for processes to start."""
    deadline = time.monotonic() + _SECONDS_ALONE

    def goes_on_alone() -> bool:
        check()
        return processes == 1 or time.monotonic() < deadline

    scores = _play_some(source, epsilon, seed, takewhile(lambda _: goes_on_alone(), episodes))
    if left := episodes[len(scores) :]:
        count = min(len(left), _SHARES_A_PROCESS * processes)
        shares = [partial(_play_some, source, epsilon, seed, left[first::count]) for first in range(count)]
        for _, share in in_processes(list(shares), min(processes, count), check):
            scores |= share
    return scores


def _play_some(source: EnvSource, epsilon: float, seed: int, episodes: Iterable[Trial]) -> dict[Trial, float]:
    with closing(source.make()) as env:
        return {
            (held, number): play_episode(env, source.spaces, partial(_hold, source, held), epsilon, seed, number).score
            for held, number in episodes
        }


def _hold(source: EnvSource, action: int | None, frame: np.ndarray) -> int | None:
    """None where a mask forbids it."""
    allowed = source.spaces.layout.allowed(frame[None])
    return action if action is None or allowed is None or allowed[action] else None
