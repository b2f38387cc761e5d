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
from rainbow.agent.extras.resets import reset
from rainbow.agent.extras.self_prediction import SelfPrediction
from rainbow.agent.learner import Learner, trained_parameters
from rainbow.agent.network import Network
from rainbow.agent.objectives import Objective
from rainbow.agent.optimiser import Adam, Optimiser, OwnOptimiser
from rainbow.agent.own_parts import make_module
from rainbow.agent.policy_file import read_policy_file
from rainbow.agent.seeding import Seeding, seeded
from rainbow.agent.weights import copy_arrays
from rainbow.archive import Arrays
from rainbow.backends.cpu import backend as fast_cpu
from rainbow.backends.cuda import backend as cuda
from rainbow.backends.cuda.device_frames import DeviceFrames
from rainbow.backends.devices import torch_set_up
from rainbow.backends.plain import Backend, PlainBackend, not_implemented
from rainbow.backends.torch_compile import compile_learner
from rainbow.envs.atari import FRAME_SHAPE
from rainbow.envs.inspection import Spaces
from rainbow.envs.pool import EnvPool
from rainbow.envs.source import EnvSource
from rainbow.errors import BadInput
from rainbow.layout import Layout
from rainbow.replay import ReplayMemory
from rainbow.runs import machine
from rainbow.seeds import derive_seed
from rainbow.settings.algorithm import LearnerSettings, NetworkSettings
from rainbow.settings.config import Config
from rainbow.settings.parts import Parts
from rainbow.settings.values import as_flag
from rainbow.training.trainer import Trainer


class Hardware(NamedTuple):
    """What the settings left to this machine."""

    device: torch.device
    threads: int
    workers: int
    storage: str


class BackendChoice(NamedTuple):
    name: str
    reason: str


def build_trainer(config: Config, source: EnvSource, parts: Parts, hardware: Hardware, resources: ExitStack) -> Trainer:
    """A trainer at step 0. Its workers, threads and process-wide settings last as long as `resources`."""
    resources.enter_context(torch_set_up(hardware.device, hardware.threads, config.deterministic, config.tf32))
    resources.callback(cv2.setNumThreads, cv2.getNumThreads())
    cv2.setNumThreads(1)  # a frame is too small to share out
    envs = resources.enter_context(closing(EnvPool(source, config.num_envs, config.history, hardware.workers)))
    learner = build_learner(config, source.spaces, parts, hardware.device)
    frames = build_device_frames(config, source.spaces, learner) if hardware.storage == "device" else None
    has_free_core = partial(_leaves_two_cores, envs, machine.available_cores())
    backend = resources.enter_context(closing(build_backend(config, source.spaces, learner, frames, has_free_core)))
    memory = build_memory(config, source.spaces, "raw" if frames else hardware.storage)
    if frames:
        memory.keep_frames_in(frames)
    return Trainer(
        config, source.spaces, envs, memory, backend, partial(reset_learner, config, source.spaces, parts, backend)
    )


def _leaves_two_cores(envs: EnvPool, cores: int) -> bool:
    """A second thread that has to share a worker's core holds both up."""
    return envs.busy_workers() <= max(0, cores - 2)


def build_device_frames(config: Config, spaces: Spaces, learner: Learner) -> DeviceFrames:
    batch_frames = config.batch_size * (2 + learner.objective.future_steps) * config.history
    return DeviceFrames(config.most_transitions, batch_frames, spaces.frame_shape, spaces.frame_dtype, learner.device)


def build_memory(config: Config, spaces: Spaces, storage: str) -> ReplayMemory:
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


def build_network(config: Config, spaces: Spaces, parts: Parts) -> Network:
    seed = derive_seed(config.seed, "weights")
    return Network(config.only(NetworkSettings), spaces.layout, spaces.action_count, seed, parts.get("torso"))


def build_objective(config: Config, network: Network, parts: Parts) -> Objective:
    def own_module(setting: str, argument: object) -> nn.Module | None:
        if setting not in parts:
            return None
        with seeded(derive_seed(config.seed, setting), torch.device("cpu")):
            return make_module(parts[setting], argument)

    settings = config.only(LearnerSettings)
    augmentation = own_module("augmentation", network.input_shape)
    if config.augmentation in AUGMENTATIONS:
        augmentation = ImageAugmentation(config.augmentation, config.shift_pixels, network.layout)
    auxiliary_loss = own_module("auxiliary_loss", network)
    if config.auxiliary_loss == "spr":
        generator = torch.Generator().manual_seed(derive_seed(config.seed, "auxiliary_loss"))
        auxiliary_loss = SelfPrediction(network, settings, generator)
    return Objective(settings, augmentation, auxiliary_loss)


def build_learner(config: Config, spaces: Spaces, parts: Parts, device: torch.device) -> Learner:
    settings, network = config.only(LearnerSettings), build_network(config, spaces, parts)
    objective = build_objective(config, network, parts)
    parameters = trained_parameters(network.to(device), objective.to(device))
    optimiser: Optimiser
    if "optimizer" in parts:
        optimiser = OwnOptimiser(parameters, settings, parts["optimizer"])
    else:
        optimiser = Adam(parameters, settings)
    draws = parts or objective.augmentation is not None or config.quantiles
    seeding = Seeding(derive_seed(config.seed, "parts") if draws else None, device)
    return Learner(network, objective, optimiser, settings, derive_seed(config.seed, "noise"), seeding)


def reset_learner(config: Config, spaces: Spaces, parts: Parts, backend: Backend) -> None:
    """Toward the first weights of two other seeds: one for the target network, and one for all else."""
    seeds = [derive_seed(config.seed, "reset", backend.learner.updates, each) for each in ("online", "target")]
    fresh = build_learner(replace(config, seed=seeds[0]), spaces, parts, torch.device("cpu"))
    fresh_target = build_network(replace(config, seed=seeds[1]), spaces, parts)
    backend.load_state_dict(reset(backend.learner, fresh, fresh_target, config.reset_kept_share))


def choose_backend(config: Config, spaces: Spaces, device: torch.device) -> BackendChoice:
    if device.type == "cuda":
        fast, slow, implemented = "cuda-graphs", "cuda-eager", cuda.IMPLEMENTED
    elif device.type == "cpu":
        fast, slow, implemented = "fast-cpu", "plain", fast_cpu.IMPLEMENTED
        implemented |= {name for name, values in fast_cpu.CHOICES.items() if getattr(config, name) in values}
    else:
        return BackendChoice("plain", f"there is no fast backend for {device.type}")
    if not config.fast_path:
        return BackendChoice(slow, "--no-fast-path asks for it")
    if device.type == "cpu" and spaces.layout != Layout.plain(FRAME_SHAPE):
        return BackendChoice(slow, f"{fast} is for grey 84×84 images with no action mask")
    if missing := not_implemented(config, {*implemented, "fast_path"}):
        flags = ", ".join(as_flag(name, getattr(config, name)) for name in missing)
        return BackendChoice(slow, f"{fast} does not implement {flags}")
    return BackendChoice(fast, "it implements every setting in use")


def build_backend(
    config: Config,
    spaces: Spaces,
    learner: Learner,
    frames: DeviceFrames | None = None,
    has_free_core: Callable[[], bool] = lambda: True,
) -> Backend:
    """Call this inside `torch_set_up`, whose threads the backend shares out."""
    name = choose_backend(config, spaces, learner.device).name
    if name == "fast-cpu":
        threads = torch.get_num_threads()
        torch.set_num_threads(fast_cpu.torch_threads_per_half(threads))
        return fast_cpu.FastCpuBackend(learner, config.num_envs, threads, has_free_core)
    backend = PlainBackend(learner) if name == "plain" else cuda.CudaBackend(learner, config.num_envs, frames)
    if config.compile:
        compile_learner(backend, config.num_envs)
    if isinstance(backend, cuda.CudaBackend) and name == "cuda-graphs":
        backend.switch_to_graphs()
    return backend


def starting_weights(config: Config, spaces: Spaces, parts: Parts) -> Arrays:
    """Those of `init_from`, checked against this run's network."""
    origin, network = Path(config.init_from), build_network(config, spaces, parts)
    header, weights = read_policy_file(origin)
    if (actions := len(header.action_names)) != network.action_count:
        raise BadInput(f"{origin} has {actions} actions, and {config.task} has {network.action_count}")
    copy_arrays(weights, network.state_dict(), f"{origin} does not fit the network")
    return weights
