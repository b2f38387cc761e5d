"""Ways to keep activations and weights at a steady size."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rainbow.agent.nets.layers import Convolution
from rainbow.agent.precision import bfloat16

_LEAST_RANGE = 1e-5
_FIRST_POWER_ITERATIONS = 15


class ChannelNorm(nn.LayerNorm):
    """Layer normalisation over axis 1, at each place of a map."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, eps=1e-6)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.movedim(1, -1)).movedim(-1, 1)


class MinMax(nn.Module):
    """Each sample's values, stretched to fill [0, 1]."""

    def forward(self, inputs: Tensor) -> Tensor:
        axes = tuple(range(1, inputs.ndim))
        low, high = inputs.amin(axes, keepdim=True), inputs.amax(axes, keepdim=True)
        return (inputs - low) / (high - low + _LEAST_RANGE)


class SpectralConvolution(Convolution):
    """Its weight, as a matrix, is divided by its largest singular value (Miyato et al. 2018).

    That value is tracked by power iteration. Only a pass in training mode keeps its step, so acting changes nothing.
    """

    left_vector: Tensor

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int, padding: int, generator: torch.Generator):
        super().__init__(inputs, outputs, kernel, stride, padding, generator)
        self.register_buffer("left_vector", torch.empty(outputs).normal_(generator=generator))
        if not self.weight.is_meta:  # a network that is built only to be measured
            for _ in range(_FIRST_POWER_ITERATIONS):
                self.kernels()

    def kernels(self) -> Tensor:
        matrix = self.weight.flatten(1)
        with bfloat16(matrix.device, enabled=False):
            right_vector = functional.normalize(self.left_vector @ matrix.detach(), dim=0)
            stretched = matrix @ right_vector
        singular_value = stretched.norm()
        if self.training:
            self.left_vector.copy_((stretched / singular_value).detach())
        return self.weight / singular_value
