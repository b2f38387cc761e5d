"""The torso's passes in a fast update. There is one way for Atari's images, one for vectors, and autograd for the rest.

Features and their gradients are [batch, features].
"""

from collections.abc import Sequence
from typing import Protocol, cast

import numpy as np
import torch
from torch import Tensor

from rainbow.agent.nets.layers import Convolution
from rainbow.agent.nets.recurrent import Recurrent
from rainbow.agent.network import Network
from rainbow.backends.cpu.arrays import as_matrix
from rainbow.backends.cpu.convolutions import TorsoPass, TorsoWeights
from rainbow.backends.cpu.gru import GRUPass
from rainbow.backends.cpu.patches import Patches
from rainbow.backends.cpu.products import padded
from rainbow.backends.cpu.sparse import copy_matrix
from rainbow.backends.cpu.vectors import VectorPass
from rainbow.layout import Layout

ATARI_LAYOUT = Layout.plain((84, 84))


class Pass(Protocol):
    """One network's torso over one batch."""

    def forward(self) -> None: ...

    def write_features(self, features: np.ndarray) -> None: ...

    def backward(self, feature_gradients: np.ndarray, out: Sequence[np.ndarray]) -> None:
        """`out` takes the gradient of each of the torso's parameters, shaped as by `as_matrix`."""


class Torsos:
    """The four passes: the online torso over s and over s′, the target's over s′, and the acting one's."""

    def __init__(self, online: Network, target: Network, acts_with_target: bool, batch_size: int, num_envs: int):
        is_atari = online.layout == ATARI_LAYOUT
        self._weights = {each: TorsoWeights(_convolutions(each)) for each in (online, target) if is_atari}
        self.obs, self.next_obs, self.acting_obs = (
            Patches(_convolutions(online), count, online.input_shape[-1]) if is_atari else Stacks(count)
            for count in (batch_size, batch_size, num_envs)
        )
        self.online = self._pass(online, self.obs, is_learned_from=True)
        self.next_online, self.target = (self._pass(each, self.next_obs) for each in (online, target))
        self.acting = self._pass(target if acts_with_target else online, self.acting_obs)

    def refresh(self, network: Network) -> None:
        """Call this whenever that network's weights have changed."""
        if self._weights:
            self._weights[network].refresh()

    def _pass(self, network: Network, reader: "Patches | Stacks", is_learned_from: bool = False) -> Pass:
        if isinstance(reader, Patches):
            return TorsoPass(self._weights[network], reader)
        if network.layout.kinds != {"vector"}:
            return AutogradPass(network, reader, is_learned_from)
        return RecurrentPass(network, reader) if network.layout.has_previous else DensePass(network, reader)


class Stacks:
    """Holds a batch for the passes that read it, as `Patches` does for Atari's."""

    stacks: np.ndarray

    def __init__(self, count: int) -> None:
        self.count = count

    def find(self, stacks: np.ndarray) -> None:
        self.stacks = stacks


class AutogradPass:
    _features: Tensor

    def __init__(self, network: Network, reader: Stacks, is_learned_from: bool) -> None:
        self._network, self._reader, self._is_learned_from = network, reader, is_learned_from
        self._parameters = list(network.torso.parameters())

    def forward(self) -> None:
        with torch.set_grad_enabled(self._is_learned_from):
            self._features = self._network.torso(self._network.scale(torch.from_numpy(self._reader.stacks)))

    def write_features(self, features: np.ndarray) -> None:
        features[...] = self._features.detach().numpy()

    def backward(self, feature_gradients: np.ndarray, out: Sequence[np.ndarray]) -> None:
        by_sample = torch.from_numpy(feature_gradients).contiguous()
        for gradient, matrix in zip(torch.autograd.grad(self._features, self._parameters, by_sample), out, strict=True):
            matrix[...] = as_matrix(gradient.contiguous(memory_format=_format_of(gradient)))


class DensePass:
    """A `VectorPass` for each input, with their features one below another."""

    def __init__(self, network: Network, reader: Stacks) -> None:
        encoders = list(network.torso.children()) if network.layout.is_dict else [network.torso]
        self._layout, self._reader, self._units = network.layout, reader, network.settings.hidden_units
        self._passes = [VectorPass(each, reader.count) for each in encoders]

    def forward(self) -> None:
        for each, stacks in zip(self._passes, self._layout.unpack(self._reader.stacks), strict=True):
            each.forward(np.ascontiguousarray(stacks))

    def write_features(self, features: np.ndarray) -> None:
        count, units = self._reader.count, self._units
        for index, each in enumerate(self._passes):
            copy_matrix(each.features[:, :count].T, features[:, index * units :])

    def backward(self, feature_gradients: np.ndarray, out: Sequence[np.ndarray]) -> None:
        units, tensors = self._units, len(out) // len(self._passes)
        for index, each in enumerate(self._passes):
            each.backward(_by_unit(feature_gradients[:, index * units :][:, :units]), out[index * tensors :][:tensors])


class RecurrentPass:
    def __init__(self, network: Network, reader: Stacks) -> None:
        self._layout, self._reader = network.layout, reader
        inputs = sum(each.shape[0] for each in network.layout.inputs)
        self._gru = GRUPass(cast(Recurrent, network.torso), inputs, reader.count)

    def forward(self) -> None:
        self._gru.forward(self._layout.unpack(self._reader.stacks))

    def write_features(self, features: np.ndarray) -> None:
        copy_matrix(self._gru.features[:, : self._reader.count].T, features)

    def backward(self, feature_gradients: np.ndarray, out: Sequence[np.ndarray]) -> None:
        self._gru.backward(_by_unit(feature_gradients), out)


def _by_unit(by_sample: np.ndarray) -> np.ndarray:
    by_unit = np.zeros((by_sample.shape[1], padded(len(by_sample))), np.float32)
    copy_matrix(by_sample.T, by_unit)
    return by_unit


def _format_of(gradient: Tensor) -> torch.memory_format:
    return torch.channels_last if gradient.ndim == 4 else torch.contiguous_format


def _convolutions(network: Network) -> list[Convolution]:
    return cast(list[Convolution], list(network.torso.children()))
