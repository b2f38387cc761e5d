"""Seconds for one update of the large presets, in float32 and in bfloat16, on any hardware.

python scripts/benchmark_precision.py --device cpu --threads 1
"""

import argparse
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np
from measuring import report

from rainbow.agent.batches import dummy_batch
from rainbow.backends.devices import find_device, torch_set_up
from rainbow.backends.plain import PlainBackend
from rainbow.envs.source import EnvSource
from rainbow.settings.config import EnvSettings
from rainbow.settings.resolve import to_config
from rainbow.training.build import build_learner

PRECISIONS = ("float32", "bf16")


def seconds_an_update(preset, device, options):
    """The two take turns. The first turn sets the kernels up, and is not counted."""
    spaces = EnvSource(EnvSettings(game="space_invaders")).spaces
    settings = {"game": "space_invaders", "preset": preset}
    settings |= {"batch_size": options.batch_size} if options.batch_size else {}
    learners = {
        name: build_learner(to_config(settings | {"precision": name}), spaces, {}, device) for name in PRECISIONS
    }
    first, times = learners["float32"], {name: [] for name in PRECISIONS}
    batch = dummy_batch(first.online, first.settings.batch_size, first.extras.future_steps, np.random.default_rng(0))
    for _ in range(options.turns + 1):
        for name, learner in learners.items():
            started = perf_counter()
            PlainBackend(learner).update(*batch)
            times[name].append(perf_counter() - started)
    return {name: round(median(each[1:]), 4) for name, each in times.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--presets", nargs="+", default=["bbf", "btr"])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--batch-size", type=int, help="in place of each preset's")
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    device = find_device(options.device)
    with torch_set_up(device, options.threads):
        report({preset: seconds_an_update(preset, device, options) for preset in options.presets}, options.out)


if __name__ == "__main__":
    main()
