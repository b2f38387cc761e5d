"""A batch on its way from the replay's arrays to a loss."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rainbow.agent.network import Network
from rainbow.archive import Arrays
from rainbow.replay.memory import Batch, Future


class TensorBatch(NamedTuple):
    """The fields of the replay's `Batch`, and those of its `Future` if an auxiliary loss asks for one."""

    obs: Tensor
    actions: Tensor
    returns: Tensor
    discounts: Tensor
    next_obs: Tensor
    weights: Tensor
    future_actions: Tensor | None = None
    future_rewards: Tensor | None = None
    future_obs: Tensor | None = None
    future_mask: Tensor | None = None
    # The rest are added during the update.
    allowed: Tensor | None = None  # bool [batch, actions], if the environment masks its actions
    next_allowed: Tensor | None = None
    bonus: Tensor | None = None  # what a reward bonus has added to `returns`
    bonus_loss: Tensor | None = None
    features: Tensor | None = None  # the online torso's for `obs`


class TDTarget(NamedTuple):
    """What the network should have predicted: returns + discounts × what `next_outputs` stand for."""

    next_outputs: Tensor  # [batch, outputs]
    returns: Tensor  # [batch]
    discounts: Tensor  # [batch]


class Loss(NamedTuple):
    per_sample: Tensor  # [batch], before the importance weights
    priorities: Tensor  # [batch], before the replay's exponent
    metrics: dict[str, Tensor]  # scalars, by their names in the logs


def batch_arrays(batch: Batch, future: Future | None) -> Arrays:
    """Named as in `TensorBatch`."""
    arrays = {name: array for name, array in batch._asdict().items() if name != "ids"}
    if future:
        arrays |= {f"future_{name}": array for name, array in future._asdict().items()}
    return arrays


def to_tensors(batch: Batch, future: Future | None, device: torch.device) -> TensorBatch:
    arrays = batch_arrays(batch, future)
    return TensorBatch(**{name: torch.from_numpy(array).to(device) for name, array in arrays.items()})


def dummy_stacks(network: Network, shape: tuple[int, ...], generator: np.random.Generator) -> np.ndarray:
    """[*shape, history, *frame_shape], of the type that the network reads."""
    return network.layout.pack(dummy_inputs(network, shape, generator))


def dummy_inputs(network: Network, shape: tuple[int, ...], generator: np.random.Generator) -> list[np.ndarray]:
    arrays = []
    for each in network.layout.inputs:
        pixels = generator.integers(256, size=(*shape, network.settings.history, *each.shape), dtype=np.uint8)
        values = {"image": pixels, "grid": pixels % 2, "vector": pixels / 255}[each.kind]
        arrays.append(np.asarray(values, each.dtype))
    return arrays


def dummy_batch(
    network: Network, size: int, future_steps: int, generator: np.random.Generator
) -> tuple[Batch, Future | None]:
    """Random numbers of the right shapes and types, to try an update out with."""
    obs, next_obs = dummy_stacks(network, (2, size), generator)
    returns, discounts, weights = generator.random((3, size), np.float32)
    actions = generator.integers(network.action_count, size=size)
    batch = Batch(obs, actions, returns, discounts, next_obs, weights, ids=np.arange(size))
    if not future_steps:
        return batch, None
    shape = (size, future_steps)
    return batch, Future(
        actions=generator.integers(network.action_count, size=shape),
        rewards=generator.random(shape, np.float32),
        obs=dummy_stacks(network, shape, generator),
        mask=np.ones(shape, np.float32),
    )
