"""The network, in plain PyTorch. This is the definition that the fast backends are tested against."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rainbow.agent.nets.initial_weights import rescale
from rainbow.agent.nets.inputs import Inputs, as_seen, by_key, unpack
from rainbow.agent.nets.layers import Dense, QuantileEmbedding, noise_factors
from rainbow.agent.nets.normalisation import MinMax
from rainbow.agent.nets.torsos import built_in_torso, own_torso
from rainbow.layout import Layout
from rainbow.seeds import derive_seed
from rainbow.settings.algorithm import NetworkSettings
from rainbow.settings.parts import Part


def _dense(inputs: int, outputs: int, settings: NetworkSettings, generator: torch.Generator, noise_start: int) -> Dense:
    return Dense(inputs, outputs, generator, settings.noise_sigma if settings.noisy else None, noise_start)


class Stream(nn.Module):
    def __init__(self, inputs: int, outputs: int, settings: NetworkSettings, generator: torch.Generator, start: int):
        super().__init__()
        self.hidden = _dense(inputs, settings.hidden_units, settings, generator, start)
        self.output = _dense(settings.hidden_units, outputs, settings, generator, self.hidden.noise_end)
        self.noise_end = self.output.noise_end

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
        self.atoms = settings.outputs_per_action
        support = torch.linspace(settings.value_min, settings.value_max, settings.atoms)
        self.register_buffer("support", support, persistent=False)

        if torso:
            built = own_torso(torso, self.input_shape, derive_seed(seed, "torso"))
        else:
            built = built_in_torso(settings, layout, generator)
        self.torso = nn.Sequential(built.module, MinMax()) if settings.min_max_features else built.module
        self.feature_shape, self.feature_count = built.feature_shape, built.feature_count
        self._build_head(generator)
        self.eval()

    def _build_head(self, generator: torch.Generator) -> None:
        settings, inputs = self.settings, self.feature_count
        has_quantiles = settings.distributional and settings.quantiles
        self.embedding = QuantileEmbedding(inputs, generator) if has_quantiles else None
        self.shared = _dense(inputs, settings.hidden_units, settings, generator, 0) if settings.shared_hidden else None

        def stream(outputs: int, after: Stream | Dense | None) -> Stream | Dense:
            noise_start = after.noise_end if after else 0
            if self.shared:
                return _dense(settings.hidden_units, outputs, settings, generator, noise_start)
            return Stream(inputs, outputs, settings, generator, noise_start)

        outputs = 1 if has_quantiles else self.atoms  # quantiles go through the streams one at a time
        self.advantage = stream(self.action_count * outputs, after=self.shared)
        self.value = stream(outputs, after=self.advantage) if settings.dueling else None
        self.noise_length = self._streams[-1].noise_end if settings.noisy else 0
        self.hidden_count = settings.hidden_units * len(self._hidden_layers)
        last_layers = [each.output if isinstance(each, Stream) else each for each in self._streams]
        before_a_relu = self._hidden_layers + ([self.embedding.layer] if self.embedding else [])
        rescale(settings.initial_weights, before_a_relu, output_layers=last_layers)

    @property
    def _streams(self) -> list[Stream | Dense]:
        return [stream for stream in (self.advantage, self.value) if stream]

    @property
    def _hidden_layers(self) -> list[Dense]:
        return [self.shared] if self.shared else [each.hidden for each in self._streams if isinstance(each, Stream)]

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

    def head(self, features: Tensor, factors: Tensor | None = None, fractions: Tensor | None = None) -> Tensor:
        """[batch, feature_count] → [batch, actions, atoms]: logits, quantiles, or Q-values in a single "atom".

        `factors` are the `noise_factors` of the noise; without them it is off. `fractions` [batch, atoms] say which
        quantiles to give; without them they are evenly spaced.
        """
        if self.embedding is None:
            return self._dueling(features, factors, self.atoms)
        if fractions is None:
            fractions = (torch.arange(self.atoms, dtype=torch.float32, device=features.device) + 0.5) / self.atoms
        by_quantile = (features[:, None] * self.embedding(fractions)).flatten(0, 1)
        return self._dueling(by_quantile, factors, 1).reshape(-1, self.atoms, self.action_count).transpose(1, 2)

    def _dueling(self, features: Tensor, factors: Tensor | None, outputs: int) -> Tensor:
        factors = factors if self.settings.noisy else None
        if self.shared:
            features = self.shared(features, factors).relu()
        advantages = self.advantage(features, factors).reshape(-1, self.action_count, outputs)
        if self.value is None:
            return advantages
        return self.value(features, factors).unsqueeze(1) + advantages - advantages.mean(1, keepdim=True)

    def hidden(self, features: Tensor) -> Tensor:
        """[..., feature_count] → [..., hidden_count]: the hidden layers side by side, with no noise and no ReLU."""
        return torch.cat([layer(features) for layer in self._hidden_layers], -1)

    def draw_fractions(self, count: int) -> Tensor | None:
        """For `head`, from torch's global generator. Only IQN has any."""
        return torch.rand(count, self.atoms, device=self.support.device) if self.embedding else None

    def q_values(self, outputs: Tensor) -> Tensor:
        """[..., atoms] → [...]"""
        if self.settings.is_categorical:
            return outputs.softmax(-1) @ self.support
        return outputs.mean(-1) if self.embedding else outputs.squeeze(-1)

    def best_actions(self, outputs: Tensor, allowed: Tensor | None) -> Tensor:
        """[batch, actions, atoms] → [batch]"""
        q_values = self.q_values(outputs)
        return (q_values if allowed is None else q_values.where(allowed, -torch.inf)).argmax(1)

    @torch.no_grad()
    def mean_sigma(self) -> float:
        """The mean |σ| over all noisy weights."""
        if not self.settings.noisy:
            return 0.0
        layers = [each for part in (self.shared, *self._streams) if part for each in part.modules()]
        sigmas = [layer.weight_sigma for layer in layers if isinstance(layer, Dense)]
        return sum(sigma.abs().sum().item() for sigma in sigmas) / sum(sigma.numel() for sigma in sigmas)
