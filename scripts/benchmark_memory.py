"""Memory, saving and loading with a full replay of a million transitions.

    python scripts/benchmark_memory.py saving --out results/benchmarks/memory_saving.json

Playing ten million steps takes hours, so the replay is filled from a recording of real play, over and over. No frame
is stored against a distant one, so the repetition makes nothing smaller. All else is a real `rainbow train`.
"""

import argparse
import json
import resource
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
from measuring import random_play, report

from rainbow.cli.main import main as rainbow_command
from rainbow.replay import ReplayMemory
from rainbow.runs import machine
from rainbow.runs.records import read_lines
from rainbow.training.planning.footprint import MOST_UNSAVED_STEPS
from rainbow.training.trainer import Trainer

CAPACITY, NUM_ENVS = 1_000_000, 16
GAMES = ("pong", "breakout", "seaquest", "ms_pacman", "space_invaders", "riverraid")
RUN = ["train", "--game", "space_invaders", "--device", "cpu", "--threads", "1", "--learning-starts", "100"]
RUN += ["--eval-episodes", "1", "--eval-every", "1M", "--checkpoint-every", "1e9", "--log-every", "50k"]
RUN += ["--num-envs", str(NUM_ENVS), "--workers", "0"]
STEPS_A_ROUND = 50_000  # of which the last in each environment is real, with its updates
SIZED_STEPS, RECORDED_STEPS = 10_000, 2000


def compressed_gb_per_million(game):
    memory = ReplayMemory(SIZED_STEPS, storage="compressed")
    for frame, ended in random_play(game, SIZED_STEPS):
        memory.add(frame[None], [0], [0.0], [ended], [False])
    return round(memory.nbytes / SIZED_STEPS / 1000, 3)


def hurried_train(stop_step, arguments):
    """`rainbow train` with recorded steps between its real ones. At `stop_step` it gets a SIGTERM."""
    recording = np.array([frame for frame, _ in random_play("space_invaders", RECORDED_STEPS)])
    starts = np.arange(NUM_ENVS) * len(recording) // NUM_ENVS
    play_round, figures = Trainer.play_round, {}
    falses, zeros = np.zeros(NUM_ENVS, bool), np.zeros(NUM_ENVS, np.int64)

    def hurried_round(trainer):
        if "peak_gb_after_loading" not in figures:
            figures["peak_gb_after_loading"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        for _ in range(min(STEPS_A_ROUND, stop_step - trainer.step) // NUM_ENVS - 1):
            frames = recording[(starts + trainer.step // NUM_ENVS) % len(recording)]
            trainer.memory.add(frames, zeros, zeros, falses, falses)
            trainer.step += NUM_ENVS
        scores = play_round(trainer)
        if trainer.step >= stop_step:
            print(json.dumps(figures | {"steady_gb": machine.resident_memory() / 1e9}), file=sys.stderr, flush=True)
            signal.raise_signal(signal.SIGTERM)
        return scores

    with patch.object(Trainer, "play_round", hurried_round):
        sys.exit(rainbow_command(arguments))


def train_until(step, folder, storage):
    """The child's own figures, the time from its signal to its exit, and what it wrote after the signal."""
    command = [sys.executable, __file__, "--child", str(step), *RUN, "--replay-storage", storage, "--run-dir", folder]
    before = set(folder.glob("resume/*"))
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as child:
        figures, signalled = json.loads(child.stderr.readline()), time.monotonic()
        assert child.wait() == 128 + signal.SIGTERM, child.stderr.read()
        figures["seconds_from_signal_to_exit"] = time.monotonic() - signalled
    frames = {path: path.stat().st_size for path in folder.glob("resume/frames-*")}
    figures["share_of_frame_files_written"] = sum(frames[path] for path in frames.keys() - before) / sum(
        frames.values()
    )
    figures["disk_gb"] = sum(path.stat().st_size for path in folder.rglob("*")) / 1e9
    return {name: round(value, 3) for name, value in figures.items()}


def saving(storage, folder):
    end = CAPACITY + MOST_UNSAVED_STEPS  # the slowest save: with as much unsaved as there can be
    slowest, resumed = train_until(end, folder, storage), train_until(end + CAPACITY // 100, folder, storage)
    return {
        "slowest_save_seconds": slowest["seconds_from_signal_to_exit"],
        "steady_gb": slowest["steady_gb"],
        "load_peak_over_steady": round(resumed["peak_gb_after_loading"] / slowest["steady_gb"], 3),
        "resumed_for_one_per_cent_more": resumed,
    }


def growth(storage, folder):
    """Of resident memory, less the replay's own size, over ten wraps after the replay is full."""
    disk_gb = train_until(11 * CAPACITY + 2 * STEPS_A_ROUND, folder, storage)["disk_gb"]
    full = [line for line in read_lines(folder / "metrics.jsonl") if line["step"] > CAPACITY]
    overheads, steady = [line["memory_gb"] - line["replay_gb"] for line in full], full[0]["memory_gb"]
    return {
        "resident_gb_when_full": round(steady, 3),
        "growth_share": round((overheads[-1] - overheads[0]) / steady, 4),
        "greatest_growth_share": round((max(overheads) - overheads[0]) / steady, 4),
        "disk_gb": disk_gb,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["sizes", "saving", "growth"], help="saving is timed: leave the machine idle")
    parser.add_argument("--storage", nargs="+", default=["compressed", "raw"], help="raw takes 8 GB of RAM")
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    results = {}
    if options.part == "sizes":
        sizes = {game: compressed_gb_per_million(game) for game in GAMES}
        results["compressed_gb_per_million"] = sizes | {"mean": round(statistics.fmean(sizes.values()), 3)}
    else:
        for storage in options.storage:
            with tempfile.TemporaryDirectory() as scratch:
                results[storage] = {"saving": saving, "growth": growth}[options.part](storage, Path(scratch))
    report(results, options.out)


if __name__ == "__main__":
    hurried_train(int(sys.argv[2]), sys.argv[3:]) if sys.argv[1:2] == ["--child"] else main()
