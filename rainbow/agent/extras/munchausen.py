"""What follows a return: the value of the greedy action, or Munchausen's soft value (Vieillard et al. 2020)."""

import torch
from torch import Tensor

from rainbow.agent import losses

_FORBIDDEN = -1e9  # finite, as the stack of zeros after a terminal allows no action at all


def for_actions(outputs: Tensor, actions: Tensor) -> Tensor:
    """[batch, actions, atoms] → [batch, atoms]"""
    return outputs.gather(1, actions[:, None, None].expand(-1, 1, outputs.shape[2])).squeeze(1)


def log_policy(q_values: Tensor, allowed: Tensor | None, temperature: float) -> Tensor:
    """[batch, actions]: the log of softmax(Q / temperature) over the allowed actions."""
    logits = q_values / temperature
    return (logits if allowed is None else logits.where(allowed, _FORBIDDEN)).log_softmax(1)


def munchausen_bonus(log_chances: Tensor, actions: Tensor, temperature: float, scale: float) -> Tensor:
    """[batch]: at most 0, and the lower the less the policy likes the action that was taken."""
    taken = log_chances.gather(1, actions[:, None]).squeeze(1)
    return scale * (temperature * taken).clamp(-1, 0)


def soft_value(log_chances: Tensor, values: Tensor, temperature: float) -> tuple[Tensor, Tensor]:
    """The policy's mean of `values` [batch, actions, atoms], and what its entropy adds to that [batch]."""
    chances = log_chances.exp()
    return torch.einsum("ba,baz->bz", chances, values), temperature * losses.entropy(chances)
