"""Munchausen's TD target (Vieillard et al. 2020): a soft value, and a penalty for unlikely actions."""

from dataclasses import dataclass

from torch import Tensor

from rainbow.agent.batches import TDTarget, TensorBatch
from rainbow.agent.heads import entropy
from rainbow.agent.learner import for_actions
from rainbow.agent.network import Network

_FORBIDDEN = -1e9  # finite, as the stack of zeros after a terminal allows no action at all


@dataclass(frozen=True)
class Munchausen:
    scale: float  # α
    temperature: float  # T

    def __call__(
        self, network: Network, batch: TensorBatch, now: Tensor, choosing: Tensor, valuing: Tensor
    ) -> TDTarget:
        """R + α clip(T log π(a | s), −1, 0) + γ (Σₐ π(a | s′) Z′(s′, a) + T × the entropy of π(· | s′))"""
        log_chances = self.log_policy(network.q_head.q_values(now), batch.allowed)
        penalty = self.scale * (self.temperature * log_chances.gather(1, batch.actions[:, None])[:, 0]).clamp(-1, 0)
        next_chances = self.log_policy(network.q_head.q_values(choosing), batch.next_allowed).exp()
        returns = batch.returns + penalty + batch.discounts * (self.temperature * entropy(next_chances))
        if network.q_head.can_mix:
            return TDTarget(network.q_head.mix(valuing, next_chances), returns, batch.discounts)
        best = for_actions(valuing, next_chances.argmax(1))  # these are shifted to the mixture's mean
        gap = (next_chances * network.q_head.q_values(valuing)).sum(1) - network.q_head.q_values(best)
        return TDTarget(best, returns + batch.discounts * gap, batch.discounts)

    def log_policy(self, q_values: Tensor, allowed: Tensor | None) -> Tensor:
        """[batch, actions]: log π, where π = softmax(Q / T) over the allowed actions."""
        logits = q_values / self.temperature
        return (logits if allowed is None else logits.where(allowed, _FORBIDDEN)).log_softmax(1)
