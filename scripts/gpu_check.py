"""Test and time the CUDA path in under nine minutes, and write the figures as JSON. Exits with 1 on any fault.

    python scripts/gpu_check.py --out results/benchmarks/gpu.json

It runs from a bare checkout, with the dependencies and pytest importable. Each part (see gpu_parts.py) is a process
of its own with a time limit, and the file is rewritten after each, so a crash or a hang costs only that part.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LEAST_PONG_SCORE = -10  # random play scores -20.7, and the best held action -21

# For each part: what must hold of its figures.
CHECKS = {
    "hardware": {},
    "gpu_tests": {
        "some tests pass": lambda figures: figures["passed"] > 0,
        "no test fails": lambda figures: not figures["failed"],
        "no test is skipped": lambda figures: figures["skipped"] == 0,
    },
    "graph_against_eager": {
        "graphs are in use": lambda figures: figures["paths"] == ["cuda-graphs", "cuda-eager"],
        "the losses agree": lambda figures: figures["largest_loss_difference"] <= 1e-4,
        "the weights agree": lambda figures: figures["weight_difference_over_change"] <= 1e-2,
    },
    "kill_and_resume": {
        "the kill comes part of the way": lambda figures: 0 < figures["resumed_from"] < figures["steps"],
        "the results are identical": lambda figures: not figures["files_that_differ"],
    },
    "checkpoint_on_a_cpu": {
        "the Q-values agree": lambda figures: figures["largest_q_difference"] <= 1e-4,
        "training goes on": lambda figures: figures["updates_on_the_cpu"] > 0,
    },
    "own_torso": {
        "it compiles": lambda figures: figures["compiled"],
        "its policy plays on a CPU": lambda figures: len(figures["scores_on_the_cpu"]) > 0,
    },
    "learning": {
        "graphs are in use": lambda figures: figures["path"] == "cuda-graphs",
        "Pong is learned": lambda figures: figures["evaluation"] >= LEAST_PONG_SCORE,
    },
    "preset_speeds": {
        "graphs are in use": lambda cases: all(each["path"] == "cuda-graphs" for each in cases.values()),
    },
    "paper_speeds": {
        "graphs are in use": lambda cases: all(
            each["path"] == "cuda-graphs" for flags, each in cases.items() if "--no-fast-path" not in flags
        ),
        "it compiles": lambda cases: all(each["compiled"] for flags, each in cases.items() if "--compile" in flags),
    },
    "pfrl_speed": {},
}
# The parts of a stage run side by side, so those that are timed have a stage each. Its limit is in seconds.
STAGES = [
    (60, ["hardware"]),
    (200, ["gpu_tests", "graph_against_eager", "kill_and_resume", "checkpoint_on_a_cpu", "own_torso"]),
    (120, ["learning"]),
    (100, ["preset_speeds"]),
    (150, ["paper_speeds"]),
    (40, ["pfrl_speed"]),
]


def faults(part, figures):
    if "error" in figures:
        return [f"{part}: {figures['error'][-1]}"]
    return [f"{part}: it is not true that {claim}" for claim, holds in CHECKS[part].items() if not holds(figures)]


def run_part(part, device, seconds):
    if seconds <= 0:
        return {"error": ["no time was left"]}
    environment = os.environ | {"CUBLAS_WORKSPACE_CONFIG": ":4096:8"}
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as output:
        command = [sys.executable, ROOT / "scripts" / "gpu_parts.py", part, device, folder]
        process = subprocess.Popen(
            command, cwd=ROOT, env=environment, stdout=output, stderr=output, start_new_session=True
        )
        try:
            ending = f"it exited with {process.wait(seconds)}"
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            ending = f"it took over {seconds:.0f} s"
        if process.returncode == 0:
            return json.loads(Path(folder, "figures.json").read_text())
        output.seek(0)
        return {"error": [*output.read().splitlines()[-15:], ending]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu.json"))
    parser.add_argument("--device", default="cuda", help="cpu tries this script out without a GPU, and so has faults")
    parser.add_argument("--parts", nargs="+", choices=CHECKS, default=CHECKS)
    parser.add_argument("--seconds", type=float, default=530, help="for everything")
    options = parser.parse_args()
    options.out.parent.mkdir(parents=True, exist_ok=True)
    started, results, found = time.monotonic(), {}, []
    for limit, stage in STAGES:
        seconds = min(limit, started + options.seconds - time.monotonic())
        with ThreadPoolExecutor(len(stage)) as pool:
            chosen = [part for part in stage if part in options.parts]
            running = {pool.submit(run_part, part, options.device, seconds): part for part in chosen}
            for ended in as_completed(running):
                part, elapsed = running[ended], round(time.monotonic() - started)
                results[part] = ended.result()
                found += faults(part, results[part])
                print(f"{elapsed} s, {part}: {json.dumps(results[part])}", flush=True)
                options.out.write_text(json.dumps(results | {"seconds": elapsed, "faults": found}, indent=2) + "\n")
        if "error" in results.get("hardware", {}):
            break
    sys.exit("\n".join(found) or 0)


if __name__ == "__main__":
    main()
