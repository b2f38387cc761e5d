"""IMPALA's residual convolutions (Espeholt et al. 2018), without the ReLU that follows them."""

import torch
from torch import Tensor, nn

from rainbow.agent.nets.layers import Convolution
from rainbow.agent.nets.normalisation import ChannelNorm, SpectralConvolution
from rainbow.errors import BadInput
from rainbow.settings.algorithm import NetworkSettings

_STAGE_CHANNELS = (16, 32, 32)
_LIGHT_STAGE_CHANNELS = (32, 64)


class ResidualBlock(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)


def impala(
    shape: tuple[int, ...], settings: NetworkSettings, generator: torch.Generator
) -> tuple[nn.Sequential, tuple[int, ...]]:
    """The layers, and the shape of the map that they give."""
    channels, *sides = shape
    layers, padding = nn.Sequential(), 1 + settings.first_padding
    for outputs in (each * settings.torso_width for each in _STAGE_CHANNELS):
        entry = Convolution(channels, outputs, 3, 1, padding, generator)
        layers.extend([entry, nn.MaxPool2d(3, stride=2, padding=1)])
        layers.extend(_residual_block(outputs, settings, generator) for _ in range(2))
        channels, sides, padding = outputs, [(entry.output_size(side) + 1) // 2 for side in sides], 1
    if settings.layer_norm:
        layers.append(ChannelNorm(channels))
    return layers, (channels, *sides)


def light_impala(
    shape: tuple[int, ...], settings: NetworkSettings, generator: torch.Generator
) -> tuple[nn.Sequential, tuple[int, ...]]:
    """As `impala`, without the stage at the image's own size, which costs most: each 2×2 pixels become channels.

    Its pooling windows do not overlap, and a block has one layer norm.
    """
    planes, *sides = shape
    if any(side % 2 for side in sides):
        raise BadInput(f"light-impala needs an image with even sides, not {sides[0]}×{sides[1]}; give --image-size 84")
    channels, layers = 4 * planes, nn.Sequential(nn.PixelUnshuffle(2))
    for outputs in (each * settings.torso_width for each in _LIGHT_STAGE_CHANNELS):
        layers.extend([Convolution(channels, outputs, 3, 1, 1, generator), nn.MaxPool2d(2, ceil_mode=True)])
        layers.extend(_residual_block(outputs, settings, generator, norms=1) for _ in range(2))
        channels = outputs
    layers.append(nn.MaxPool2d(2, ceil_mode=True))
    if settings.layer_norm:
        layers.append(ChannelNorm(channels))
    return layers, (channels, *(-(-side // 16) for side in sides))  # four halvings


def _residual_block(
    channels: int, settings: NetworkSettings, generator: torch.Generator, norms: int = 2
) -> ResidualBlock:
    convolution = SpectralConvolution if settings.spectral_norm else Convolution
    block = ResidualBlock()
    for index in range(2):
        if settings.layer_norm and index < norms:
            block.append(ChannelNorm(channels))
        block.extend([nn.ReLU(), convolution(channels, channels, 3, 1, 1, generator)])
    return block
