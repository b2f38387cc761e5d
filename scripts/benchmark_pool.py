"""How much of the emulators' bare rate a pool of many games gives, where every round waits for its slowest worker.

    python scripts/benchmark_pool.py --out results/benchmarks/pool.json

The bare rate is that of the same games, stepped with their preprocessing and with no reset, pool or wait, times the
workers. A machine with few cores cannot show what many workers wait for. So the games are also timed in groups, one
group after another, and each round is counted as its slowest group.
"""

import argparse
import time
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
from measuring import report

from rainbow.envs.group import EnvGroup, table_dtype
from rainbow.envs.pool import EnvPool
from rainbow.envs.source import EnvSource
from rainbow.runs.machine import available_cores
from rainbow.settings.config import EnvSettings

SOURCE = EnvSource(EnvSettings(game="breakout", sticky_actions=0.25))
ROUNDS, WARM_UP_ROUNDS = 200, 400  # by then, games of random play end at all times


def random_actions(games, rounds):
    return np.random.default_rng(0).integers(SOURCE.spaces.action_count, size=(rounds, games))


def pool_rate(games, workers):
    with closing(EnvPool(SOURCE, games, workers=workers)) as pool:
        pool.reset({row: row for row in range(games)})
        for index, actions in enumerate(random_actions(games, WARM_UP_ROUNDS + ROUNDS)):
            if index == WARM_UP_ROUNDS:
                started = time.perf_counter()
            pool.send(actions)
            pool.collect()
        return games * ROUNDS / (time.perf_counter() - started)


def bare_rate(games):
    """Of one core."""
    envs, seconds = [SOURCE.make() for _ in range(games)], 0
    for seed, env in enumerate(envs):
        env.reset(seed=seed)
    for actions in random_actions(games, ROUNDS).tolist():
        for env, action in zip(envs, actions, strict=True):
            started = time.perf_counter()
            has_ended = env.step(action)[2]
            seconds += time.perf_counter() - started
            if has_ended:
                env.reset()
    return games * ROUNDS / seconds


def slowest_group_rate(games, count):
    table = np.zeros(games, table_dtype(SOURCE.spaces))
    groups, seconds = [EnvGroup(SOURCE, table, range(first, games, count)) for first in range(count)], []
    for group in groups:
        group.reset({row: row for row in range(games)})
    for actions in random_actions(games, WARM_UP_ROUNDS + ROUNDS):
        table["action"], times = actions, [time.thread_time()]
        for group in groups:
            group.step()
            times.append(time.thread_time())
        seconds.append(np.diff(times).max())
    return games * ROUNDS / sum(seconds[WARM_UP_ROUNDS:])


def measure(games=240, groups=0):
    cv2.setNumThreads(1)
    workers = max(2, available_cores() - 1)
    bare, pool = bare_rate(games // workers), pool_rate(games, workers)
    figures = {"workers": workers, "bare_steps_per_second_a_core": round(bare), "pool_steps_per_second": round(pool)}
    figures["share_of_the_bare_rate"] = round(pool / (workers * bare), 3)
    if groups:
        figures[f"share_in_{groups}_timed_groups"] = round(slowest_group_rate(games, groups) / (groups * bare), 3)
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", type=int, default=240)
    parser.add_argument("--groups", type=int, default=15)
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    report(measure(options.games, options.groups), options.out)


if __name__ == "__main__":
    main()
