"""The torso of `--memory gru`. It starts from zero on each window, so no hidden state is ever stored."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rainbow.agent.nets.layers import Dense


class GRU(nn.Module):
    """A gated recurrent unit (Cho et al. 2014): [batch, steps, inputs] → its last state, [batch, units].

    cuDNN's has no gradient in eval mode and rounds to TensorFloat-32, so the steps are written out.
    """

    def __init__(self, inputs: int, units: int, generator: torch.Generator) -> None:
        super().__init__()
        self.units = units
        self.from_input, self.from_state = Dense(inputs, 3 * units, generator), Dense(units, 3 * units, generator)

    def forward(self, sequence: Tensor) -> Tensor:
        sizes = [2 * self.units, self.units]
        input_gates, input_candidates = self.from_input(sequence.transpose(0, 1)).split(sizes, -1)
        state = torch.zeros_like(input_candidates[0])
        for input_gate, input_candidate in zip(input_gates.unbind(), input_candidates.unbind(), strict=True):
            state_gate, state_candidate = self.from_state(state).split(sizes, -1)
            reset, update = (input_gate + state_gate).sigmoid().chunk(2, -1)
            state = torch.lerp(torch.addcmul(input_candidate, reset, state_candidate).tanh(), state, update)
        return state


class Recurrent(nn.Module):
    """Each input has an encoder of one frame. A GRU reads their features, oldest first, and `after` reads its state."""

    def __init__(self, encoders: Sequence[nn.Module], gru: GRU, after: nn.Module, history: int) -> None:
        super().__init__()
        self.encoders, self.gru, self.after, self.history = nn.ModuleList(encoders), gru, after, history

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        frames = [each.unflatten(1, (self.history, -1)).flatten(0, 1) for each in inputs.values()]
        features = [encoder(each).flatten(1) for encoder, each in zip(self.encoders, frames, strict=True)]
        return self.after(self.gru(torch.cat(features, 1).unflatten(0, (-1, self.history))))
