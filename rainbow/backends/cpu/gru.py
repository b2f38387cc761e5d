"""A GRU over vectors, with its gradients through time. Arrays are [steps, units, batch]."""

from collections.abc import Sequence

import numpy as np
import torch

from rainbow.agent.nets.recurrent import Recurrent
from rainbow.agent.nets.units import Standardise
from rainbow.backends.cpu.arrays import kernel, zeros
from rainbow.backends.cpu.products import multiply, padded
from rainbow.backends.cpu.streams import add_bias
from rainbow.backends.cpu.vectors import VectorPass, standardise

_ONE, _TWO = np.float32(1), np.float32(2)


class GRUPass:
    def __init__(self, torso: Recurrent, inputs: int, count: int) -> None:
        gru, steps, columns = torso.gru, torso.history, padded(count)
        self._weights = tuple(each.detach().numpy() for each in gru.parameters())  # from the input, then the state
        self._statistics = [each.arrays() for each in torso.modules() if isinstance(each, Standardise)]
        self._inputs, self._states = zeros(steps, inputs, columns), zeros(steps + 1, gru.units, columns)
        self._from_input, self._from_state = (zeros(steps, 3 * gru.units, columns) for _ in range(2))
        self._after, self._count = VectorPass(torso.after, count), count
        self.features = self._after.features

    def forward(self, stacks: Sequence[np.ndarray]) -> None:
        """float32 [batch, steps, size] for each input."""
        start = 0
        for index, each in enumerate(stacks):
            seen = np.array(each)
            if self._statistics:
                standardise(seen, *self._statistics[index], seen.reshape(len(seen), -1))
            self._inputs[:, start : start + each.shape[2], : self._count] = seen.transpose(1, 2, 0)
            start += each.shape[2]
        _forward(self._weights, self._inputs, self._from_input, self._from_state, self._states)
        self._after.forward(np.ascontiguousarray(self._states[-1].T[: self._count, None]))

    def backward(self, feature_gradients: np.ndarray, out: Sequence[np.ndarray]) -> None:
        self._after.backward(feature_gradients, out[4:])
        state_gradients = self._after.back_to_inputs(feature_gradients)
        _backward(self._weights[2], state_gradients, self._from_input, self._from_state, self._states)
        pairs = (self._from_input, self._inputs), (self._from_state, self._states[:-1])
        for index, (sums, inputs) in enumerate(pairs):
            weight_gradient = torch.from_numpy(out[2 * index])
            weight_gradient.addbmm_(torch.from_numpy(sums), torch.from_numpy(inputs).transpose(1, 2), beta=0)
            sums.sum(0).sum(1, out=out[2 * index + 1][0])


@kernel
def _sigmoid(value: np.float32) -> np.float32:
    """To about 1e-6, in arithmetic that can be vectorised: eˣ is (a Taylor series at x / 32)³²."""
    x = min(max(-value, np.float32(-18)), np.float32(18)) * np.float32(1 / 32)
    high = np.float32(1 / 24) + x * (np.float32(1 / 120) + x * (np.float32(1 / 720) + x * np.float32(1 / 5040)))
    excess = x * (_ONE + x * (np.float32(1 / 2) + x * (np.float32(1 / 6) + x * high)))  # eˣ − 1, which keeps digits
    for _ in range(5):
        excess *= excess + _TWO
    return _ONE / (_TWO + excess)


@kernel
def _forward(
    weights: tuple[np.ndarray, ...],
    inputs: np.ndarray,
    from_input: np.ndarray,
    from_state: np.ndarray,
    states: np.ndarray,
) -> None:
    """Leaves the reset gate, the update gate and the candidate in `from_input`."""
    units, count = states.shape[1:]
    size, rows = units * count, np.arange(3 * units)
    for step in range(len(inputs)):
        multiply(weights[0], inputs[step], from_input[step], rows, np.arange(inputs.shape[1]))
        multiply(weights[2], states[step], from_state[step], rows, np.arange(units if step else 0))
        add_bias(from_input[step], weights[1], False)
        add_bias(from_state[step], weights[3], False)
        gates, recurrent = from_input[step].reshape(-1), from_state[step].reshape(-1)
        for at in range(2 * size):
            gates[at] = _sigmoid(gates[at] + recurrent[at])
        reset, update, candidate, carried = (
            gates[:size],
            gates[size : 2 * size],
            gates[2 * size :],
            recurrent[2 * size :],
        )
        for at in range(size):
            candidate[at] = _TWO * _sigmoid(_TWO * (candidate[at] + reset[at] * carried[at])) - _ONE  # tanh
        before, after = states[step].reshape(-1), states[step + 1].reshape(-1)
        for at in range(size):
            after[at] = candidate[at] + update[at] * (before[at] - candidate[at])


@kernel
def _backward(
    state_weight: np.ndarray, gradients: np.ndarray, from_input: np.ndarray, from_state: np.ndarray, states: np.ndarray
) -> None:
    """From the last state's `gradients`. Leaves those of the two layers' sums in `from_input` and `from_state`."""
    units, size = len(gradients), gradients.size
    flat, through_gates = gradients.reshape(-1), np.empty_like(gradients)
    for step in range(len(from_input) - 1, -1, -1):
        gates, recurrent, before = from_input[step].reshape(-1), from_state[step].reshape(-1), states[step].reshape(-1)
        reset, update, candidate, carried = (
            gates[:size],
            gates[size : 2 * size],
            gates[2 * size :],
            recurrent[2 * size :],
        )
        of_reset, of_update = recurrent[:size], recurrent[size : 2 * size]
        for at in range(size):
            of_update[at] = flat[at] * (before[at] - candidate[at]) * update[at] * (_ONE - update[at])
        for at in range(size):
            candidate[at] = flat[at] * (_ONE - update[at]) * (_ONE - candidate[at] * candidate[at])
            flat[at] *= update[at]
        for at in range(size):
            of_reset[at] = candidate[at] * carried[at] * reset[at] * (_ONE - reset[at])
            carried[at] = candidate[at] * reset[at]
        for at in range(2 * size):
            gates[at] = recurrent[at]
        if step:
            multiply(state_weight.T, from_state[step], through_gates, np.arange(units), np.arange(3 * units))
            gradients += through_gates
