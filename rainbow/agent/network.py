"""The network, in plain PyTorch. This is the definition that the fast paths are tested against."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rainbow.agent.initial_weights import rescale
from rainbow.agent.inputs import Inputs, as_seen, by_key, unpack
from rainbow.agent.layers import Dense, noise_factors
from rainbow.agent.torsos import built_in_torso, own_torso
from rainbow.layout import Layout
from rainbow.seeds import derive_seed
from rainbow.settings.config import NetworkSettings
from rainbow.settings.parts import Part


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
    """A torso, and the value and advantage streams. It is made in eval mode, which only an update leaves."""

    support: Tensor  # the return that each atom stands for

    def __init__(
        self,
        settings: NetworkSettings,
        layout: Layout,
        action_count: int,
        seed: int = 0,
        torso: Part | None = None,
    ):
        super().__init__()
        generator = torch.Generator().manual_seed(seed)
        self.settings, self.action_count = settings, action_count
        self.layout, self._has_own_torso = layout, torso is not None
        self.input_shape = by_key(layout, [each.seen_shape(settings.history) for each in layout.inputs])
        self.atoms = settings.atoms if settings.distributional else 1
        support = torch.linspace(settings.value_min, settings.value_max, settings.atoms)
        self.register_buffer("support", support, persistent=False)

        if torso:
            self.torso, self.feature_count = own_torso(torso, self.input_shape, derive_seed(seed, "torso"))
        else:
            self.torso, self.feature_count = built_in_torso(settings, layout, generator)

        self.advantage = Stream(self.feature_count, action_count * self.atoms, settings, generator, 0)
        self.value = None
        if settings.dueling:
            self.value = Stream(self.feature_count, self.atoms, settings, generator, self.advantage.noise_end)
        self.noise_length = (self.value or self.advantage).noise_end if settings.noisy else 0
        for stream in self.streams:
            rescale(settings.initial_weights, [stream.hidden])
        self.eval()

    @property
    def streams(self) -> list[Stream]:
        return [stream for stream in (self.advantage, self.value) if stream]

    def forward(self, stacks: Tensor, noise: Tensor | None = None) -> Tensor:
        """[batch, history, *frame_shape], as stored → [batch, actions, atoms]

        `noise` is [noise_length] standard normals; without it the noise is off.
        """
        factors = None if noise is None else noise_factors(noise)
        return self.head(self.torso(self.scale(stacks)), factors)

    def scale(self, stacks: Tensor) -> Inputs:
        """Stacks as the torso takes them: float32 [batch, *input_shape], with images in [0, 1]."""
        return self.scale_unpacked(unpack(self.layout, stacks))

    def scale_unpacked(self, stacks: Sequence[Tensor]) -> Inputs:
        pairs = zip(self.layout.inputs, stacks, strict=True)
        return by_key(self.layout, [as_seen(each, tensor, not self._has_own_torso) for each, tensor in pairs])

    def head(self, features: Tensor, factors: Tensor | None = None) -> Tensor:
        """[batch, feature_count] → [batch, actions, atoms]: logits, or Q-values in a single "atom".

        `factors` are the `noise_factors` of the noise; without them it is off.
        """
        factors = factors if self.settings.noisy else None
        advantages = self.advantage(features, factors).reshape(-1, self.action_count, self.atoms)
        if self.value is None:
            return advantages
        return self.value(features, factors).unsqueeze(1) + advantages - advantages.mean(1, keepdim=True)

    def q_values(self, outputs: Tensor) -> Tensor:
        """[..., atoms] → [...]"""
        return outputs.softmax(-1) @ self.support if self.settings.distributional else outputs.squeeze(-1)

    def best_actions(self, outputs: Tensor, allowed: Tensor | None) -> Tensor:
        """[batch, actions, atoms] → [batch]"""
        q_values = self.q_values(outputs)
        return (q_values if allowed is None else q_values.where(allowed, -torch.inf)).argmax(1)

    @torch.no_grad()
    def mean_sigma(self) -> float:
        """The mean |σ| over all noisy weights."""
        if not self.settings.noisy:
            return 0.0
        sigmas = [layer.weight_sigma for stream in self.streams for layer in (stream.hidden, stream.output)]
        return sum(sigma.abs().sum().item() for sigma in sigmas) / sum(sigma.numel() for sigma in sigmas)
