"""Trains on logs and on vector environments, with seeds 1 to 5, and adds each run to runs.json beside this file.

PYTHONPATH=.:results/auto python results/own-data/study.py [ROW …]
"""

import json
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import demonstrations
import numpy as np

import rainbow
from examples import battery_rule

OUT = Path(__file__).resolve().with_name("runs.json")
BATTERY, DOOR = "examples.battery:Battery-v0", "minigrid:MiniGrid-DoorKey-5x5-v0"
RULES = {BATTERY: "examples.battery_rule:rule", "own_tasks:Shops-v0": "own_tasks:order_up_to"}
# Each row's environment, and its settings.
ROWS = {
    "log and simulator": (BATTERY, {"env": BATTERY, "data": "log.csv", "steps": 2000}),
    "simulator alone": (BATTERY, {"env": BATTERY, "steps": 10_000}),
    "log alone": (BATTERY, {"data": "log.csv"}),
    "noisy log alone": (BATTERY, {"data": "noisy.csv"}),
    "demonstrations": (DOOR, {"env": DOOR, "data": "doorkey.csv", "steps": 2000}),
    "cartpoles": ("CartPole-v1", {"env": "CartPole-v1", "num_envs": 256}),
    "shops": ("own_tasks:Shops-v0", {"env": "own_tasks:Shops-v0"}),
}


def measure(env, settings, seed):
    started = time.perf_counter()
    result = rainbow.train(**settings, seed=seed, threads=1, run_dir=tempfile.mkdtemp(dir="."), quiet=True)
    seconds = time.perf_counter() - started
    played = rainbow.evaluate(result.run_dir, env=env, against=RULES.get(env), episodes=100, baselines=seed == 1)
    return {
        "score": played["mean"],
        "seconds": round(seconds, 1),
        "steps_per_second": round(np.median([line["steps_per_second"] for line in result.history])),
        "rule": played.get("against", {}).get("mean"),
        "baselines": played.get("baselines"),
    }


def main(names):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        battery_rule.main("log.csv")
        battery_rule.main("noisy.csv", share_at_random=0.1)
        demonstrations.write("doorkey.csv")
        for name in names:
            runs = [measure(*ROWS[name], seed) for seed in range(1, 6)]
            earlier = json.loads(OUT.read_text()) if OUT.exists() else {}
            OUT.write_text(json.dumps(earlier | {name: runs}, indent=1) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:] or ROWS)
