"""Torsos: modules from float32 inputs [batch, *input_shape] to features [batch, feature_count]."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rainbow.agent.initial_weights import rescale
from rainbow.agent.inputs import InputShape, each_input
from rainbow.agent.layers import Convolution, Dense
from rainbow.agent.own_parts import describe_value, make_module
from rainbow.agent.seeding import seeded
from rainbow.errors import BadInput
from rainbow.layout import Input, Layout
from rainbow.settings.config import NetworkSettings
from rainbow.settings.parts import Part, blaming

# Output channels, kernel size and stride.
CONVOLUTIONS = {
    "paper": ((32, 8, 4), (64, 4, 2), (64, 3, 1)),
    "data-efficient": ((32, 5, 5), (64, 5, 5)),
    "small": ((32, 4, 4), (64, 3, 3), (64, 3, 2)),
}
GRID_FILTERS = 16
_MOST_GRID_CELLS = 200
_PROBE_BATCH = 3


class Torso(NamedTuple):
    module: nn.Module
    feature_count: int


class ReluLayers(nn.ModuleList):
    def forward(self, inputs: Tensor) -> Tensor:
        for layer in self:
            inputs = layer(inputs if isinstance(layer, Convolution) else inputs.flatten(1)).relu()
        return inputs.flatten(1)


class Encoders(nn.ModuleList):
    """One for each key of a Dict, in order, with their features side by side."""

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        return torch.cat([encoder(each) for encoder, each in zip(self, inputs.values(), strict=True)], 1)


def built_in_torso(settings: NetworkSettings, layout: Layout, generator: torch.Generator) -> Torso:
    torsos = [_encoder(settings, each, generator) for each in layout.inputs]
    if not layout.is_dict:
        return torsos[0]
    return Torso(Encoders(each.module for each in torsos), sum(each.feature_count for each in torsos))


def _encoder(settings: NetworkSettings, reads: Input, generator: torch.Generator) -> Torso:
    shape = reads.seen_shape(settings.history)
    if reads.kind == "vector":
        torso = Torso(ReluLayers([Dense(math.prod(shape), settings.hidden_units, generator)]), settings.hidden_units)
    elif reads.kind == "grid":
        torso = _convolutions(shape, _grid_convolutions(shape[1:]), generator)
    else:
        first, *rest = CONVOLUTIONS[settings.torso]
        torso = _convolutions(shape, [(*first, settings.first_padding), *((*each, 0) for each in rest)], generator)
    rescale(settings.initial_weights, list(torso.module.children()), reads.kind == "image")  # type: ignore[arg-type]
    return torso


def _grid_convolutions(sides: tuple[int, ...]) -> list[tuple[int, ...]]:
    """One layer that sees each cell's neighbours, as in MinAtar's paper; then halvings, if the grid is large."""
    layers: list[tuple[int, ...]] = [(GRID_FILTERS, 3, 1, 1)]
    while math.prod(sides) > _MOST_GRID_CELLS:
        layers.append((32, 3, 2, 1))
        sides = tuple((side + 1) // 2 for side in sides)
    return layers


def _convolutions(shape: tuple[int, ...], plan: list[tuple[int, ...]], generator: torch.Generator) -> Torso:
    """`plan` has each layer's output channels, kernel size, stride and padding."""
    channels, *sizes = shape
    layers = ReluLayers()
    for outputs, kernel, stride, padding in plan:
        layer = Convolution(channels, outputs, kernel, stride, padding, generator)
        layers.append(layer)
        channels, sizes = outputs, [layer.output_size(size) for size in sizes]
        if min(sizes) < 1:
            raise BadInput(f"an image of {shape[1]}×{shape[2]} is too small for this torso; raise --image-size")
    # Quicker. A user's torso is left as it is, since its `view` calls may depend on the usual layout.
    layers.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return Torso(layers, channels * math.prod(sizes))


def own_torso(part: Part, shape: InputShape, seed: int) -> Torso:
    """Its features are counted by running it once, which also gives lazy layers their weights."""
    cpu = torch.device("cpu")
    with blaming(part.setting, part.name), cpu, seeded(seed, cpu):
        module = make_module(part, shape).eval()
        inputs = each_input(lambda each: torch.rand(_PROBE_BATCH, *each), shape)
        given = each_input(torch.clone, inputs)
        with torch.no_grad():
            features = module(given)
        kept = each_input(torch.equal, inputs, given)
        if not (all(kept.values()) if isinstance(kept, dict) else kept):  # both networks read the same inputs
            raise BadInput("it must not change its input in place: write x = x - 0.5, and not x -= 0.5")
        is_float_matrix = isinstance(features, Tensor) and features.dtype == torch.float32 and features.ndim == 2
        if not (is_float_matrix and len(features) == _PROBE_BATCH and features.numel()):
            raise BadInput(
                f"from {describe_value(inputs)} it must give float32 [{_PROBE_BATCH}, features], "
                f"but it gave {describe_value(features)}"
            )
    return Torso(module, features.shape[1])
