"""Torsos: modules from float32 inputs [batch, history, *frame_shape] to features [batch, feature_count]."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rainbow.agent.layers import Convolution, Dense
from rainbow.agent.own_parts import describe_value, make_module
from rainbow.agent.seeding import seeded
from rainbow.errors import BadInput
from rainbow.settings.config import NetworkSettings
from rainbow.settings.parts import Part, blaming

# Output channels, kernel size and stride.
CONVOLUTIONS = {
    "paper": ((32, 8, 4), (64, 4, 2), (64, 3, 1)),
    "data-efficient": ((32, 5, 5), (64, 5, 5)),
    "small": ((32, 4, 4), (64, 3, 3), (64, 3, 2)),
}
_PROBE_BATCH = 3


class Torso(NamedTuple):
    module: nn.Module
    feature_count: int


class ReluLayers(nn.ModuleList):
    def forward(self, inputs: Tensor) -> Tensor:
        for layer in self:
            inputs = layer(inputs if isinstance(layer, Convolution) else inputs.flatten(1)).relu()
        return inputs.flatten(1)


def convolutional_torso(settings: NetworkSettings, shape: tuple[int, ...], generator: torch.Generator) -> Torso:
    channels, *sizes = shape
    layers, padding = ReluLayers(), settings.first_padding
    for outputs, kernel, stride in CONVOLUTIONS[settings.torso]:
        layer = Convolution(channels, outputs, kernel, stride, padding, generator)
        layers.append(layer)
        channels, padding = outputs, 0
        sizes = [layer.output_size(size) for size in sizes]
    # Quicker. A user's torso is left as it is, since its `view` calls may depend on the usual layout.
    layers.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return Torso(layers, channels * math.prod(sizes))


def dense_torso(settings: NetworkSettings, shape: tuple[int, ...], generator: torch.Generator) -> Torso:
    layer = Dense(math.prod(shape), settings.hidden_units, generator)
    return Torso(ReluLayers([layer]), settings.hidden_units)


def own_torso(part: Part, shape: tuple[int, ...], seed: int) -> Torso:
    """Its features are counted by running it once, which also gives lazy layers their weights."""
    cpu = torch.device("cpu")
    with blaming(part.setting, part.name), cpu, seeded(seed, cpu):
        module = make_module(part, shape).eval()
        inputs = torch.rand(_PROBE_BATCH, *shape)
        given = inputs.clone()
        with torch.no_grad():
            features = module(given)
        if not torch.equal(given, inputs):  # both networks read the same inputs
            raise BadInput("it must not change its input in place: write x = x - 0.5, and not x -= 0.5")
        is_float_matrix = isinstance(features, Tensor) and features.dtype == torch.float32 and features.ndim == 2
        if not (is_float_matrix and len(features) == _PROBE_BATCH and features.numel()):
            raise BadInput(
                f"from {describe_value(inputs)} it must give float32 [{_PROBE_BATCH}, features], "
                f"but it gave {describe_value(features)}"
            )
    return Torso(module, features.shape[1])
