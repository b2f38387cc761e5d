"""`rainbow compare`: its cost on a large study, and how often its verdict is false.

python scripts/benchmark_compare.py cost --out results/benchmarks/compare.json
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from rainbow.envs.published import published_scores
from rainbow.evaluation.protocol import Protocol
from rainbow.runs.folder import RunFolder
from rainbow.study.sweeps.grid import VARIANTS, Grid

STEPS, SEEDS, EVALUATIONS, GAMES_EACH = 50_000_000, 3, 200, 50
LONG_LOG = 50_000  # lines
SHAPES = ((1, 5), (3, 3), (26, 5))  # games and seeds, for false alarms
ABLATIONS = list(VARIANTS)[:7]
OTHER_METRICS = ["loss", "gradient_norm", "q_mean", "end_atom_mass", "beta", "epsilon", "noise_size", "replay_fill"]
OTHER_METRICS += ["replay_gb", "memory_gb", "reward_share", *(f"action_share/{action}" for action in range(18))]


def write_metrics(path, lines):
    generator = np.random.default_rng(0)
    with path.open("w") as file:
        for step in range(STEPS // lines, STEPS + 1, STEPS // lines):
            line = {"step": step, "frames": 4 * step, "steps_per_second": 1000.0, "priority_ess": 0.7}
            line["score"] = 3000 * step / STEPS * generator.uniform(0.5, 1.5)
            file.write(json.dumps(line | {name: generator.random() for name in OTHER_METRICS}) + "\n")


def write_study(root, metrics, games):
    generator = np.random.default_rng(0)
    for job in Grid(games, ABLATIONS, SEEDS).jobs():
        folder, known = RunFolder(root / job.path), published_scores()[job.config.game]
        folder.path.mkdir(parents=True)
        folder.write_config(job.config)
        folder.update_record(status="done", step=STEPS)
        folder.metrics.hardlink_to(metrics)
        protocol = Protocol(GAMES_EACH, 0, 0.001, False, 0).as_recorded(job.config)
        gain = (known.human - known.random) * generator.uniform(0.5, 3)
        with folder.evaluations.open("w") as file:
            for step in range(STEPS // EVALUATIONS, STEPS + 1, STEPS // EVALUATIONS):
                scores = (known.random + gain * (step / STEPS) ** 0.5 * generator.uniform(0, 2, GAMES_EACH)).round()
                line = {"step": step, "scores": scores.tolist(), "mean": scores.mean(), "truncated": 0}
                file.write(json.dumps(line | {"protocol": protocol}) + "\n")


def measure(*arguments):
    started = time.perf_counter()
    child = subprocess.Popen([sys.executable, "-m", "rainbow", "compare", *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit("compare failed")
    return {"seconds": round(time.perf_counter() - started, 1), "peak_gb": round(usage.ru_maxrss * 1024 / 1e9, 2)}


def cost(options):
    """Time and memory on made-up folders the size of the paper's ablation, at 200M frames."""
    games = list(published_scores())[: options.games]
    figures = {"runs": len(games) * len(ABLATIONS) * SEEDS}
    with tempfile.TemporaryDirectory() as scratch:
        metrics, study = Path(scratch, "metrics.jsonl"), Path(scratch, "study")
        write_metrics(metrics, 50)
        write_study(study, metrics, games)
        figures["json_50_lines"] = measure(study, "--json")
        write_metrics(metrics, LONG_LOG)
        figures[f"json_{LONG_LOG}_lines"] = measure(study, "--json")
        figures[f"report_{LONG_LOG}_lines"] = measure(study, "--out", options.report or Path(scratch, "report"))
    return figures


def false_alarms(options):
    """How often two samples of one distribution are called different."""
    from rainbow.study.scores.statistics import SIGNIFICANCE, permutation_p

    generator, shares = np.random.default_rng(0), {}
    for games, seeds in SHAPES:
        samples = generator.lognormal(size=(options.trials, 2, games, seeds))
        alarms = [permutation_p(*sample) <= SIGNIFICANCE for sample in samples]
        shares[f"{games} game(s), {seeds} seeds"] = sum(alarms) / options.trials
    return {"trials": options.trials, "false_alarm_share": shares}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    timing = commands.add_parser("cost", help=cost.__doc__)
    timing.add_argument("--games", type=int, default=57)
    timing.add_argument("--report", type=Path, help="keep the report here")
    alarms = commands.add_parser("false-alarms", help=false_alarms.__doc__)
    alarms.add_argument("--trials", type=int, default=2000)
    for command, work in ((timing, cost), (alarms, false_alarms)):
        command.add_argument("--out", type=Path)
        command.set_defaults(work=work)
    options = parser.parse_args()
    figures = options.work(options)
    from measuring import report  # only now: it loads torch, which a child would count as its own peak

    report(figures, options.out)


if __name__ == "__main__":
    main()
