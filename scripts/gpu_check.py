"""Test and time the CUDA path in under nine minutes, and write the figures as JSON.

    python scripts/gpu_check.py --out results/benchmarks/gpu.json

It runs from a bare checkout, with the dependencies and pytest importable. Each part is a process of its own with a
time limit, and the file is rewritten after each, so a crash or a hang costs only that part.
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))}
SAVE_SECONDS = 15
SPEED_CASES = {"eager, 1 environment": (1, False), "eager, 16 environments": (16, False)}
SPEED_CASES |= {f"graphs, {count} environment(s)": (count, True) for count in (1, 2, 4, 8, 16)}


def start_paper_trainer(device, resources, **changes):
    from measuring import start_trainer

    from rainbow.runs.request import resolve

    shortened = {"game": "pong", "device": device, "learning_starts": 320, "replay_capacity": 100_000}
    return start_trainer(resolve(shortened | changes).config, resources)


def describe(device):
    from measuring import hardware

    from rainbow.agent.devices import describe_device, find_device

    return hardware() | {"device": describe_device(find_device(device))}


def graph_against_eager(device):
    """The same 20 updates on the same batches."""
    from contextlib import ExitStack

    import numpy as np

    with ExitStack() as resources:
        player, graphs, eager = (
            start_paper_trainer(device, resources, fast_path=fast_path) for fast_path in (False, True, False)
        )
        while player.step < player.config.learning_starts:
            player.play_round()
        batches = [player.memory.sample(32) for _ in range(20)]
        losses = np.array([[each.path.start_update(batch)().loss for each in (graphs, eager)] for batch in batches])
        ours, theirs = (each.learner.state_dict()["online"] for each in (graphs, eager))
        return {
            "learners": [graphs.path.name, eager.path.name],
            "largest_loss_difference": np.abs(losses[:, 0] - losses[:, 1]).max().item(),
            "largest_weight_difference": max(np.abs(ours[name] - theirs[name]).max().item() for name in ours),
        }


def speed(device, case):
    from contextlib import ExitStack

    num_envs, fast_path = SPEED_CASES[case]
    with ExitStack() as resources:
        trainer, rates = start_paper_trainer(device, resources, num_envs=num_envs, fast_path=fast_path), []
        while trainer.learner.updates < 20:
            trainer.play_round()
        for _ in range(5):
            first_step, started = trainer.step, time.perf_counter()
            while time.perf_counter() - started < 1:
                trainer.play_round()
            rates.append((trainer.step - first_step) / (time.perf_counter() - started))
        return {"learner": trainer.path.name, "steps_per_second": round(statistics.median(rates))}


def run_python(arguments, seconds):
    """The exit code and output. When the time is up the process gets a SIGTERM, and then time to save."""
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(
            [sys.executable, *arguments], cwd=ROOT, env=ENVIRONMENT, stdout=output, stderr=output
        )
        for stop, wait in ((process.terminate, max(1, seconds)), (process.kill, SAVE_SECONDS)):
            try:
                process.wait(wait)
            except subprocess.TimeoutExpired:
                stop()
        code = process.wait()
        output.seek(0)
        return code, output.read().strip().splitlines()


def run_part(function, seconds, *arguments):
    code, lines = run_python([__file__, "--part", function.__name__, *arguments], seconds)
    answers = [json.loads(line) for line in lines if line.startswith("{")]
    return answers[-1] if code == 0 else {"failed": code, "output": lines[-15:]}


def run_tests(seconds):
    code, lines = run_python(["-m", "pytest", "-m", "gpu", "-q", "--tb=short", "-p", "no:cacheprovider"], seconds)
    return {"summary": lines[-1]} if code == 0 else {"failed": code, "output": lines[-40:]}


def run_pong(device, seconds):
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--game", "pong", "--device", device, "--num-envs", "16", "--eval-episodes", "0", "--log-every", "10k"]
        code, lines = run_python(["-m", "rainbow", "train", *flags, "--run-dir", folder], seconds)
        if code != 128 + signal.SIGTERM:
            return {"failed": code, "output": lines[-15:]}
        log = Path(folder, "metrics.jsonl")
        metrics = map(json.loads, log.read_text().splitlines() if log.exists() else [])
        shown = ("step", "score", "q_mean", "steps_per_second")
        return {"ended": lines[-1], "curve": [{name: line.get(name) for name in shown} for line in metrics]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu.json"))
    parser.add_argument("--device", default="cuda", help="cpu tries this script out without a GPU")
    parser.add_argument("--seconds", type=float, default=510, help="for everything")
    options = parser.parse_args()
    deadline, device, results = time.monotonic() + options.seconds, options.device, {}

    def record(name, most_seconds, part):
        left = deadline - time.monotonic() - SAVE_SECONDS
        results[name] = part(min(most_seconds, left)) if left > 0 else {"failed": "no time was left"}
        print(name, json.dumps(results[name]), flush=True)
        options.out.write_text(json.dumps(results, indent=2) + "\n")

    options.out.parent.mkdir(parents=True, exist_ok=True)
    record("hardware", 60, lambda seconds: run_part(describe, seconds, device))
    if "failed" in results["hardware"]:
        sys.exit(f"gpu_check: {results['hardware']['output'][-1]}")
    record("gpu tests", 150, run_tests)
    record("graph against eager", 60, lambda seconds: run_part(graph_against_eager, seconds, device))
    for case in SPEED_CASES:
        record(case, 40, lambda seconds, case=case: run_part(speed, seconds, device, case))
    record("pong", options.seconds, lambda seconds: run_pong(device, seconds))
    sys.exit(any("failed" in result for result in results.values()))


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[2]](*sys.argv[3:]))) if sys.argv[1:2] == ["--part"] else main()
