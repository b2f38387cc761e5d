"""What a round of `paper` costs the host on the CUDA path, with the device's work left out. It needs no GPU.

    mkdir first && git archive 28302a8 | tar x -C first
    python scripts/benchmark_host.py --first-release first --out results/benchmarks/host.json

The graphs and the uploads do nothing, and the games are a still picture in one worker process. What is timed is the
processor time of the training thread. The contenders take turns, each in a process of its own.
"""

import argparse
import multiprocessing
import statistics
import sys
import time
from pathlib import Path

import cloudpickle
import gymnasium
import numpy as np
import torch

NUM_ENVS, HELD, TURNS, ROUNDS = 16, 100_000, 15, 200
SETTINGS = {"num_envs": NUM_ENVS, "learning_starts": HELD, "replay_capacity": HELD}
CPU = torch.device("cpu")


class Still(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 255, (84, 84), np.uint8)
    action_space = gymnasium.spaces.Discrete(6)
    frame = np.ones((84, 84), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.frame, {}

    def step(self, action):
        return self.frame, 0.0, self.np_random.random() < 0.001, False, {}


def todays_trainer(storage):
    from rainbow.backends.cuda.backend import CudaBackend
    from rainbow.envs.pool import EnvPool
    from rainbow.envs.source import EnvSource
    from rainbow.settings.config import Config, EnvSettings
    from rainbow.training import build
    from rainbow.training.trainer import Trainer

    config = Config(env="still", **SETTINGS)
    source = EnvSource(config.only(EnvSettings), Still)
    learner = build.build_learner(config, source.spaces, {}, CPU)
    memory, frames = build.build_memory(config, source.spaces, "raw"), None
    if storage == "device":
        frames = build.build_device_frames(config, source.spaces, learner)
        memory.keep_frames_in(frames)
    path = CudaBackend(learner, NUM_ENVS, frames)
    leave_the_device_out(path, learner)
    return Trainer(
        config, source.spaces, EnvPool(source, NUM_ENVS, config.history, workers=1), memory, path, lambda: None
    )


def first_release_trainer(folder):
    sys.path.insert(0, folder)
    cloudpickle.register_pickle_by_value(sys.modules[__name__])  # or its worker would not find `Still`
    from rainbow.config import Config, EnvSettings, LearnerSettings, NetworkSettings

    from rainbow.agent.network import Network
    from rainbow.backends.cuda.backend import CudaLearner
    from rainbow.envs.pool import EnvPool
    from rainbow.envs.source import EnvSource
    from rainbow.training.trainer import Trainer

    config = Config(env="still", **SETTINGS)
    source = EnvSource(config.part(EnvSettings), Still)
    network = Network(config.part(NetworkSettings), source.spaces.frame_shape, source.spaces.action_count)
    learner = CudaLearner(network, config.part(LearnerSettings), CPU, 0, NUM_ENVS, graphs=False)
    leave_the_device_out(learner, learner)
    return Trainer(config, source.spaces, EnvPool(source, NUM_ENVS, config.history, workers=1), learner, "raw")


def leave_the_device_out(path, learner):
    result, actions = path._run_update(), path._run_acting()
    path._run_update, path._run_acting = (lambda: result), (lambda: actions)
    for upload in (path._batch, path._stacks):
        upload._buffer = torch.empty_like(upload._buffer, device="meta")
    learner.noise = learner.noise[:, :1]  # the call is the host's work, and the drawing the device's


def serve(connection, make_trainer, argument):
    torch.set_num_threads(1)
    trainer = make_trainer(argument)
    while trainer.step < HELD + 10 * NUM_ENVS:
        trainer.play_round()
    connection.send(None)
    while connection.recv():
        started = time.thread_time()
        for _ in range(ROUNDS):
            trainer.play_round()
        connection.send((time.thread_time() - started) / ROUNDS * 1e6)


def main():
    from measuring import report  # not at the top, where it would bring today's package into every process

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-release", type=Path, help="a copy of commit 28302a8")
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    contenders = {"frames on the device": (todays_trainer, "device"), "frames in RAM": (todays_trainer, "raw")}
    if options.first_release:
        contenders["first release"] = first_release_trainer, str(options.first_release.resolve())
    connections, times = {}, {name: [] for name in contenders}
    for name, contender in contenders.items():
        connections[name], remote = multiprocessing.Pipe()
        multiprocessing.get_context("spawn").Process(target=serve, args=(remote, *contender), daemon=True).start()
        remote.close()
        connections[name].recv()
    for _ in range(TURNS):
        for name, connection in connections.items():
            connection.send(True)
            times[name].append(connection.recv())
    for connection in connections.values():
        connection.send(False)
    medians = {name: round(statistics.median(each)) for name, each in times.items()}
    report({"num_envs": NUM_ENVS, "microseconds_a_round": medians}, options.out)


if __name__ == "__main__":
    main()
