"""What a round of `paper` costs the host on the CUDA backend, with the device's work left out. It needs no GPU.

    python scripts/benchmark_host.py --out results/benchmarks/host.json

The graphs and the uploads do nothing, and the games are a still picture in one worker process. What is timed is the
processor time of the training thread. The two ways to store frames take turns.
"""

import argparse
import time
from contextlib import ExitStack
from pathlib import Path

import gymnasium
import numpy as np
import torch
from measuring import report

from rainbow.envs.source import EnvSource
from rainbow.settings.config import Config, EnvSettings
from rainbow.training import build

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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--capacity", type=int, default=100_000, help="of the replay")
    parser.add_argument("--turns", type=int, default=15)
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    torch.set_num_threads(1)
    with ExitStack() as resources:
        trainers = [warm_trainer(storage, options.capacity, resources) for storage in STORAGES.values()]
        turns = [[microseconds_a_round(trainer) for trainer in trainers] for _ in range(options.turns)]
    medians = {name: round(median) for name, median in zip(STORAGES, np.median(turns, axis=0), strict=True)}
    report({"num_envs": NUM_ENVS, "microseconds_a_round": medians}, options.out)


if __name__ == "__main__":
    main()
