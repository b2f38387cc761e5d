"""What frees a network from a task's units. Both modules hold only buffers, which `training/units.py` keeps fitted."""

import numpy as np
import torch
from torch import Tensor, nn

MOST_DEVIATIONS = 10.0


class ValueScale(nn.Module):
    """A return is offset + scale × a value in the head's units."""

    scale: Tensor
    offset: Tensor
    is_fitted: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(()))
        self.register_buffer("offset", torch.zeros(()))
        self.register_buffer("is_fitted", torch.tensor(False))

    def forward(self, values: Tensor) -> Tensor:
        return self.offset + self.scale * values

    def in_head_units(self, returns: Tensor, discounts: Tensor, target: "ValueScale") -> tuple[Tensor, Tensor]:
        """The R and γ for which R + γv is in this head's units, when v is in those of the `target` network's head."""
        return (returns + discounts * target.offset - self.offset) / self.scale, discounts * (target.scale / self.scale)


class Standardise(nn.Module):
    """z = (x − mean) × gain for each feature, within ±10. The gain is 0 until the feature has been seen to vary.

    A feature with a bend gives asinh(bend × z) / asinh(bend), which is like a logarithm from z = 1 / bend on.
    """

    mean: Tensor
    gain: Tensor
    bend: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        for name in ("mean", "gain", "bend"):
            self.register_buffer(name, torch.zeros(size))

    def forward(self, inputs: Tensor) -> Tensor:
        straight = (inputs - self.mean) * self.gain
        bent = (self.bend * straight).asinh() / self.bend.asinh()
        return bent.where(self.bend > 0, straight).clamp(-MOST_DEVIATIONS, MOST_DEVIATIONS)

    def arrays(self) -> tuple[np.ndarray, ...]:
        return self.mean.numpy(), self.gain.numpy(), self.bend.numpy()
