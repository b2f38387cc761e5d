"""How much of the emulators' bare rate a pool of many games gives, where every round waits for its slowest worker.

    python scripts/benchmark_pool.py --out results/benchmarks/pool.json

The bare rate is that of one worker's games, stepped with their preprocessing and with no reset, pool or wait, times
the workers. The two take turns, a round each. A machine with few cores cannot show what many workers wait for. So the
games are also timed in groups, one group after another: a round takes as long as its slowest group, and the median one
stands for the bare rate.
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
ROUNDS, WARM_UP_ROUNDS = 200, 250  # by then, games of random play end at all times


def random_actions(games, rounds):
    return np.random.default_rng(0).integers(SOURCE.spaces.action_count, size=(rounds, games))


def pool_and_bare_rates(games, workers):
    """The second is of one core."""
    envs, seconds = [SOURCE.make() for _ in range(games // workers)], []
    for seed, env in enumerate(envs):
        env.reset(seed=seed)
    with closing(EnvPool(SOURCE, games, workers=workers)) as pool:
        pool.reset({row: row for row in range(games)})
        for actions in random_actions(games, WARM_UP_ROUNDS + ROUNDS):
            started = time.perf_counter()
            pool.send(actions)
            pool.collect()
            collected = time.perf_counter()
            ended = [env for env, action in zip(envs, actions.tolist(), strict=False) if env.step(action)[2]]
            seconds.append((collected - started, time.perf_counter() - collected))
            for env in ended:
                env.reset()
    return np.array([games, len(envs)]) / np.mean(seconds[WARM_UP_ROUNDS:], 0)


def share_in_groups(games, count):
    table = np.zeros(games, table_dtype(SOURCE.spaces))
    groups, seconds = [EnvGroup(SOURCE, table, range(first, games, count)) for first in range(count)], []
    for group in groups:
        group.reset({row: row for row in range(games)})
    for actions in random_actions(games, WARM_UP_ROUNDS + ROUNDS):
        table["action"], times = actions, [time.thread_time()]
        for group in groups:
            group.step()
            times.append(time.thread_time())
        seconds.append(np.diff(times))
    return np.median(seconds[WARM_UP_ROUNDS:], 1).sum() / np.max(seconds[WARM_UP_ROUNDS:], 1).sum()


def measure(games=240, groups=0):
    cv2.setNumThreads(1)
    workers = max(2, available_cores() - 1)
    pool, bare = pool_and_bare_rates(games, workers)
    figures = {"workers": workers, "bare_steps_per_second_a_core": round(bare), "pool_steps_per_second": round(pool)}
    figures["share_of_the_bare_rate"] = round(pool / (workers * bare), 3)
    return figures | ({f"share_in_{groups}_timed_groups": round(share_in_groups(games, groups), 3)} if groups else {})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", type=int, default=240)
    parser.add_argument("--groups", type=int, default=15)
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    report(measure(options.games, options.groups), options.out)


if __name__ == "__main__":
    main()
