"""The network, in plain PyTorch. This is the definition that the fast paths are tested against."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from rainbow.config import NetworkSettings

# Output channels, kernel size and stride.
TORSOS = {
    "paper": ((32, 8, 4), (64, 4, 2), (64, 3, 1)),
    "data-efficient": ((32, 5, 5), (64, 5, 5)),
}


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


class Stream(nn.Module):
    def __init__(self, inputs: int, outputs: int, settings: NetworkSettings, generator: torch.Generator, start: int):
        super().__init__()
        sigma = settings.noise_sigma if settings.noisy else None
        self.hidden = Dense(inputs, settings.hidden_units, generator, sigma, start)
        self.output = Dense(settings.hidden_units, outputs, generator, sigma, self.hidden.output_noise.stop)
        self.noise_end = self.output.output_noise.stop

    def forward(self, features: Tensor, factors: Tensor | None) -> Tensor:
        return self.output(self.hidden(features, factors).relu(), factors)


class Network(nn.Module):
    """Frames with two axes are uint8 images, and go through convolutions; those with one go through an MLP."""

    support: Tensor  # the return that each atom stands for

    def __init__(self, settings: NetworkSettings, frame_shape: tuple[int, ...], action_count: int, seed: int = 0):
        super().__init__()
        generator = torch.Generator().manual_seed(seed)
        self.settings, self.action_count = settings, action_count
        self.input_shape = (settings.history, *frame_shape)
        self.reads_images = len(frame_shape) == 2
        self.atoms = settings.atoms if settings.distributional else 1
        support = torch.linspace(settings.value_min, settings.value_max, settings.atoms)
        self.register_buffer("support", support, persistent=False)

        self.torso = nn.ModuleList()
        if self.reads_images:
            channels, sizes, padding = settings.history, frame_shape, settings.first_padding
            for outputs, kernel, stride in TORSOS[settings.torso]:
                self.torso.append(layer := Convolution(channels, outputs, kernel, stride, padding, generator))
                channels, sizes, padding = outputs, tuple(map(layer.output_size, sizes)), 0
            self.feature_count = channels * math.prod(sizes)
        else:
            self.torso.append(Dense(math.prod(self.input_shape), settings.hidden_units, generator))
            self.feature_count = settings.hidden_units

        self.advantage = Stream(self.feature_count, action_count * self.atoms, settings, generator, 0)
        self.value = None
        if settings.dueling:
            self.value = Stream(self.feature_count, self.atoms, settings, generator, self.advantage.noise_end)
        self.noise_size = (self.value or self.advantage).noise_end if settings.noisy else 0

    def forward(self, stacks: Tensor, noise: Tensor | None = None) -> Tensor:
        """[batch, history, *frame_shape] → [batch, actions, atoms]: logits, or Q-values in a single "atom".

        `noise` is [noise_size] standard normals; without it the noise is off.
        """
        features = stacks.float() / 255 if self.reads_images else stacks.flatten(1)
        for layer in self.torso:
            features = layer(features).relu()
        features = features.flatten(1)
        factors = noise_factors(noise) if noise is not None and self.settings.noisy else None
        advantages = self.advantage(features, factors).reshape(-1, self.action_count, self.atoms)
        if self.value is None:
            return advantages
        return self.value(features, factors).unsqueeze(1) + advantages - advantages.mean(1, keepdim=True)

    def q_values(self, outputs: Tensor) -> Tensor:
        """[..., atoms] → [...]"""
        return (outputs.softmax(-1) * self.support).sum(-1) if self.settings.distributional else outputs.squeeze(-1)
