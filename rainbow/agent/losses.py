"""The losses, one value for each transition. They use no masks and no host values, so a CUDA graph can hold them."""

import torch
from torch import Tensor


def project(probabilities: Tensor, returns: Tensor, discounts: Tensor, low: float, high: float) -> Tensor:
    """The distribution of return + discount × Z, where Z has `probabilities` [batch, atoms] from `low` to `high`.

    Each shifted atom gives each fixed atom the share max(0, 1 − distance / spacing). No index is computed, so none
    can be off by one or overshoot.
    """
    last = probabilities.shape[1] - 1
    atoms = torch.arange(last + 1.0, device=probabilities.device)
    # Positions are counted in atoms. The first atom moves to return + discount × low, and the rest follow it.
    first_positions = (returns.add(discounts, alpha=low) - low) * (last / (high - low))
    positions = torch.addcmul(first_positions[:, None], discounts[:, None], atoms).clamp(0, last)
    distances = (positions[:, :, None] - atoms).abs_()
    shares = (1 - distances).clamp_(min=0)
    return shares.mul_(probabilities[:, :, None]).sum(1)


def cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    return -(target * logits.log_softmax(-1)).sum(-1)


def entropy(probabilities: Tensor) -> Tensor:
    return -torch.xlogy(probabilities, probabilities).sum(-1)


def huber(errors: Tensor) -> Tensor:
    return torch.nn.functional.huber_loss(errors, torch.zeros_like(errors), reduction="none")


def prioritized_approximation(errors: Tensor, exponent: float, threshold: float) -> Tensor:
    """Fujimoto et al. 2020. Under uniform sampling, it has the expected gradient of the Huber loss with threshold κ
    under sampling in proportion to max(|δ|, κ)^α."""
    sizes = errors.abs()
    small = threshold**exponent * errors.square() / 2
    large = threshold * sizes ** (1 + exponent) / (1 + exponent)
    return torch.where(sizes < threshold, small, large) / (sizes.detach().clamp(min=threshold) ** exponent).mean()


def quantile_huber(quantiles: Tensor, fractions: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """The loss of Dabney et al. 2018, and the size of the errors: each summed over quantiles and averaged over targets.

    `quantiles` [batch, i] are the predictions for `fractions` [batch, i], and `targets` [batch, j] are samples.
    """
    errors = targets[:, None, :] - quantiles[:, :, None]
    asymmetry = (fractions[:, :, None] - (errors < 0).float()).abs()
    return (asymmetry * huber(errors)).mean(2).sum(1), errors.abs().mean(2).sum(1)
