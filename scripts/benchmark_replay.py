"""The replay: its speed, its size, and the cost of saving and loading it.

python scripts/benchmark_replay.py sampling --out results/benchmarks/replay.json
"""

import itertools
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
from measuring import Commands, is_installed, median_seconds, random_play, report

from rainbow.cli.main import main as rainbow_command
from rainbow.replay import ReplayMemory
from rainbow.runs import machine
from rainbow.runs.records import read_lines
from rainbow.training.planning.footprint import MOST_UNSAVED_STEPS
from rainbow.training.trainer import Trainer

# Sampling

BATCH, HISTORY, N_STEP = 32, 4, 3
SMALL, LARGE, PLAYED_STEPS, REPEATS = 100_000, 1_000_000, 5000, 200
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


def measure_sampling(options):
    """Sampling 32 transitions and updating their priorities, against a bare gather and cpprb (the `bench` extra).

    The contenders take turns, and each figure is the median of its turns. It takes about 9 GB of RAM.
    """
    steps = list(random_play("space_invaders", PLAYED_STEPS))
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


# Memory, saving and loading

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
            trainer.replay.add(frames, zeros, zeros, falses, falses)
            trainer.step += NUM_ENVS
        scores = play_round(trainer)
        if trainer.step >= stop_step:
            print(json.dumps(figures | {"steady_gb": machine.resident_ram() / 1e9}), file=sys.stderr, flush=True)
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


def measure_sizes(options):
    """A million compressed transitions of each of six games, scaled up from random play."""
    sizes = {game: compressed_gb_per_million(game) for game in GAMES}
    report({"compressed_gb_per_million": sizes | {"mean": round(statistics.fmean(sizes.values()), 3)}}, options.out)


def measure_full_replay(options):
    """`saving` times a save and a load of a million transitions; `growth` follows the memory over ten wraps.

    Playing ten million steps takes hours, so the replay is filled from a recording of real play, over and over. No
    frame is stored against a distant one, so the repetition makes nothing smaller. All else is a real `rainbow train`.
    """
    results = {}
    for storage in options.storage:
        with tempfile.TemporaryDirectory() as scratch:
            results[storage] = options.part(storage, Path(scratch))
    report(results, options.out)


def main():
    commands = Commands(__doc__)
    commands.add("sampling", measure_sampling)
    commands.add("sizes", measure_sizes)
    for part in (saving, growth):
        parser = commands.add(part.__name__, measure_full_replay)
        parser.add_argument("--storage", nargs="+", default=["compressed", "raw"], help="raw takes 8 GB of RAM")
        parser.set_defaults(part=part)
    commands.run()


if __name__ == "__main__":
    hurried_train(int(sys.argv[2]), sys.argv[3:]) if sys.argv[1:2] == ["--child"] else main()
