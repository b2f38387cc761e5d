"""Other first weights than torch's. With larger ones, the picture reaches the streams from the first update on."""

import math
from collections.abc import Sequence

import torch

from rainbow.agent.nets.layers import Convolution, Dense

_HE_GAIN = math.sqrt(6)  # from uniform within ±1/√fan_in to ±√(6/fan_in), which keeps a signal's size through a ReLU
_CONTRAST_GAIN = _MOTION_GAIN = 4


@torch.no_grad()
def rescale(
    scheme: str,
    hidden_layers: Sequence[Convolution | Dense],
    image_frames: int = 0,
    output_layers: Sequence[Dense] = (),
) -> None:
    """`hidden_layers` are the built-in layers that a ReLU follows, from the input on.

    `image_frames` is how many the first of them sees, if it reads images.
    """
    if scheme == "torch":
        return
    if scheme == "xavier":  # uniform within ±√(6 / (fan_in + fan_out))
        for each in [*hidden_layers, *output_layers]:
            outputs, inputs = each.weight.shape[:2]
            each.weight.mul_(math.sqrt(6 * inputs / (inputs + outputs)))
            each.bias.zero_()
        return
    for layer in hidden_layers:
        layer.weight.mul_(_HE_GAIN)
        layer.bias.zero_()
    first = hidden_layers[0]
    if first.weight.is_meta:  # it has no values, and taking their mean would spend seconds importing torch's compiler
        return
    if scheme in ("contrast", "motion") and image_frames:
        # A filter that sums to 0 is blind to a flat background, which is most of a screen, and sees only sprites.
        first.weight.sub_(first.weight.mean((1, 2, 3), keepdim=True))
        first.weight.mul_(_CONTRAST_GAIN)
    if scheme == "motion" and image_frames > 1:
        # One that sums to 0 over time at each pixel sees only what moves, which is often small and decides the game.
        by_frame = first.weight[: len(first.weight) // 2].unflatten(1, (image_frames, -1))
        by_frame.sub_(by_frame.mean(1, keepdim=True)).mul_(_MOTION_GAIN)
