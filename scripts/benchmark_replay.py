"""Sampling 32 transitions and updating their priorities, against a bare gather and cpprb (the `bench` extra).

    python scripts/benchmark_replay.py --out results/benchmarks/replay.json

The contenders take turns, and each figure is the median of its turns. It takes about 9 GB of RAM.
"""

import argparse
import itertools
import statistics
from pathlib import Path

import numpy as np
from measuring import is_installed, median_seconds, random_play, report

from rainbow.replay import ReplayMemory

BATCH, HISTORY, N_STEP = 32, 4, 3
SMALL, LARGE, RECORDED_STEPS, REPEATS = 100_000, 1_000_000, 5000, 200
GENERATOR = np.random.default_rng(0)


def ours(steps, capacity, storage):
    memory = ReplayMemory(capacity, history=HISTORY, n_step=N_STEP, storage=storage)
    for frame, ended in itertools.islice(itertools.cycle(steps), capacity):
        memory.add(frame[None], [0], [0.0], [ended], [False])
    return memory, lambda: memory.update_priorities(memory.sample(BATCH).ids, GENERATOR.random(BATCH))


def cpprb_contender(steps, capacity):
    """With its frames shared between stacks, as ours are. It cannot do that with n-step returns, so it has none."""
    import cpprb

    fields = {"obs": {"shape": (84, 84, HISTORY), "dtype": np.uint8}, "act": {}, "rew": {}, "done": {}}
    buffer = cpprb.PrioritizedReplayBuffer(capacity, fields, alpha=0.5, next_of="obs", stack_compress="obs")
    stack = np.zeros((84, 84, HISTORY), np.uint8)
    for frame, _ in itertools.islice(itertools.cycle(steps), capacity):
        before, stack = stack, np.concatenate([stack[..., 1:], frame[..., None]], axis=-1)
        buffer.add(obs=before, act=0, rew=0, done=0, next_obs=stack)
    return lambda: buffer.update_priorities(buffer.sample(BATCH)["indexes"], GENERATOR.random(BATCH))


def bare_gather(steps, capacity):
    """The same frames copied out of one array, with no tree, returns or checks."""
    frames = np.resize(np.array([frame for frame, _ in steps]), (capacity, 84, 84))
    offsets = np.concatenate([np.arange(HISTORY), N_STEP + np.arange(HISTORY)])
    return lambda: frames.take(GENERATOR.integers(capacity - offsets[-1], size=(BATCH, 1)) + offsets, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    steps = list(random_play("space_invaders", RECORDED_STEPS))
    large, sample_large = ours(steps, LARGE, "raw")
    contenders = {
        "rainbow 100k": ours(steps, SMALL, "raw")[1],
        "rainbow 1M": sample_large,
        "rainbow 100k compressed": ours(steps, SMALL, "compressed")[1],
        "bare gather 100k": bare_gather(steps, SMALL),
    }
    if is_installed("cpprb"):
        contenders["cpprb 100k"] = cpprb_contender(steps, SMALL)
    turns = [[median_seconds(work, REPEATS) for work in contenders.values()] for _ in range(9)]
    times = [round(statistics.median(each) * 1e6) for each in zip(*turns, strict=True)]
    microseconds = dict(zip(contenders, times, strict=True))
    report({"microseconds": microseconds, "raw_bytes_per_transition": large.nbytes // len(large)}, options.out)


if __name__ == "__main__":
    main()
