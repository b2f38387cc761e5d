"""Heads: what the network's outputs for one action mean, and how they learn from a TD target.

Below, R is the n-step return, γ the discount over those steps (0 after a terminal), and a prime marks the target
network's outputs for the bootstrap action. No head reads a value back to the host, so a CUDA graph can hold it.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from rainbow.agent.nets.layers import QuantileEmbedding

Streams = Callable[[Tensor], Tensor]  # features [batch, feature_count] → [batch, actions, width]
_HL_GAUSS_SIGMA = 0.75  # in bins


class Head(nn.Module):
    """A head must give `outputs`, `q_values` and `loss`. A user's gives those three alone."""

    outputs: int  # numbers for each action
    can_mix = True

    def q_values(self, outputs: Tensor) -> Tensor:
        """[..., outputs] → [...]"""
        raise NotImplementedError

    def loss(self, outputs: Tensor, next_outputs: Tensor, returns: Tensor, discounts: Tensor) -> tuple[Tensor, Tensor]:
        """From [batch, outputs] for the action taken and for the bootstrap action, a loss and a priority, each [batch].

        Both come before the importance weights and the replay's exponent.
        """
        raise NotImplementedError

    @property
    def width(self) -> int:
        """The numbers that the streams give for each action."""
        return self.outputs

    def forward(self, features: Tensor, streams: Streams, in_update: bool) -> Tensor:
        """[batch, feature_count] → [batch, actions, outputs]"""
        return streams(features)

    def mix(self, outputs: Tensor, chances: Tensor) -> Tensor:
        """The outputs [batch, outputs] of a policy that takes each action with these chances [batch, actions]."""
        return torch.einsum("ba,baz->bz", chances, outputs)

    def metrics(self, outputs: Tensor) -> dict[str, Tensor]:
        return {"q_mean": self.q_values(outputs).mean(), "end_atom_mass": outputs.new_zeros(())}


class Categorical(Head):
    """C51 (Bellemare et al. 2017), Rainbow's head: logits of the probabilities p on a fixed support z."""

    support: Tensor
    indices: Tensor

    def __init__(self, atoms: int, value_min: float, value_max: float, kl_priorities: bool) -> None:
        super().__init__()
        self.outputs, self._kl_priorities = atoms, kl_priorities
        self.register_buffer("support", torch.linspace(value_min, value_max, atoms))
        self.register_buffer("indices", torch.arange(float(atoms)), persistent=False)

    def q_values(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(-1) @ self.support  # Q = Σᵢ pᵢ zᵢ

    def loss(self, outputs: Tensor, next_outputs: Tensor, returns: Tensor, discounts: Tensor) -> tuple[Tensor, Tensor]:
        target = self.target_distribution(next_outputs, returns, discounts)  # m
        cross_entropy = -(target * outputs.log_softmax(-1)).sum(-1)  # −Σᵢ mᵢ log pᵢ
        if self._kl_priorities:
            return cross_entropy, (cross_entropy - entropy(target)).clamp(min=0)  # KL(m ‖ p)
        return cross_entropy, cross_entropy

    def target_distribution(self, next_outputs: Tensor, returns: Tensor, discounts: Tensor) -> Tensor:
        """The projection: mᵢ = Σⱼ p′ⱼ max(0, 1 − |clip(R + γzⱼ) − zᵢ| / Δz). It needs no index, so none can be off."""
        low, high, atoms = self.support[0], self.support[-1], self.indices
        # Positions are counted in atoms. The first atom moves to R + γ × low, and the rest follow it, γ apart.
        first_positions = (torch.addcmul(returns, discounts, low) - low) * (atoms[-1] / (high - low))
        positions = torch.addcmul(first_positions[:, None], discounts[:, None], atoms).clamp(0, self.outputs - 1)
        shares = (1 - (positions[:, :, None] - atoms).abs_()).clamp_(min=0)
        return shares.mul_(next_outputs.softmax(-1)[:, :, None]).sum(1)

    def mix(self, outputs: Tensor, chances: Tensor) -> Tensor:
        return super().mix(outputs.softmax(-1), chances).log()

    def metrics(self, outputs: Tensor) -> dict[str, Tensor]:
        probabilities = outputs.softmax(-1).mean(0)
        return {"q_mean": probabilities @ self.support, "end_atom_mass": probabilities[0] + probabilities[-1]}


class HLGauss(Categorical):
    """HL-Gauss (Farebrother et al. 2024): the target is one number y, smoothed over bins centred on the atoms."""

    def target_distribution(self, next_outputs: Tensor, returns: Tensor, discounts: Tensor) -> Tensor:
        """mᵢ ∝ Φ((edgeᵢ₊₁ − y) / σ) − Φ((edgeᵢ − y) / σ), where y = clip(R + γQ′)."""
        low, high = self.support[0], self.support[-1]
        targets = (returns + discounts * self.q_values(next_outputs)).clamp(low, high)
        positions = (targets - low) / (high - low) * (self.outputs - 1)  # counted in atoms, as are the edges
        edges = torch.arange(self.outputs + 1.0, device=low.device) - 0.5
        masses = torch.special.ndtr((edges - positions[:, None]) / _HL_GAUSS_SIGMA).diff().clamp(min=0)
        return masses / masses.sum(1, keepdim=True)


class Scalar(Head):
    """DQN's head (Mnih et al. 2015): the Q-value itself."""

    outputs = 1

    def q_values(self, outputs: Tensor) -> Tensor:
        return outputs.squeeze(-1)

    def loss(self, outputs: Tensor, next_outputs: Tensor, returns: Tensor, discounts: Tensor) -> tuple[Tensor, Tensor]:
        errors = (outputs - bellman(next_outputs, returns, discounts))[:, 0]  # δ = Q − (R + γQ′)
        return self.penalty(errors), errors.abs()

    def penalty(self, errors: Tensor) -> Tensor:
        return huber(errors)


class PAL(Scalar):
    """The prioritized approximation loss (Fujimoto et al. 2020).

    Under uniform sampling, it has the expected gradient of the Huber loss with threshold κ under sampling in
    proportion to max(|δ|, κ)^α.
    """

    def __init__(self, exponent: float, threshold: float) -> None:
        super().__init__()
        self._exponent, self._threshold = exponent, threshold

    def penalty(self, errors: Tensor) -> Tensor:
        alpha, kappa, sizes = self._exponent, self._threshold, errors.abs()
        small = kappa**alpha * errors.square() / 2
        large = kappa * sizes ** (1 + alpha) / (1 + alpha)
        return torch.where(sizes < kappa, small, large) / (sizes.detach().clamp(min=kappa) ** alpha).mean()


class QRDQN(Head):
    """QR-DQN (Dabney et al. 2017): output i is the return's quantile θᵢ at the fraction τᵢ = (i + ½) / N."""

    def __init__(self, quantiles: int) -> None:
        super().__init__()
        self.outputs = quantiles

    def q_values(self, outputs: Tensor) -> Tensor:
        return outputs.mean(-1)

    def loss(self, outputs: Tensor, next_outputs: Tensor, returns: Tensor, discounts: Tensor) -> tuple[Tensor, Tensor]:
        errors = pairwise_errors(outputs, bellman(next_outputs, returns, discounts))
        return quantile_huber(errors, even_fractions(self.outputs, outputs.device)), errors.mean((1, 2)).abs()


class IQN(Head):
    """IQN (Dabney et al. 2018): the streams give the quantile at any fraction τ, from features × φ(τ).

    An update draws the fractions at random, and its outputs end with them, for the loss. Otherwise they are even.
    """

    width = 1

    def __init__(self, quantiles: int, feature_count: int, generator: torch.Generator) -> None:
        super().__init__()
        self.outputs, self.embedding = quantiles, QuantileEmbedding(feature_count, generator)

    def forward(self, features: Tensor, streams: Streams, in_update: bool) -> Tensor:
        count, device = self.outputs, features.device
        fractions = torch.rand(len(features), count, device=device) if in_update else even_fractions(count, device)
        by_quantile = (features[:, None] * self.embedding(fractions)).flatten(0, 1)
        quantiles = streams(by_quantile).squeeze(-1).unflatten(0, (-1, count)).transpose(1, 2)
        return torch.cat([quantiles, fractions[:, None].expand_as(quantiles)], -1) if in_update else quantiles

    def q_values(self, outputs: Tensor) -> Tensor:
        return outputs[..., : self.outputs].mean(-1)

    def loss(self, outputs: Tensor, next_outputs: Tensor, returns: Tensor, discounts: Tensor) -> tuple[Tensor, Tensor]:
        quantiles, fractions = outputs.chunk(2, -1)
        errors = pairwise_errors(quantiles, bellman(next_outputs[:, : self.outputs], returns, discounts))
        return quantile_huber(errors, fractions.detach()), errors.abs().mean(2).sum(1)


def bellman(next_values: Tensor, returns: Tensor, discounts: Tensor) -> Tensor:
    """R + γ × each of `next_values` [batch, values]."""
    return returns[:, None] + discounts[:, None] * next_values


def even_fractions(count: int, device: torch.device) -> Tensor:
    return (torch.arange(count, dtype=torch.float32, device=device) + 0.5) / count


def pairwise_errors(quantiles: Tensor, targets: Tensor) -> Tensor:
    """[batch, i] and [batch, j] → δᵢⱼ = targetⱼ − θᵢ"""
    return targets[:, None, :] - quantiles[:, :, None]


def quantile_huber(errors: Tensor, fractions: Tensor) -> Tensor:
    """Σᵢ meanⱼ |τᵢ − 1[δᵢⱼ < 0]| × huber(δᵢⱼ)"""
    asymmetry = (fractions[..., None] - (errors < 0).float()).abs()
    return (asymmetry * huber(errors)).mean(2).sum(1)


def huber(errors: Tensor) -> Tensor:
    """δ² / 2 up to |δ| = 1, and |δ| − ½ beyond."""
    return nn.functional.huber_loss(errors, torch.zeros_like(errors), reduction="none")


def entropy(probabilities: Tensor) -> Tensor:
    return -torch.xlogy(probabilities, probabilities).sum(-1)
