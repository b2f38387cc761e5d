"""What no learning scores: random play, and the best single action held for a whole episode."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import groupby, product
from statistics import fmean
from typing import Any

from rainbow.envs.process_pool import in_processes
from rainbow.envs.source import EnvSource
from rainbow.envs.stacks import StackedPool
from rainbow.evaluation.episodes import AT_RANDOM, play_episodes
from rainbow.evaluation.protocol import Protocol

_USUAL_EPISODES, _MOST_EPISODES = 10, 30
_FINALISTS = 3
_MOST_ACTIONS = 64  # with more, holding one is no strategy, and trying each would take too long
_SECONDS_ALONE = 3
_SHARES_A_PROCESS = 4  # episodes differ widely in length, and each share makes an environment

_SHARE_IF_SLOW = 4  # each baseline plays one in this many of the policy's episodes

Trial = tuple[int, range]  # the held action, or AT_RANDOM, and the episodes' numbers
Scores = dict[tuple[int, int], float]  # by held action and number


def baseline_episodes(evaluated_episodes: int, source: EnvSource) -> int:
    """As many as the policy played, within reason. Under a budget of frames, `evaluated_episodes` is 0."""
    episodes = evaluated_episodes or _USUAL_EPISODES
    return min(max(1, episodes // _SHARE_IF_SLOW) if source.spaces.is_slow else episodes, _MOST_EPISODES)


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
    names, is_slow = source.spaces.action_names, source.spaces.is_slow
    actions = range(len(names) if len(names) <= (2 * episodes + 2 if is_slow else _MOST_ACTIONS) else 0)
    play = partial(_play_all, source, epsilon, seed, check, source.copies(processes))
    # A vector environment plays all its episodes at once.
    each = [range(number, number + 1) for number in range(episodes)]
    whole, rest = (each, each[1:]) if source.spaces.vector_copies is None else ([range(episodes)],) * 2
    scores = play([*product(actions, each[:1]), *product([AT_RANDOM], whole)])
    finalists = sorted(actions, key=lambda action: -scores[action, 0])[: 1 if is_slow else _FINALISTS]
    scores |= play([*product(finalists, rest)])
    means = {held: fmean(scores[held, number] for number in range(episodes)) for held in (*finalists, AT_RANDOM)}
    best = max(finalists, key=means.__getitem__, default=None)
    held, held_action = (None, None) if best is None else (means[best], names[best])
    return {"episodes": episodes, "random": means[AT_RANDOM], "held": held, "held_action": held_action}


def _play_all(
    source: EnvSource, epsilon: float, seed: int, check: Callable[[], None], processes: int, trials: list[Trial]
) -> Scores:
    """Starts here, so that a quick task never waits for processes to start."""
    deadline, left = time.monotonic() + _SECONDS_ALONE, deque(trials)

    def taken_alone() -> Iterator[Trial]:
        while left and (processes == 1 or time.monotonic() < deadline):
            check()
            yield left.popleft()

    scores = _play_some(source, epsilon, seed, taken_alone())
    count = min(len(left), _SHARES_A_PROCESS * processes)
    shares = [partial(_play_some, source, epsilon, seed, list(left)[first::count]) for first in range(count)]
    for _, share in in_processes(list(shares), min(processes, count), check):
        scores |= share
    return scores


def _play_some(source: EnvSource, epsilon: float, seed: int, trials: Iterable[Trial]) -> Scores:
    scores: Scores = {}
    for count, group in groupby(trials, key=lambda trial: len(trial[1])):
        protocol = Protocol(count, 0, epsilon, False, seed)
        with closing(StackedPool(source, protocol.episodes_at_once(source), history=1)) as pool:
            for held, numbers in group:
                holding = _Holding(held, pool)
                episodes = play_episodes(pool, holding, epsilon, seed, protocol.starts_another, numbers.start)
                scores |= {(held, number): each.score for number, each in zip(numbers, episodes, strict=True)}
    return scores


class _Holding:
    """At random wherever a mask forbids the action."""

    def __init__(self, action: int, pool: StackedPool) -> None:
        self._action, self._pool = action, pool

    def start_episode(self, row: int) -> None:
        pass

    def choose(self, rows: list[int]) -> list[int]:
        allowed = self._pool.spaces.layout.allowed(self._pool.stacks)
        is_free = allowed is None or self._action == AT_RANDOM
        return [self._action if is_free or allowed[row, self._action] else AT_RANDOM for row in rows]
