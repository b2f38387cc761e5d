"""Larger first weights than torch's, with which the picture reaches the streams from the first update on."""

import math

import torch

from rainbow.agent.layers import Convolution, Dense

_HE_GAIN = math.sqrt(6)  # from uniform within ±1/√fan_in to ±√(6/fan_in), which keeps a signal's size through a ReLU
_CONTRAST_GAIN = 4


@torch.no_grad()
def rescale(scheme: str, hidden_layers: list[Convolution | Dense], reads_image: bool = False) -> None:
    """`hidden_layers` are the built-in layers that a ReLU follows, from the input on."""
    if scheme == "torch":
        return
    for layer in hidden_layers:
        layer.weight.mul_(_HE_GAIN)
        layer.bias.zero_()
    first = hidden_layers[0]
    if scheme == "contrast" and reads_image:
        # A filter that sums to 0 is blind to a flat background, which is most of a screen, and sees only sprites.
        first.weight.sub_(first.weight.mean((1, 2, 3), keepdim=True))
        first.weight.mul_(_CONTRAST_GAIN)
