"""The layers of the built-in network. Their first weights come from a generator that they are given."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_COSINES = 64


def _uniform(shape: tuple[int, ...], fan_in: int, generator: torch.Generator) -> nn.Parameter:
    bound = 1 / math.sqrt(fan_in)
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound, generator=generator))


def noise_factors(normals: Tensor) -> Tensor:
    """f(x) = sign(x)·√|x|"""
    return normals.abs().sqrt().copysign(normals)


class _Perturbed(torch.autograd.Function):
    """μ + σ·ε. The gradient of `torch.addcmul` itself makes a further pass over ε, to multiply it by 1."""

    @staticmethod
    def forward(context: Any, mean: Tensor, sigma: Tensor, noise: Tensor) -> Tensor:
        context.save_for_backward(noise)
        return torch.addcmul(mean, sigma, noise)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        (noise,) = context.saved_tensors
        return gradient, gradient * noise, None


class Convolution(nn.Module):
    """`far_padding` is added to `padding` at the bottom and the right."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int,
        stride: int,
        padding: int,
        generator: torch.Generator,
        far_padding: int = 0,
    ):
        super().__init__()
        self.kernel, self.stride, self.padding, self.far_padding = kernel, stride, padding, far_padding
        self.weight = _uniform((outputs, inputs, kernel, kernel), inputs * kernel**2, generator)
        self.bias = _uniform((outputs,), inputs * kernel**2, generator)

    def output_size(self, input_size: int) -> int:
        return (input_size + 2 * self.padding + self.far_padding - self.kernel) // self.stride + 1

    def kernels(self) -> Tensor:
        return self.weight

    def forward(self, images: Tensor) -> Tensor:
        if self.far_padding:
            images = functional.pad(images, (0, self.far_padding, 0, self.far_padding))
        return functional.conv2d(images, self.kernels(), self.bias, self.stride, self.padding)


class AdaptiveMaxPool(nn.Module):
    """Adaptive max pooling. torch's own has no repeatable gradient on CUDA, and no ONNX form for uneven windows."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side

    def forward(self, maps: Tensor) -> Tensor:
        for axis in (2, 3):
            size, maxima = maps.shape[axis], []
            for window in range(self.side):
                start, end = window * size // self.side, math.ceil((window + 1) * size / self.side)
                maxima.append(maps.narrow(axis, start, end - start).amax(axis))
            maps = torch.stack(maxima, axis)
        return maps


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
        self.noise_end = self.output_noise.stop
        if sigma is not None:
            self.weight_sigma = nn.Parameter(torch.full((outputs, inputs), sigma / math.sqrt(inputs)))
            self.bias_sigma = nn.Parameter(torch.full((outputs,), sigma / math.sqrt(inputs)))

    def forward(self, inputs: Tensor, factors: Tensor | None = None) -> Tensor:
        if factors is None:
            return functional.linear(inputs, self.weight, self.bias)
        # W = μ + σ·(f_out f_inᵀ), and b = μ + σ·f_out
        input_factors, output_factors = factors[self.input_noise], factors[self.output_noise]
        if not torch.is_grad_enabled():  # the same sum without forming W, which pays only if no gradient follows
            noise = functional.linear(inputs * input_factors, self.weight_sigma, self.bias_sigma)
            return torch.addcmul(functional.linear(inputs, self.weight, self.bias), noise, output_factors)
        weight = _Perturbed.apply(self.weight, self.weight_sigma, torch.outer(output_factors, input_factors))
        bias = _Perturbed.apply(self.bias, self.bias_sigma, output_factors)
        return functional.linear(inputs, weight, bias)


class QuantileEmbedding(nn.Module):
    """IQN's φ (Dabney et al. 2018): from fractions τ [..., quantiles] to factors [..., quantiles, features]."""

    def __init__(self, feature_count: int, generator: torch.Generator) -> None:
        super().__init__()
        self.layer = Dense(_COSINES, feature_count, generator)

    def forward(self, fractions: Tensor) -> Tensor:
        frequencies = math.pi * torch.arange(_COSINES, dtype=torch.float32, device=fractions.device)
        return self.layer((fractions[..., None] * frequencies).cos()).relu()
