"""The one place that turns settings into parts, and wires them into a trainer."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import torch
from torch import nn

from rainbow.agent.extras.augmentation import AUGMENTATIONS, ImageAugmentation
from rainbow.agent.extras.conservative import Conservative
from rainbow.agent.extras.container import Extras
from rainbow.agent.extras.munchausen import Munchausen
from rainbow.agent.extras.resets import reset
from rainbow.agent.extras.self_prediction import SelfPrediction
from rainbow.agent.learner import Learner, TargetRule, greedy_target
from rainbow.agent.network import Network
from rainbow.agent.noise import Noise
from rainbow.agent.optimiser import Adam, Optimiser, OwnOptimiser
from rainbow.agent.own_parts import make_module
from rainbow.agent.policy_file import read_policy_file
from rainbow.agent.seeding import Seeding, seeded
from rainbow.agent.weights import copy_arrays
from rainbow.archive import Arrays
from rainbow.backends.cpu.backend import FastCpuBackend, torch_threads_per_half
from rainbow.backends.cuda.backend import CudaBackend
from rainbow.backends.cuda.device_frames import DeviceFrames
from rainbow.backends.devices import torch_set_up
from rainbow.backends.plain import PlainBackend
from rainbow.backends.protocol import Backend
from rainbow.backends.torch_compile import compile_learner
from rainbow.data.loading import load_transitions
from rainbow.data.transitions import Transitions
from rainbow.digests import derive_seed
from rainbow.envs.pool import EnvPool
from rainbow.envs.source import EnvSource
from rainbow.envs.spaces import Spaces
from rainbow.envs.vector_pool import VectorPool
from rainbow.errors import BadInput
from rainbow.replay import ReplayMemory
from rainbow.runs import machine
from rainbow.settings.algorithm import LearnerSettings, NetworkSettings
from rainbow.settings.config import Config
from rainbow.settings.parts import Parts
from rainbow.training.engines.feed import Feed
from rainbow.training.engines.overlapped import OverlappedEngine, updates_at_once, usual_moves
from rainbow.training.engines.serial import SerialEngine
from rainbow.training.environments import Environments
from rainbow.training.metrics import IntervalMetrics
from rainbow.training.trainer import Trainer


class Hardware(NamedTuple):
    """What the settings left to this machine."""

    device: torch.device
    threads: int
    workers: int
    storage: str
    backend: str


def build_trainer(config: Config, source: EnvSource, parts: Parts, hardware: Hardware, resources: ExitStack) -> Trainer:
    """A trainer at step 0. Its workers, threads and process-wide settings last as long as `resources`."""
    resources.enter_context(torch_set_up(hardware.device, hardware.threads, config.deterministic, config.tf32))
    resources.callback(cv2.setNumThreads, cv2.getNumThreads())
    cv2.setNumThreads(1)  # a frame is too small to share out
    spaces = source.spaces
    if envs := build_envs(config, source, hardware.workers):
        resources.callback(envs.close)
    learner = build_learner(config, spaces, parts, hardware.device)
    replay = build_replay(config, spaces, "raw" if hardware.storage == "device" else hardware.storage)
    frames = build_device_frames(config, spaces, learner) if hardware.storage == "device" else None
    if frames:
        replay.keep_frames_in(frames)
    has_free_core = partial(_leaves_two_cores, envs, machine.available_cores())
    backend = resources.enter_context(closing(build_backend(hardware.backend, config, learner, frames, has_free_core)))

    metrics = IntervalMetrics(spaces.action_names, config.info_names)
    feed = Feed(config, learner, replay, metrics.add_update)
    if config.data:
        log = load_transitions(config, source)
        log = log.split()[0] if config.is_a_log else log
        log = log._replace(rewards=feed.as_learned(log.rewards))
        feed.add_log(build_log_replay(config, spaces, log), log)
    reset_networks = partial(reset_learner, config, spaces, parts, backend)
    if isinstance(backend, CudaBackend):
        return Trainer(config, spaces, envs, OverlappedEngine(backend, feed, reset_networks), metrics)
    return Trainer(config, spaces, envs, SerialEngine(backend, feed, reset_networks), metrics)


def build_envs(config: Config, source: EnvSource, workers: int) -> Environments | None:
    if config.is_a_log:
        return None
    if config.vector:
        return VectorPool(source, config.num_envs, config.info_names)
    source = replace(source, unpooled_share=config.unpooled_share)
    return EnvPool(source, config.num_envs, workers, info_names=config.info_names)


def build_backend(
    name: str,
    config: Config,
    learner: Learner,
    frames: DeviceFrames | None = None,
    has_free_core: Callable[[], bool] = lambda: True,
) -> Backend:
    """Call this inside `torch_set_up`, whose threads the backend shares out."""
    if name == "fast-cpu":
        threads = torch.get_num_threads()
        torch.set_num_threads(torch_threads_per_half(threads))
        return FastCpuBackend(learner, config.num_envs, threads, has_free_core)
    backend = PlainBackend(learner)
    if name != "plain":
        backend = CudaBackend(learner, config.num_envs, frames, updates_at_once(config), usual_moves(config))
    if config.compile:
        compile_learner(backend, config.num_envs)
    if isinstance(backend, CudaBackend) and name == "cuda-graphs":
        backend.switch_to_graphs()
    return backend


def _leaves_two_cores(envs: Environments | None, cores: int) -> bool:
    """A second thread that has to share a worker's core holds both up."""
    return not envs or envs.busy_workers() <= max(0, cores - 2)


def build_device_frames(config: Config, spaces: Spaces, learner: Learner) -> DeviceFrames:
    spare = staged_frames(config, learner.extras.future_steps)
    return DeviceFrames(config.most_transitions, spare, spaces.frame_shape, spaces.frame_dtype, learner.device)


def staged_frames(config: Config, future_steps: int) -> int:
    """In all the batches that a GPU holds at once."""
    return updates_at_once(config) * config.batch_size * (2 + future_steps) * config.history


def build_replay(config: Config, spaces: Spaces, storage: str) -> ReplayMemory:
    return ReplayMemory(
        capacity=config.replay_capacity,
        frame_shape=spaces.frame_shape,
        frame_dtype=spaces.frame_dtype,
        history=config.history,
        n_step=config.window_steps,
        discount=config.discount,
        priority_exponent=config.sampling_exponent,
        num_envs=config.num_envs,
        storage=storage,
        seed=derive_seed(config.seed, "replay"),
    )


def build_log_replay(config: Config, spaces: Spaces, log: Transitions) -> ReplayMemory:
    capacity, seed = max(len(log.actions), config.history + config.window_steps), derive_seed(config.seed, "log")
    replay = build_replay(replace(config, replay_capacity=capacity, num_envs=1, seed=seed), spaces, "raw")
    replay.fill(*log)
    return replay


def build_network(config: Config, spaces: Spaces, parts: Parts) -> Network:
    settings, learning, seed = (
        config.only(NetworkSettings),
        config.only(LearnerSettings),
        derive_seed(config.seed, "weights"),
    )
    return Network(settings, spaces.layout, spaces.action_count, seed, parts, learning)


def build_extras(config: Config, network: Network, parts: Parts) -> Extras:
    def own_module(setting: str, argument: object) -> nn.Module | None:
        if setting not in parts:
            return None
        with seeded(derive_seed(config.seed, setting), torch.device("cpu")):
            return make_module(parts[setting], argument)

    augmentation = own_module("augmentation", network.input_shape)
    if config.augmentation in AUGMENTATIONS:
        augmentation = ImageAugmentation(config.augmentation, config.shift_pixels, network.layout)
    auxiliary_loss = own_module("auxiliary_loss", network)
    if config.auxiliary_loss == "spr":
        generator = torch.Generator().manual_seed(derive_seed(config.seed, "auxiliary_loss"))
        auxiliary_loss = SelfPrediction(network, config.only(LearnerSettings), generator)
    conservative = Conservative(config.cql_weight, config.logged_samples) if config.cql_weight else None
    return Extras(augmentation, auxiliary_loss, own_module("reward_bonus", network.input_shape), conservative)


def build_learner(config: Config, spaces: Spaces, parts: Parts, device: torch.device) -> Learner:
    settings, network = config.only(LearnerSettings), build_network(config, spaces, parts)
    extras = build_extras(config, network, parts)
    parameters = extras.to(device).trained_parameters(network.to(device))
    optimiser: Optimiser
    if "optimizer" in parts:
        optimiser = OwnOptimiser(parameters, settings, parts["optimizer"])
    else:
        optimiser = Adam(parameters, settings)
    rule: TargetRule = greedy_target
    if config.munchausen:
        rule = Munchausen(config.munchausen_scale, config.munchausen_temperature)
    noise = Noise(network.noise_length, derive_seed(config.seed, "noise"), device)
    draws = parts or extras.augmentation is not None or config.head_kind == "iqn"
    seeding = Seeding(derive_seed(config.seed, "parts") if draws else None, device)
    return Learner(network, extras, rule, optimiser, noise, seeding, settings)


def reset_learner(config: Config, spaces: Spaces, parts: Parts, backend: Backend) -> None:
    """Toward the first weights of two other seeds: one for the target network, and one for all else."""
    seeds = [derive_seed(config.seed, "reset", backend.learner.updates, each) for each in ("online", "target")]
    fresh = build_learner(replace(config, seed=seeds[0]), spaces, parts, torch.device("cpu"))
    fresh_target = build_network(replace(config, seed=seeds[1]), spaces, parts)
    backend.load_state_dict(reset(backend.learner, fresh, fresh_target, config.reset_kept_share))


def starting_weights(config: Config, spaces: Spaces, parts: Parts) -> Arrays:
    """Those of `init_from`, checked against this run's network."""
    origin, network = Path(config.init_from), build_network(config, spaces, parts)
    header, weights = read_policy_file(origin)
    if (actions := len(header.action_names)) != network.action_count:
        raise BadInput(f"{origin} has {actions} actions, and {config.task} has {network.action_count}")
    copy_arrays(weights, network.state_dict(), f"{origin} does not fit the network")
    return weights
