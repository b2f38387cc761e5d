"""The layers of the built-in network. Their first weights come from a generator that they are given."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional


def _uniform(shape: tuple[int, ...], fan_in: int, generator: torch.Generator) -> nn.Parameter:
    bound = 1 / math.sqrt(fan_in)
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound, generator=generator))


def noise_factors(normals: Tensor) -> Tensor:
    """f(x) = sign(x)·√|x|"""
    return normals.sign() * normals.abs().sqrt()


class Convolution(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int, padding: int, generator: torch.Generator):
        super().__init__()
        self.kernel, self.stride, self.padding = kernel, stride, padding
        self.weight = _uniform((outputs, inputs, kernel, kernel), inputs * kernel**2, generator)
        self.bias = _uniform((outputs,), inputs * kernel**2, generator)

    def output_size(self, input_size: int) -> int:
        return (input_size + 2 * self.padding - self.kernel) // self.stride + 1

    def forward(self, images: Tensor) -> Tensor:
        return functional.conv2d(images, self.weight, self.bias, self.stride, self.padding)


class Dense(nn.Module):
    """A linear layer. With `sigma`, it has factorised noise, read from its span of the network's noise vector."""

    def __init__(
        self, inputs: int, outputs: int, generator: torch.Generator, sigma: float | None = None, noise_start: int = 0
    ):
        super().__init__()
        self.weight = _uniform((outputs, inputs), inputs, generator)
        self.bias = _uniform((outputs,), inputs, generator)
        self.input_noise = slice(noise_start, noise_start + inputs)
        self.output_noise = slice(noise_start + inputs, noise_start + inputs + outputs)
        if sigma is not None:
            self.weight_sigma = nn.Parameter(torch.full((outputs, inputs), sigma / math.sqrt(inputs)))
            self.bias_sigma = nn.Parameter(torch.full((outputs,), sigma / math.sqrt(inputs)))

    def forward(self, inputs: Tensor, factors: Tensor | None = None) -> Tensor:
        if factors is None:
            return functional.linear(inputs, self.weight, self.bias)
        # W = μ + σ·(f_out f_inᵀ), and b = μ + σ·f_out
        input_factors, output_factors = factors[self.input_noise], factors[self.output_noise]
        weight = torch.addcmul(self.weight, self.weight_sigma, torch.outer(output_factors, input_factors))
        return functional.linear(inputs, weight, torch.addcmul(self.bias, self.bias_sigma, output_factors))
