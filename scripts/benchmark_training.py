"""The speed of training. It needs an idle machine; the peers come with the `bench` extra.

python scripts/benchmark_training.py steps --out results/benchmarks/training.json
"""

import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, nullcontext
from functools import partial
from pathlib import Path
from unittest.mock import patch

import gymnasium
import numpy as np
import torch
from measuring import Commands, is_installed, median_seconds, report, start_trainer, time_calls
from peers import pfrl_contender, tianshou_contender

from rainbow import load_policy
from rainbow.agent.batches import dummy_batch
from rainbow.backends.cpu.heads import HandWrittenLoss
from rainbow.backends.devices import find_device, torch_set_up
from rainbow.backends.plain import PlainBackend
from rainbow.envs.atari import AtariEnv
from rainbow.envs.pool import EnvPool
from rainbow.envs.source import EnvSource
from rainbow.evaluation.evaluator import Evaluator
from rainbow.evaluation.protocol import Protocol
from rainbow.runs.request import resolve
from rainbow.settings.config import SWITCHES, Config, EnvSettings
from rainbow.settings.resolve import to_config
from rainbow.training import build

# Whole steps, against the peers

WARM_UP_STEPS = 2000
SQUARE_SIDE = 1500  # of the matrices whose product measures the rate of arithmetic
PEERS = {"pfrl": pfrl_contender, "tianshou": tianshou_contender}
OURS = {"rainbow": {}, "rainbow-plain": {"fast_path": False}, "rainbow-compressed": {"replay_storage": "compressed"}}
LEARNER_STAGES = {
    "_see_obs": "convolutions forward",
    "_see_next_obs": "convolutions forward",
    "_streams_forward": "streams forward",
    "_loss": "loss",
    "_back_to_features": "streams backward",
    "_back_to_stream_weights": "streams backward",
    "_back_through_torso": "convolutions backward",
    "_move_weights": "clipping, Adam and noise",
    "act": "acting",
}


def settings(game, preset, threads, **changes):
    shortened = {"learning_starts": WARM_UP_STEPS, "replay_capacity": 100_000, "replay_storage": "raw"}
    one_process = {"device": "cpu", "threads": threads, "workers": 0, "num_envs": 1}  # as the peers have
    return resolve({"game": game, "preset": preset} | one_process | shortened | changes).config


def our_contender(trainer):
    def play(steps):
        for _ in range(steps // trainer.config.num_envs):
            trainer.play_round()
        return trainer.learner.updates

    return play


def serve(connection, name, config):
    with ExitStack() as resources:
        torch.set_num_threads(config.threads)
        play = PEERS[name](config) if name in PEERS else our_contender(start_trainer(config, resources))
        updates = play(config.learning_starts + 40 * config.update_period_steps)
        connection.send(None)
        while steps := connection.recv():
            started = time.perf_counter()
            before, updates = updates, play(steps)
            due = steps // config.update_period_steps * config.updates_per_period
            assert updates - before == due, f"{name} did other work"
            connection.send((time.perf_counter() - started) / steps * 1000)


def race(configs, turns, steps):
    """Milliseconds a step, for each of `configs`: name → Config."""
    connections = {}
    for name, config in configs.items():
        connections[name], remote = multiprocessing.Pipe()
        multiprocessing.get_context("spawn").Process(target=serve, args=(remote, name, config), daemon=True).start()
        remote.close()
        connections[name].recv()  # warmed up: in turn, as threads that compete for cores crawl
    times = {name: [] for name in configs}
    for _ in range(turns):
        for name, connection in connections.items():
            connection.send(steps)
            times[name].append(connection.recv())
    for connection in connections.values():
        connection.send(0)
    return {name: round(statistics.median(each), 2) for name, each in times.items()}


def profile(config, steps):
    """Our milliseconds a step by stage, and what dense arithmetic at full rate, plus the emulator, would take."""
    spent = Counter()
    with ExitStack() as resources:
        trainer = start_trainer(config, resources)
        backend, play = trainer.engine.backend, our_contender(trainer)
        play(config.learning_starts + 40 * config.update_period_steps)
        for method, stage in LEARNER_STAGES.items():
            time_calls(backend, method, spent, stage)
        for method in ("add", "sample_into", "update_priorities"):
            time_calls(trainer.replay, method, spent, "replay")
        time_calls(trainer.envs, "collect", spent, "emulator")
        total = median_seconds(lambda: play(steps), repeats=1)
        spent["the rest"] = total - spent.total()

        square = torch.randn(SQUARE_SIDE, SQUARE_SIDE)
        flops_per_second = 2 * SQUARE_SIDE**3 / median_seconds(lambda: square @ square, repeats=9)
        env = AtariEnv(config.game)
        env.reset(seed=0)
        emulator = median_seconds(lambda: env.step(0), repeats=200)
        flops = dense_flops_per_step(backend.learner.online, config)
        patches = backend._torsos.obs
        return {
            "stages_ms": {stage: round(seconds / steps * 1000, 2) for stage, seconds in spent.most_common()},
            "distinct_patch_share": [round(c / m, 2) for c, m in zip(patches.counts, patches.most, strict=True)],
            "gflops": round(flops_per_second / 1e9, 1),
            "dense_ms": round((flops / flops_per_second + emulator) * 1000, 2),
        }


def dense_flops_per_step(network, config):
    size, layers = 84, []
    for layer in network.torso:
        size = layer.output_size(size)
        layers.append(2 * layer.weight.numel() * size**2)
    layers += [2 * layer.weight.numel() for each in (network.value, network.advantage) for layer in each.children()]
    forward = np.sum(layers)
    update = config.batch_size * (5 * forward - layers[0])  # three passes forward; backward is two, less the pixels
    return forward + update / config.update_period_steps


def measure_steps(options):
    """Milliseconds for a whole step, emulator included, against PFRL and Tianshou, and ours by stage.

    Every contender has a process of its own. They take turns, and each figure is the median of its turns.
    """
    names = [name for name in options.contenders if name in OURS or is_installed(name)]
    results = {"game": options.game, "turns": options.turns, "steps": options.steps}
    for preset in options.presets:
        results[preset] = {}
        for threads in options.threads:
            configs = {name: settings(options.game, preset, threads, **OURS.get(name, {})) for name in names}
            results[preset][f"ms_per_step_{threads}_thread"] = race(configs, options.turns, options.steps)
        results[preset] |= profile(settings(options.game, preset, 1), options.turns * options.steps)
    report(results, options.out)


# Heads and targets

VARIANTS = {
    "the preset": {},
    **{f"--no-{name.replace('_', '-')}": {name: False} for name in SWITCHES},
    "--munchausen --no-double": {"munchausen": True, "double": False},
    "--no-munchausen --double": {"munchausen": False, "double": True},
    "--head hl-gauss": {"head": "hl-gauss"},
    "--head examples.own_head:Gaussian": {"head": "examples.own_head:Gaussian"},
    "the preset, with its loss by autograd": {},
}


def variant_speeds(task, preset, turns, steps):
    with ExitStack() as resources:
        plays = {}
        for name, changes in VARIANTS.items():
            layer = task | {"preset": preset, "device": "cpu", "threads": 1, "workers": 0, "replay_capacity": 20_000}
            config = resolve(layer | {"learning_starts": WARM_UP_STEPS} | changes).config
            with patch.object(HandWrittenLoss, "covers", lambda _: False) if "autograd" in name else nullcontext():
                plays[name] = our_contender(start_trainer(config, resources))
            plays[name](WARM_UP_STEPS + steps)
        seconds = [[median_seconds(partial(play, steps), 1) for play in plays.values()] for _ in range(turns)]
    return dict(zip(plays, (round(steps / each) for each in np.median(seconds, axis=0)), strict=True))


def measure_variants(options):
    """Steps a second on one thread, for each ablation and for other heads and targets. They take turns."""
    tasks = {
        "fast": ({"game": "space_invaders"}, 640),
        "fast-100k": ({"game": "space_invaders"}, 48),
        "paper": ({"game": "space_invaders"}, 64),
        "auto": ({"env": "CartPole-v1"}, 1600),
    }
    speeds = {name: variant_speeds(tasks[name][0], name, options.turns, tasks[name][1]) for name in options.presets}
    report({"steps_per_second": speeds}, options.out)


# More cores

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


def measure_cores(options):
    """What more processes buy: two runs side by side, more environments, and evaluation in a batch. Linux only."""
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


# bfloat16

PRECISIONS = ("float32", "bf16")


def seconds_an_update(preset, device, options):
    """The two take turns. The first turn sets the kernels up, and is not counted."""
    spaces = EnvSource(EnvSettings(game="space_invaders")).spaces
    settings = {"game": "space_invaders", "preset": preset}
    settings |= {"batch_size": options.batch_size} if options.batch_size else {}
    learners = {
        name: build.build_learner(to_config(settings | {"precision": name}), spaces, {}, device) for name in PRECISIONS
    }
    first, times = learners["float32"], {name: [] for name in PRECISIONS}
    batch = dummy_batch(first.online, first.settings.batch_size, first.extras.future_steps, np.random.default_rng(0))
    for _ in range(options.turns + 1):
        for name, learner in learners.items():
            started = time.perf_counter()
            PlainBackend(learner).update(*batch)
            times[name].append(time.perf_counter() - started)
    return {name: round(statistics.median(each[1:]), 4) for name, each in times.items()}


def measure_precision(options):
    """Seconds for one update of the large presets, in float32 and in bfloat16, on any hardware."""
    device = find_device(options.device)
    with torch_set_up(device, options.threads):
        report({preset: seconds_an_update(preset, device, options) for preset in options.presets}, options.out)


# The host's share of a round on CUDA

NUM_ENVS, ROUNDS = 32, 100  # the rounds of one turn
STORAGES = {"frames on the device": "device", "frames in RAM": "raw"}


class Still(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 255, (84, 84), np.uint8)
    action_space = gymnasium.spaces.Discrete(6)
    frame = np.ones((84, 84), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.frame, {}

    def step(self, action):
        return self.frame, 0.0, self.np_random.random() < 0.001, False, {}


def warm_trainer(storage, capacity, resources):
    """With a full replay, and past its first updates."""
    config = Config(env="still", num_envs=NUM_ENVS, learning_starts=capacity, replay_capacity=capacity)
    source = EnvSource(config.only(EnvSettings), Still)
    trainer = build.build_trainer(
        config, source, {}, build.Hardware(torch.device("cpu"), 1, 1, storage, "cuda-eager"), resources
    )
    leave_the_device_out(trainer.engine.backend)
    while trainer.step < capacity + 10 * NUM_ENVS:
        trainer.play_round()
    return trainer


def leave_the_device_out(backend):
    results, actions = backend._updates(backend._usual_moves), backend._acting()
    backend._update_graphs = {
        moves: lambda moves=moves: results[: len(moves)] for moves in (backend._usual_moves, (False,))
    }
    backend._acting_graph, backend.learner.move_target = lambda: actions, lambda: None
    for upload in (backend._batches, backend._seen):
        upload._buffer = torch.empty_like(upload._buffer, device="meta")
    backend._noises = backend._noises[:, :, :1]  # the call is the host's work, and the drawing the device's
    backend._batches.tensors = {}


def microseconds_a_round(trainer):
    started = time.thread_time()
    for _ in range(ROUNDS):
        trainer.play_round()
    return (time.thread_time() - started) / ROUNDS * 1e6


def measure_host(options):
    """What a round of `paper` costs the host on the CUDA backend, without the device's work. It needs no GPU.

    The graphs and the uploads do nothing, and the games are a still picture in one worker process. What is timed is the
    processor time of the training thread. The two ways to store frames take turns.
    """
    torch.set_num_threads(1)
    with ExitStack() as resources:
        trainers = [warm_trainer(storage, options.capacity, resources) for storage in STORAGES.values()]
        turns = [[microseconds_a_round(trainer) for trainer in trainers] for _ in range(options.turns)]
    medians = {name: round(median) for name, median in zip(STORAGES, np.median(turns, axis=0), strict=True)}
    report({"num_envs": NUM_ENVS, "microseconds_a_round": medians}, options.out)


def main():
    commands = Commands(__doc__)
    steps = commands.add("steps", measure_steps)
    steps.add_argument("--game", default="space_invaders")
    steps.add_argument("--presets", nargs="+", default=["data-efficient", "paper"])
    steps.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    steps.add_argument(
        "--contenders", nargs="+", choices=[*OURS, *PEERS], default=["rainbow", "rainbow-compressed", *PEERS]
    )
    steps.add_argument("--turns", type=int, default=11)
    steps.add_argument("--steps", type=int, default=80, help="in one turn: whole rounds and update periods")
    variants = commands.add("variants", measure_variants)
    variants.add_argument("--presets", nargs="+", default=["fast", "paper", "auto"])
    variants.add_argument("--turns", type=int, default=7)
    cores = commands.add("cores", measure_cores)
    cores.add_argument("--fast", action="store_true", help="instead, the fast preset on one core and on two")
    precision = commands.add("precision", measure_precision)
    precision.add_argument("--presets", nargs="+", default=["bbf", "btr"])
    precision.add_argument("--device", default="auto")
    precision.add_argument("--threads", type=int, default=1)
    precision.add_argument("--turns", type=int, default=3)
    precision.add_argument("--batch-size", type=int, help="in place of each preset's")
    host = commands.add("host", measure_host)
    host.add_argument("--capacity", type=int, default=100_000, help="of the replay")
    host.add_argument("--turns", type=int, default=15)
    commands.run()


if __name__ == "__main__":
    main()
