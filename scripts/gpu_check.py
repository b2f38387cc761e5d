"""Test and time the CUDA backend in under ten minutes, and write the figures as JSON. Exits with 1 on any fault.

    python scripts/gpu_check.py --out results/benchmarks/gpu.json
    python scripts/gpu_check.py --more --out results/benchmarks/gpu_more.json    # what ten minutes have no room for

It runs from a bare checkout, with the dependencies and pytest importable. Each part (see gpu_parts.py) is a process
of its own with a time limit, and the file is rewritten as figures come, so a crash or a hang loses none of them.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
HUMAN_ON_SPACE_INVADERS = 1669
AT_FULL_SPEED = {
    "graphs are in use": lambda figures: figures["backend"] == "cuda-graphs",
    "it compiles": lambda figures: figures["compiled"],
}
ON_THE_DEVICE = AT_FULL_SPEED | {"the frames are on the device": lambda figures: figures["frames_on_the_device"]}

# For each part: what must hold of its figures.
CHECKS = {
    "hardware": {},
    "large_frame_store": {
        "it reaches past 32-bit offsets": lambda figures: figures["farthest_byte"] > 2**32,
        "a batch gets the right frames": lambda figures: figures["wrong_frames_in_a_batch"] == 0,
        "a checkpoint gets the right frames": lambda figures: figures["wrong_frames_in_a_checkpoint"] == 0,
    },
    "gpu_tests": {
        "some tests pass": lambda figures: figures["passed"] > 0,
        "no test fails": lambda figures: not figures["failed"],
        "no test is skipped": lambda figures: figures["skipped"] == 0,
    },
    "graph_against_eager": {
        "graphs are in use": lambda figures: figures["backends"] == ["cuda-graphs", "cuda-eager"],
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
    "own_torso": AT_FULL_SPEED | {"its policy plays on a CPU": lambda figures: len(figures["scores_on_the_cpu"]) > 0},
    "two_job_sweep": {
        "both jobs finish": lambda figures: figures["statuses"] == ["done", "done"],
        "graphs are in use": lambda figures: set(figures["backends"]) == {"cuda-graphs"},
    },
    "compiling_paper": AT_FULL_SPEED,
    "compiling_fast_gpu": AT_FULL_SPEED,
    "long_games": {"the way in is remembered": lambda figures: figures["evaluation"] >= 2000},
    "emulators": {},
    "paper_command": ON_THE_DEVICE,
    "space_invaders": ON_THE_DEVICE
    | {
        "it fits a card of 12 GB": lambda figures: (figures["peak_gb"] or 0) <= 11,
        "it beats a human": lambda figures: figures["evaluation"] > HUMAN_ON_SPACE_INVADERS,
    },
    "breakout": ON_THE_DEVICE,
    "preset_speeds": {
        "graphs are in use": lambda cases: all(each["backend"] == "cuda-graphs" for each in cases.values()),
    },
    "paper_speeds": {
        "graphs are in use": lambda cases: all(
            each["backend"] == "cuda-graphs" for flags, each in cases.items() if "--no-fast-path" not in flags
        ),
        "it compiles": lambda cases: all(each["compiled"] for flags, each in cases.items() if "--compile" in flags),
    },
    "pfrl_speed": {},
}
# For an H100 with 16 cores. To miss one is no fault, as other machines are slower.
TARGETS = {
    ("emulators", "share_of_the_bare_rate"): 0.85,
    ("paper_command", "steps_per_second"): 6500,
    ("space_invaders", "steps_per_second"): 20_000,
    ("breakout", "evaluation"): 400,
}
# The parts of a stage run side by side, so those that are timed have a stage each. Its limit is in seconds.
SIDE_BY_SIDE = ["gpu_tests", "graph_against_eager", "kill_and_resume", "checkpoint_on_a_cpu", "own_torso"]
SIDE_BY_SIDE += ["two_job_sweep", "compiling_paper", "compiling_fast_gpu", "long_games", "large_frame_store"]
STAGES = [
    (30, ["hardware"]),
    (200, SIDE_BY_SIDE),
    (110, ["paper_command"]),
    (330, ["space_invaders"]),
    (40, ["emulators"]),
    (420, ["breakout"]),
    (100, ["preset_speeds"]),
    (150, ["paper_speeds"]),
    (40, ["pfrl_speed"]),
]
MORE = {"breakout", "preset_speeds", "paper_speeds", "pfrl_speed"}


def faults(part, figures):
    if "error" in figures:
        return [f"{part}: {figures['error'][-1]}"]
    if failed := {name: case["error"] for name, case in figures.items() if isinstance(case, dict) and "error" in case}:
        return [f"{part}, {name}: {error}" for name, error in failed.items()]
    return [f"{part}: it is not true that {claim}" for claim, holds in CHECKS[part].items() if not holds(figures)]


def missed_targets(results):
    return [
        f"{part}: {name} is {results[part][name]}, and the target is {least}"
        for (part, name), least in TARGETS.items()
        if results.get(part, {}).get(name, least) < least
    ]


def figures_so_far(folder):
    path = folder / "figures.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []  # a line without its end is still being written
    return {name: value for line in lines for name, value in json.loads(line).items()}


def run_part(part, device, folder, seconds):
    if seconds <= 0:
        return {"error": ["no time was left"]}
    folder.mkdir()
    environment = os.environ | {"CUBLAS_WORKSPACE_CONFIG": ":4096:8"}
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    with tempfile.TemporaryFile("w+") as output:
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
            return figures_so_far(folder)
        output.seek(0)
        return figures_so_far(folder) | {"error": [*output.read().splitlines()[-15:], ending]}


def save(results, out):
    """Whole or not at all, as this script may be killed at any moment."""
    partial = out.with_name(f"{out.name}.partial")
    partial.write_text(json.dumps(results, indent=2) + "\n")
    partial.replace(out)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu.json"))
    parser.add_argument("--device", default="cuda", help="cpu tries this script out without a GPU, and so has faults")
    parser.add_argument("--more", action="store_true", help="instead, Breakout and the speeds of other options")
    parser.add_argument("--parts", nargs="+", choices=CHECKS, help="instead, only these")
    parser.add_argument("--seconds", type=float, default=585, help="for everything")
    options = parser.parse_args()
    options.out.parent.mkdir(parents=True, exist_ok=True)
    started, results, found = time.monotonic(), {}, []
    chosen = options.parts or ["hardware", *(MORE if options.more else CHECKS.keys() - MORE)]
    for limit, stage in STAGES:
        seconds = min(limit, started + options.seconds - time.monotonic())
        with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(len(stage)) as pool:
            folders = {part: Path(scratch, part) for part in stage if part in chosen}
            running = {pool.submit(run_part, part, options.device, folders[part], seconds): part for part in folders}
            while running:
                ended, elapsed = wait(running, timeout=1).done, round(time.monotonic() - started)
                results |= {part: figures_so_far(folders[part]) for part in running.values()}
                for future in ended:
                    part = running.pop(future)
                    results[part] = future.result()
                    found += faults(part, results[part])
                    print(f"{elapsed} s, {part}: {json.dumps(results[part])}", flush=True)
                summary = {"seconds": elapsed, "unfinished": list(running.values()), "faults": found}
                summary["missed_targets"] = missed_targets(results)
                save(results | summary, options.out)
        if "error" in results.get("hardware", {}):
            break
    sys.exit("\n".join(found) or 0)


if __name__ == "__main__":
    main()
