"""Building a run's learner ahead of the run: to size it, and to find a fault in a user's part before any work."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from rainbow.agent.batches import dummy_batch
from rainbow.agent.extras.container import Extras
from rainbow.agent.learner import Learner
from rainbow.agent.network import Network
from rainbow.backends.cuda.hazards import graph_hazard
from rainbow.backends.devices import torch_set_up
from rainbow.backends.plain import PlainBackend
from rainbow.backends.self_check import check_against_the_cpu
from rainbow.envs.spaces import Spaces
from rainbow.errors import BadInput
from rainbow.runs import machine
from rainbow.settings.config import Config
from rainbow.settings.parts import Parts, blaming, is_code
from rainbow.training.build import build_extras, build_learner, build_network
from rainbow.training.planning.footprint import RAM_BYTES_PER_WEIGHT, LearnerSize, work_bytes

_MOST_SAMPLES = 7


def rehearse(config: Config, spaces: Spaces, parts: Parts, device: torch.device) -> LearnerSize:
    """Raises `BadInput` if a part fails. The parts join one at a time, so a failure is the newest one's."""
    spaces.layout.check_size(config.history)
    with torch.device("meta"):  # allocates nothing, however large the network
        network = build_network(config, spaces, parts)
        size = _size_of(network, build_extras(config, network, {}))
    samples = min(config.batch_size, _MOST_SAMPLES)
    need = size.weights * RAM_BYTES_PER_WEIGHT + work_bytes(replace(config, batch_size=samples), spaces, size)
    if need > machine.available_ram():
        return size  # the plan refuses it
    joined = {}
    for setting, part in sorted(parts.items(), key=lambda each: each[0] not in config.own_parts):
        joined[setting] = part
        stand_ins = {name: getattr(Config, name) for name in config.own_parts.keys() - joined.keys()}
        with blaming(setting, part.name):
            learner = build_learner(replace(config, **stand_ins), spaces, joined, device)
            _update_and_save(learner)
        size = _size_of(learner.online, learner.extras)
    return size


def rehearse_device(config: Config, spaces: Spaces, device: torch.device) -> None:
    """One update there against one on the CPU. Parts that may draw numbers on the device stay out."""
    built_in = replace(config, augmentation="none")
    if config.head_kind == "iqn" or is_code(config.head):
        built_in = replace(built_in, head="categorical")
    if is_code(config.torso):
        built_in = replace(built_in, torso=Config.torso, auxiliary_loss="none")
    backend, on_cpu = (
        PlainBackend(build_learner(built_in, spaces, {}, each)) for each in (device, torch.device("cpu"))
    )
    check_against_the_cpu(backend, on_cpu, config.num_envs)


def rehearse_graphs(config: Config, spaces: Spaces, parts: Parts, device: torch.device) -> str:
    """What in a user's parts rules CUDA graphs out, or nothing."""
    with torch_set_up(device, 1, config.deterministic, config.tf32):
        return graph_hazard(build_learner(config, spaces, parts, device))


def _update_and_save(learner: Learner) -> None:
    if learner.extras.auxiliary_loss is not None:
        learner.extras.auxiliary_loss.register_forward_hook(_check_gradient)
    samples = min(learner.settings.batch_size, _MOST_SAMPLES)
    batch, future = dummy_batch(learner.online, samples, learner.extras.future_steps, np.random.default_rng(0))
    backend = PlainBackend(learner)
    backend.update(batch, future)
    backend.act(batch.obs[:1])
    backend.load_state_dict(learner.state_dict())


def _check_gradient(_module: nn.Module, _inputs: object, loss: object) -> None:
    if isinstance(loss, Tensor) and not loss.requires_grad:
        raise BadInput("what it gives has no gradient, so nothing would learn from it")


def _size_of(network: Network, extras: Extras) -> LearnerSize:
    weights = sum(parameter.numel() for parameter in nn.ModuleList([network, extras]).parameters())
    return LearnerSize(weights, extras.future_steps, network.feature_count, network.q_head.outputs)
