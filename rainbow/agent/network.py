"""The network, in plain PyTorch. This is the definition that the fast backends are tested against."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rainbow.agent.head_choice import OwnHead, built_in_head
from rainbow.agent.heads import Head
from rainbow.agent.nets.initial_weights import rescale
from rainbow.agent.nets.inputs import Inputs, as_seen, by_key, unpack
from rainbow.agent.nets.layers import Dense, noise_factors
from rainbow.agent.nets.normalisation import MinMax
from rainbow.agent.nets.torsos import built_in_torso, own_torso
from rainbow.agent.nets.units import ValueScale
from rainbow.agent.precision import bfloat16
from rainbow.digests import derive_seed
from rainbow.layout import Layout
from rainbow.settings.algorithm import LearnerSettings, NetworkSettings
from rainbow.settings.parts import Parts


def _dense(inputs: int, outputs: int, settings: NetworkSettings, generator: torch.Generator, noise_start: int) -> Dense:
    return Dense(inputs, outputs, generator, settings.noise_sigma if settings.noisy else None, noise_start)


def _features(torso: nn.Module, inputs: Inputs, precision: str, device: torch.device) -> Tensor:
    """A torso has most of the arithmetic, and all after it stays in float32."""
    if precision == "float32":
        return torso(inputs)
    with bfloat16(device):
        return torso(inputs).float()


class Stream(nn.Module):
    def __init__(self, inputs: int, outputs: int, settings: NetworkSettings, generator: torch.Generator, start: int):
        super().__init__()
        self.hidden = _dense(inputs, settings.hidden_units, settings, generator, start)
        self.output = _dense(settings.hidden_units, outputs, settings, generator, self.hidden.noise_end)
        self.noise_end = self.output.noise_end

    def forward(self, features: Tensor, factors: Tensor | None) -> Tensor:
        return self.output(self.hidden(features, factors).relu(), factors)


class Network(nn.Module):
    """A torso, the value and advantage streams, and a head. It is made in eval mode, which only an update leaves."""

    def __init__(
        self,
        settings: NetworkSettings,
        layout: Layout,
        action_count: int,
        seed: int = 0,
        parts: Parts | None = None,
        learning: LearnerSettings | None = None,
    ):
        """`parts` has any code that the settings name. `learning` shapes the head's loss, so playing needs none."""
        super().__init__()
        generator, own = torch.Generator().manual_seed(seed), {name: (parts or {})[name] for name in settings.own_parts}
        self.settings, self.layout, self.action_count = settings, layout, action_count
        self._has_own_torso = "torso" in own
        self.input_shape = by_key(layout, [each.seen_shape(settings.history) for each in layout.inputs])

        if "torso" in own:
            built = own_torso(own["torso"], self.input_shape, derive_seed(seed, "torso"))
        else:
            built = built_in_torso(settings, layout, generator)
        self.torso = nn.Sequential(built.module, MinMax()) if settings.min_max_features else built.module
        self.feature_shape, self.feature_count = built.feature_shape, built.feature_count
        self.q_head: Head
        if "head" in own:
            self.q_head = OwnHead(own["head"], derive_seed(seed, "head"))
        else:
            self.q_head = built_in_head(settings, learning or LearnerSettings(), self.feature_count, generator)
        self.value_scale = ValueScale() if settings.adaptive_range else None
        self._build_streams(generator)
        self.eval()

    def _build_streams(self, generator: torch.Generator) -> None:
        settings, inputs = self.settings, self.feature_count
        self.shared = _dense(inputs, settings.hidden_units, settings, generator, 0) if settings.shared_hidden else None

        def stream(outputs: int, after: Stream | Dense | None) -> Stream | Dense:
            noise_start = after.noise_end if after else 0
            if self.shared:
                return _dense(settings.hidden_units, outputs, settings, generator, noise_start)
            return Stream(inputs, outputs, settings, generator, noise_start)

        self.advantage = stream(self.action_count * self.q_head.width, after=self.shared)
        self.value = stream(self.q_head.width, after=self.advantage) if settings.dueling else None
        self.noise_length = self.streams[-1].noise_end if settings.noisy else 0
        self.hidden_count = settings.hidden_units * len(self._hidden_layers)
        last_layers = [each.output if isinstance(each, Stream) else each for each in self.streams]
        before_a_relu = self._hidden_layers + [each for each in self.q_head.modules() if isinstance(each, Dense)]
        rescale(settings.initial_weights, before_a_relu, output_layers=last_layers)

    @property
    def device(self) -> torch.device:
        return self._hidden_layers[0].weight.device

    @property
    def support(self) -> Tensor:
        """The return that each atom stands for. Only a categorical head has one."""
        return self.as_returns(self.q_head.get_buffer("support"))

    @property
    def head_range(self) -> tuple[float, float]:
        """In the head's units: where an adaptive range puts the returns. Without atoms, near new outputs."""
        return (self.settings.value_min, self.settings.value_max) if self.settings.is_categorical else (-1.0, 1.0)

    @property
    def streams(self) -> list[Stream | Dense]:
        return [stream for stream in (self.advantage, self.value) if stream]

    @property
    def _hidden_layers(self) -> list[Dense]:
        return [self.shared] if self.shared else [each.hidden for each in self.streams if isinstance(each, Stream)]

    def forward(self, stacks: Tensor, noise: Tensor | None = None, precision: str = "float32") -> Tensor:
        """[batch, history, *frame_shape], as stored → [batch, actions, outputs]

        `noise` is [noise_length] standard normals; without it the noise is off.
        """
        factors = None if noise is None else noise_factors(noise)
        return self.head(_features(self.torso, self.scale(stacks), precision, self.device), factors)

    def scale(self, stacks: Tensor) -> Inputs:
        """Stacks as the torso takes them: float32 [batch, *input_shape], with images in [0, 1]."""
        return self.scale_unpacked(unpack(self.layout, stacks))

    def scale_unpacked(self, stacks: Sequence[Tensor]) -> Inputs:
        pairs = zip(self.layout.inputs, stacks, strict=True)
        return by_key(self.layout, [as_seen(each, tensor, not self._has_own_torso) for each, tensor in pairs])

    def head(self, features: Tensor, factors: Tensor | None = None, in_update: bool = False) -> Tensor:
        """[batch, feature_count] → the head's outputs, [batch, actions, outputs].

        `factors` are the `noise_factors` of the noise; without them it is off.
        """
        factors = factors if self.settings.noisy else None
        return self.q_head(features, lambda each: self._dueling(each, factors), in_update)

    def _dueling(self, features: Tensor, factors: Tensor | None) -> Tensor:
        """V(s) + A(s, a) − meanₐ A(s, a), for each output (Wang et al. 2016)."""
        if self.shared:
            features = self.shared(features, factors).relu()
        advantages = self.advantage(features, factors).reshape(-1, self.action_count, self.q_head.width)
        if self.value is None:
            return advantages
        return self.value(features, factors).unsqueeze(1) + advantages - advantages.mean(1, keepdim=True)

    def hidden(self, features: Tensor) -> Tensor:
        """[..., feature_count] → [..., hidden_count]: the hidden layers side by side, with no noise and no ReLU."""
        return torch.cat([layer(features) for layer in self._hidden_layers], -1)

    def q_values(self, outputs: Tensor) -> Tensor:
        """[..., outputs] → [...], in the units of the rewards."""
        return self.as_returns(self.q_head.q_values(outputs))

    def as_returns(self, values: Tensor) -> Tensor:
        """From the head's units to those of the rewards."""
        return self.value_scale(values) if self.value_scale else values

    def best_actions(self, outputs: Tensor, allowed: Tensor | None) -> Tensor:
        """[batch, actions, outputs] → [batch]"""
        q_values = self.q_head.q_values(outputs)
        return (q_values if allowed is None else q_values.where(allowed, -torch.inf)).argmax(1)

    @torch.no_grad()
    def mean_sigma(self) -> float:
        """The mean |σ| over all noisy weights."""
        if not self.settings.noisy:
            return 0.0
        layers = [each for part in (self.shared, *self.streams) if part for each in part.modules()]
        sigmas = [layer.weight_sigma for layer in layers if isinstance(layer, Dense)]
        return sum(sigma.abs().sum().item() for sigma in sigmas) / sum(sigma.numel() for sigma in sigmas)


class Networks(NamedTuple):
    online: Network
    target: Network
    online_noise: Tensor  # as `Network.head` takes it
    target_noise: Tensor
    precision: str

    def features(self, torso: nn.Module, inputs: Inputs) -> Tensor:
        """A torso's pass in an update."""
        return _features(torso, inputs, self.precision, self.online.device)

    def in_head_units(self, returns: Tensor, discounts: Tensor) -> tuple[Tensor, Tensor]:
        online, target = self.online.value_scale, self.target.value_scale
        return online.in_head_units(returns, discounts, target) if online and target else (returns, discounts)
