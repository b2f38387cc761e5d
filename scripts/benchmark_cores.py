"""What more processes buy: two runs side by side, more environments, and evaluation in a batch.

    python scripts/benchmark_cores.py --out results/benchmarks/cores.json
    python scripts/benchmark_cores.py --fast --out results/benchmarks/cores_fast.json

Needs an idle Linux machine.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import torch
from measuring import report

from rainbow import load_policy
from rainbow.envs.pool import EnvPool
from rainbow.envs.source import EnvSource
from rainbow.evaluation.evaluator import Evaluator
from rainbow.evaluation.protocol import Protocol

POLICY = Path(__file__).parents[1] / "tests/formats/trained/space_invaders.safetensors"  # never changes
SHORT_RUN = ["--game", "space_invaders", "--device", "cpu", "--eval-episodes", "0", "--replay-capacity", "10k"]
SHORT_RUN += ["--learning-starts", "1600", "--steps", "3200", "--log-every", "200"]
FAST_RUN = ["--preset", "fast", "--steps", "12k", "--log-every", "800"]
FAST_GAMES, TURNS, EPISODES = ("pong", "breakout", "space_invaders"), 3, 100


def steps_per_second(runs, *flags):
    """Of each of `runs` real `rainbow train` commands that run at once: the median over their lines of metrics."""
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, str(index)) for index in range(runs)]
        command = [sys.executable, "-m", "rainbow", "train", *SHORT_RUN, *flags, "--run-dir"]
        processes = [subprocess.Popen([*command, folder], stdout=subprocess.DEVNULL) for folder in folders]
        assert not any([process.wait() for process in processes])  # noqa: C419 (waits for them all)
        lines = [json.loads(line) for each in folders for line in (each / "metrics.jsonl").read_text().splitlines()]
    return round(statistics.median(line["steps_per_second"] for line in lines if "loss" in line))


def fast_speeds(game):
    """A run alone has the threads and workers that `fast` takes by itself. The ways take turns, as machines wander."""
    cores, flags = sorted(os.sched_getaffinity(0)), [*FAST_RUN, "--game", game]

    def speed(core_count, runs, *more):
        os.sched_setaffinity(0, cores[:core_count])  # which the runs inherit
        return runs * steps_per_second(runs, *flags, *more)

    turns = [(speed(1, 1), speed(2, 1), speed(2, 2, "--threads", "1", "--workers", "0")) for _ in range(TURNS)]
    os.sched_setaffinity(0, cores)
    medians = (round(statistics.median(way)) for way in zip(*turns, strict=True))
    return dict(zip(("one core", "two cores", "two runs together"), medians, strict=True))


def evaluation_seconds(episodes):
    torch.set_num_threads(1)
    policy, emulating, collect = load_policy(POLICY), [], EnvPool.collect

    def timed_collect(pool):
        started = time.perf_counter()
        outcomes = collect(pool)
        emulating.append(time.perf_counter() - started)
        return outcomes

    started = time.perf_counter()
    evaluator = Evaluator(EnvSource(policy.header.env), say=lambda line: None)
    with patch.object(EnvPool, "collect", timed_collect):
        evaluator.evaluate(policy, Protocol(episodes, 0, 0.001, False, 0))
    return {
        "episodes": episodes,
        "in all": round(time.perf_counter() - started, 1),
        "emulating": round(sum(emulating), 1),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path)
    parser.add_argument("--fast", action="store_true", help="instead, the fast preset on one core and on two")
    options = parser.parse_args()
    if options.fast:
        speeds = {game: fast_speeds(game) for game in FAST_GAMES}
        report({"steps_per_second": speeds}, options.out)
        return
    efficient, paper = ["--preset", "data-efficient"], ["--preset", "paper"]
    speeds = {
        "one run, 1 thread": steps_per_second(1, *efficient, "--threads", "1"),
        "one run, 2 threads": steps_per_second(1, *efficient, "--threads", "2"),
        "each of two runs, 1 thread": steps_per_second(2, *efficient, "--threads", "1"),
        "each of two runs, 2 threads": steps_per_second(2, *efficient, "--threads", "2"),
        "paper, 1 environment, 1 thread": steps_per_second(1, *paper, "--threads", "1", "--num-envs", "1"),
        "paper, 8 environments, 1 thread, 1 worker": steps_per_second(1, *paper, "--threads", "1", "--num-envs", "8"),
    }
    report({"steps_per_second": speeds, "evaluation_seconds": evaluation_seconds(EPISODES)}, options.out)


if __name__ == "__main__":
    main()
