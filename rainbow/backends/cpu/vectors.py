"""The encoder of a vector: standardising, a dense layer, any layer norm, and a ReLU. Activations are [units, batch]."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import nn

from rainbow.agent.nets.layers import Dense
from rainbow.agent.nets.normalisation import ChannelNorm
from rainbow.agent.nets.units import MOST_DEVIATIONS, Standardise
from rainbow.backends.cpu.arrays import ZERO, kernel, relu, summing_kernel, zeros
from rainbow.backends.cpu.products import multiply, padded
from rainbow.backends.cpu.streams import add_bias, back_through_relu


class VectorPass:
    """It reads the encoder's tensors where they lie, so it follows any change to them."""

    def __init__(self, encoder: nn.Module, count: int) -> None:
        found: dict[type, Any] = {type(each): each for each in encoder.modules()}
        dense, norm, statistics = found[Dense], found.get(ChannelNorm), found.get(Standardise)
        self._weight, self._bias = dense.weight.detach().numpy(), dense.bias.detach().numpy()
        self._norm = norm and (norm.weight.detach().numpy(), norm.bias.detach().numpy(), np.float32(norm.eps))
        self._statistics = statistics and statistics.arrays()
        units, inputs = self._weight.shape
        self._units, self._terms, self._samples = np.arange(units), np.arange(inputs), np.arange(count)
        self._inputs, self._inputs_by_column = zeros(count, padded(inputs)), zeros(inputs, padded(count))
        self._weight_gradient = zeros(units, padded(inputs))
        self.features, self._normalised = zeros(units, padded(count)), zeros(units, padded(count))
        self._inverse_deviations = zeros(padded(count))

    def forward(self, stacks: np.ndarray) -> None:
        """`stacks` is float32 [batch, history, size]."""
        if self._statistics:
            standardise(stacks, *self._statistics, self._inputs)
        else:
            self._inputs[:, : len(self._terms)] = stacks.reshape(len(stacks), -1)
        self._inputs_by_column[:, : len(stacks)] = self._inputs[:, : len(self._terms)].T
        sums = self._normalised if self._norm else self.features
        multiply(self._weight, self._inputs_by_column, sums, self._units, self._terms)
        add_bias(sums, self._bias, not self._norm)
        if self._norm:
            _normalise(sums, *self._norm, self._inverse_deviations, self.features)

    def backward(self, gradients: np.ndarray, out: Sequence[np.ndarray]) -> None:
        """Overwrites `gradients`. `out` takes those of the weight and the bias, and then of the norm's two."""
        back_through_relu(gradients, self.features, out[-1][0])
        if self._norm:
            _back_through_norm(gradients, self._normalised, self._norm[0], self._inverse_deviations, out[2][0])
            gradients.sum(1, out=out[1][0])
        multiply(gradients, self._inputs, self._weight_gradient, self._units, self._samples)
        out[0][...] = self._weight_gradient[:, : len(self._terms)]

    def back_to_inputs(self, gradients: np.ndarray) -> np.ndarray:
        """From `gradients` as `backward` left them. Only for inputs that are not standardised."""
        multiply(self._weight.T, gradients, self._inputs_by_column, self._terms, self._units)
        return self._inputs_by_column


@kernel
def standardise(stacks: np.ndarray, mean: np.ndarray, gain: np.ndarray, bend: np.ndarray, out: np.ndarray) -> None:
    count, history, size = stacks.shape
    most, has_bends = np.float32(MOST_DEVIATIONS), bend.any()
    for sample in range(count):
        for frame in range(history):
            values, row = stacks[sample, frame], out[sample, frame * size :]
            for index in range(size):
                value = (values[index] - mean[index]) * gain[index]
                if has_bends and bend[index] > 0:
                    value = np.arcsinh(bend[index] * value) / np.arcsinh(bend[index])
                row[index] = min(max(value, -most), most)


@kernel
def _normalise(
    sums: np.ndarray,
    gain: np.ndarray,
    shift: np.ndarray,
    epsilon: np.float32,
    inverse_deviations: np.ndarray,
    features: np.ndarray,
) -> None:
    """Each column of `sums` gets a mean of 0 and a variance of 1, in place. `features` is relu(gain × that + shift)."""
    units, count = sums.shape
    means, squares, share = np.zeros(count, np.float32), np.zeros(count, np.float32), np.float32(1 / units)
    for unit in range(units):
        for sample in range(count):
            means[sample] += sums[unit, sample]
    for unit in range(units):
        for sample in range(count):
            sums[unit, sample] -= means[sample] * share
            squares[sample] += sums[unit, sample] * sums[unit, sample]
    for sample in range(count):
        inverse_deviations[sample] = np.float32(1) / np.sqrt(squares[sample] * share + epsilon)
    for unit in range(units):
        unit_gain, unit_shift = gain[unit], shift[unit]
        for sample in range(count):
            sums[unit, sample] *= inverse_deviations[sample]
            features[unit, sample] = relu(sums[unit, sample] * unit_gain + unit_shift)


@summing_kernel
def _back_through_norm(
    gradients: np.ndarray,
    normalised: np.ndarray,
    gain: np.ndarray,
    inverse_deviations: np.ndarray,
    gain_gradient: np.ndarray,
) -> None:
    """In place. With g = gain × the gradient and n the normalised sums, it becomes (g − mean g − n × mean gn) / σ."""
    units, count = gradients.shape
    totals, products, share = np.zeros(count, np.float32), np.zeros(count, np.float32), np.float32(1 / units)
    for unit in range(units):
        total, unit_gain = ZERO, gain[unit]
        for sample in range(count):
            total += gradients[unit, sample] * normalised[unit, sample]
        gain_gradient[unit] = total
        for sample in range(count):
            gradients[unit, sample] *= unit_gain
            totals[sample] += gradients[unit, sample]
            products[sample] += gradients[unit, sample] * normalised[unit, sample]
    for unit in range(units):
        for sample in range(count):
            mean_part = (totals[sample] + normalised[unit, sample] * products[sample]) * share
            gradients[unit, sample] = (gradients[unit, sample] - mean_part) * inverse_deviations[sample]
