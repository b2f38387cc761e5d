"""Discrete CQL (Kumar et al. 2020): on a log's samples, an action that was not taken must earn its value."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rainbow.agent.batches import TensorBatch
from rainbow.agent.network import Network

_TEMPERATURE = 0.01  # of the range of values


@dataclass(frozen=True)
class Conservative:
    weight: float  # α
    samples: int  # a batch begins with that many from the log

    def __call__(self, network: Network, batch: TensorBatch, outputs: Tensor) -> Tensor:
        """[batch]: α (T log Σₐ exp(Q(s, a) / T) − Q(s, a)), in shares of the range. It is 0 past the log's samples."""
        low, high = network.head_range
        logits = network.q_head.q_values(outputs[: self.samples]) / (_TEMPERATURE * (high - low))
        if batch.allowed is not None:
            logits = logits.where(batch.allowed[: self.samples], -1e9)
        penalties = torch.nn.functional.cross_entropy(logits, batch.actions[: self.samples], reduction="none")
        return torch.nn.functional.pad(self.weight * _TEMPERATURE * penalties, (0, len(outputs) - len(penalties)))
