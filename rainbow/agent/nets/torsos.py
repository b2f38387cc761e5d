"""Torsos: modules from float32 inputs [batch, *input_shape] to features [batch, feature_count]."""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rainbow.agent.nets.impala import impala, light_impala
from rainbow.agent.nets.initial_weights import rescale
from rainbow.agent.nets.inputs import InputShape, each_input
from rainbow.agent.nets.layers import AdaptiveMaxPool, Convolution, Dense
from rainbow.agent.nets.normalisation import ChannelNorm
from rainbow.agent.nets.recurrent import GRU, Recurrent
from rainbow.agent.nets.units import Standardise
from rainbow.agent.own_parts import describe_value, make_module
from rainbow.agent.seeding import seeded
from rainbow.errors import BadInput
from rainbow.layout import Input, Layout
from rainbow.settings.algorithm import NetworkSettings
from rainbow.settings.parts import Part, blaming


class Filters(NamedTuple):
    channels: int
    kernel: int
    stride: int
    padding: int = 0
    far_padding: int = 0


CONVOLUTIONS = {
    "paper": (Filters(32, 8, 4), Filters(64, 4, 2), Filters(64, 3, 1)),
    "data-efficient": (Filters(32, 5, 5), Filters(64, 5, 5)),
    "small": (Filters(32, 4, 4), Filters(64, 3, 3), Filters(64, 3, 2)),
    "padded": (Filters(32, 8, 4, padding=2), Filters(64, 4, 2, padding=1, far_padding=1), Filters(64, 3, 1, padding=1)),
}
_MOST_GRID_CELLS = 200
_PROBE_BATCH = 3


class Torso(NamedTuple):
    module: nn.Module
    feature_shape: tuple[int, ...]  # of the map that the features are, before they were flattened

    @property
    def feature_count(self) -> int:
        return math.prod(self.feature_shape)


class ReluLayers(nn.ModuleList):
    def forward(self, inputs: Tensor) -> Tensor:
        for layer in self:
            inputs = layer(inputs).relu()
        return inputs.flatten(1)


class VectorLayers(ReluLayers):
    def forward(self, inputs: Tensor) -> Tensor:
        return super().forward(inputs.flatten(1))


class Standardised(nn.Module):
    def __init__(self, size: int, layers: nn.Module) -> None:
        super().__init__()
        self.standardise, self.layers = Standardise(size), layers

    def forward(self, inputs: Tensor) -> Tensor:
        return self.layers(self.standardise(inputs))


class Encoders(nn.ModuleList):
    """One for each key of a Dict, in order, with their features side by side."""

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        return torch.cat([encoder(each) for encoder, each in zip(self, inputs.values(), strict=True)], 1)


def built_in_torso(settings: NetworkSettings, layout: Layout, generator: torch.Generator) -> Torso:
    if layout.has_previous:
        return _recurrent_torso(settings, layout, generator)
    torsos = [_standardised(_encoder(settings, each, generator), each, settings) for each in layout.inputs]
    if not layout.is_dict:
        return torsos[0]
    return Torso(Encoders(each.module for each in torsos), (sum(each.feature_count for each in torsos),))


def _recurrent_torso(settings: NetworkSettings, layout: Layout, generator: torch.Generator) -> Torso:
    """A vector goes straight into the GRU, which has a layer for its inputs."""
    one_frame, units, encoders = replace(settings, history=1), settings.hidden_units, []
    for each in layout.inputs:
        encoder = Torso(nn.Identity(), each.shape) if each.kind == "vector" else _encoder(one_frame, each, generator)
        encoders.append(_standardised(encoder, each, settings))
    gru = GRU(sum(each.feature_count for each in encoders), units, generator)
    after = _encoder(one_frame, Input("vector", (units,), "float32"), generator)
    return Torso(Recurrent([each.module for each in encoders], gru, after.module, settings.history), (units,))


def _standardised(encoder: Torso, reads: Input, settings: NetworkSettings) -> Torso:
    if not (settings.standardise and reads.kind == "vector"):
        return encoder
    return encoder._replace(module=Standardised(reads.shape[0], encoder.module))


def _encoder(settings: NetworkSettings, reads: Input, generator: torch.Generator) -> Torso:
    shape = reads.seen_shape(settings.history)
    if reads.kind == "vector":
        layer = Dense(math.prod(shape), settings.hidden_units, generator)
        torso = Torso(VectorLayers([_normalised(layer, settings)]), (settings.hidden_units,))
    elif reads.kind == "grid":
        torso = _convolutions(shape, _grid_filters(reads.filters, shape[1:]), settings, generator)
    else:
        torso = _image_torso(shape, settings, generator)
    # Channels last is quicker. A user's torso is left as it is, since its `view` calls may depend on the usual layout.
    torso.module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    layers = [each for each in torso.module.modules() if isinstance(each, Convolution | Dense)]
    rescale(settings.initial_weights, layers, settings.history if reads.kind == "image" else 0)
    return torso


def _image_torso(shape: tuple[int, ...], settings: NetworkSettings, generator: torch.Generator) -> Torso:
    if settings.is_residual:
        stages, feature_shape = (impala if settings.torso == "impala" else light_impala)(shape, settings, generator)
        torso = Torso(ReluLayers([stages]), feature_shape)
    else:
        plan = [each._replace(channels=each.channels * settings.torso_width) for each in CONVOLUTIONS[settings.torso]]
        plan[0] = plan[0]._replace(padding=plan[0].padding + settings.first_padding)
        torso = _convolutions(shape, plan, settings, generator)
    return _pooled(torso, settings.pooled_size) if settings.pooled_size else torso


def _pooled(torso: Torso, side: int) -> Torso:
    channels, height, width = torso.feature_shape
    if side > min(height, width):
        raise BadInput(f"pooled-size {side} is larger than the {height}×{width} map that this torso gives")
    module = nn.Sequential(torso.module, nn.Unflatten(1, torso.feature_shape), AdaptiveMaxPool(side), nn.Flatten())
    return Torso(module, (channels, side, side))


def _grid_filters(count: int, sides: tuple[int, ...]) -> list[Filters]:
    """One layer that sees each cell's neighbours, as in MinAtar's paper; then halvings, if the grid is large."""
    plan = [Filters(count, 3, 1, padding=1)]
    while math.prod(sides) > _MOST_GRID_CELLS:
        plan.append(Filters(32, 3, 2, padding=1))
        sides = tuple((side + 1) // 2 for side in sides)
    return plan


def _convolutions(
    shape: tuple[int, ...], plan: list[Filters], settings: NetworkSettings, generator: torch.Generator
) -> Torso:
    channels, *sizes = shape
    layers = ReluLayers()
    for outputs, kernel, stride, padding, far_padding in plan:
        layer = Convolution(channels, outputs, kernel, stride, padding, generator, far_padding)
        layers.append(_normalised(layer, settings))
        channels, sizes = outputs, [layer.output_size(size) for size in sizes]
        if min(sizes) < 1:
            raise BadInput(f"an image of {shape[1]}×{shape[2]} is too small for this torso; raise --image-size")
    return Torso(layers, (channels, *sizes))


def _normalised(layer: Convolution | Dense, settings: NetworkSettings) -> nn.Module:
    return nn.Sequential(layer, ChannelNorm(len(layer.bias))) if settings.layer_norm else layer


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
    return Torso(module, (features.shape[1],))
