"""Whole training steps, emulator included, against PFRL and Tianshou (the `bench` extra). Needs an idle machine.

    python scripts/benchmark_training.py --out results/benchmarks/training.json

Every contender has a process of its own. They take turns, and each figure is the median of its turns.
"""

import argparse
import multiprocessing
import statistics
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch
from measuring import is_installed, median_seconds, report, start_trainer, time_calls
from peers import pfrl_contender, tianshou_contender

from rainbow.envs.atari import AtariEnv
from rainbow.runs.request import resolve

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
            time_calls(trainer.memory, method, spent, "replay")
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--game", default="space_invaders")
    parser.add_argument("--presets", nargs="+", default=["data-efficient", "paper"])
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument(
        "--contenders", nargs="+", choices=[*OURS, *PEERS], default=["rainbow", "rainbow-compressed", *PEERS]
    )
    parser.add_argument("--turns", type=int, default=11)
    parser.add_argument("--steps", type=int, default=80, help="in one turn: whole rounds and update periods")
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    names = [name for name in options.contenders if name in OURS or is_installed(name)]
    results = {"game": options.game, "turns": options.turns, "steps": options.steps}
    for preset in options.presets:
        results[preset] = {}
        for threads in options.threads:
            configs = {name: settings(options.game, preset, threads, **OURS.get(name, {})) for name in names}
            results[preset][f"ms_per_step_{threads}_thread"] = race(configs, options.turns, options.steps)
        results[preset] |= profile(settings(options.game, preset, 1), options.turns * options.steps)
    report(results, options.out)


if __name__ == "__main__":
    main()
