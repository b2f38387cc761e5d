"""The value and advantage streams. Activations are [units, batch], so a unit is a row that a product can skip.

After a ReLU, a quarter to a half of the units are 0 for a whole batch. They add nothing to the next layer,
and get no gradient.
"""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from rainbow.agent.network import Stream
from rainbow.backends.cpu import adam
from rainbow.backends.cpu.adam import AdamStep, Factors, Trained
from rainbow.backends.cpu.arrays import ZERO, as_matrix, buffer, kernel, relu, summing_kernel, zeros
from rainbow.backends.cpu.products import blas_product, multiply, padded

_NO_FACTOR = np.ones(1, np.float32)


class NoisyMatrix:
    """A noisy weight, or a noisy bias as a matrix of one row. `formed` is μ + σ·noise."""

    def __init__(self, mean: Tensor, sigma: Tensor, rows: slice | None, columns: slice) -> None:
        self._tensors, self._rows, self._columns = (mean, sigma), rows, columns
        self._mean, self._sigma = as_matrix(mean), as_matrix(sigma)
        self.formed, self.gradient = buffer(*self._mean.shape), buffer(*self._mean.shape)

    def form(self, factors: np.ndarray) -> None:
        adam.form_noisy(self._mean, self._sigma, self._own(factors), self.formed)

    def squared_norm(self, factors: np.ndarray) -> float:
        return adam.noisy_squared_norm(self.gradient, self._own(factors))

    def move(
        self, trained: Callable[[Tensor], Trained], factors: np.ndarray, step: AdamStep, next_factors: np.ndarray
    ) -> None:
        mean, sigma = map(trained, self._tensors)
        step = step.without_decay() if self._rows is None else step
        adam.move_noisy(mean, sigma, self.gradient, self._own(factors), step, self._own(next_factors), self.formed)

    def _own(self, factors: np.ndarray) -> Factors:
        return _NO_FACTOR if self._rows is None else factors[self._rows], factors[self._columns]


class StreamPass:
    """One stream of one network, over `columns` samples. The backward pass covers the first `batch_size`."""

    def __init__(self, stream: Stream, columns: int, batch_size: int) -> None:
        self.matrices = []
        for layer in (stream.hidden, stream.output):
            self.matrices.append(NoisyMatrix(layer.weight, layer.weight_sigma, layer.output_noise, layer.input_noise))
            self.matrices.append(NoisyMatrix(layer.bias, layer.bias_sigma, None, layer.output_noise))
        self._hidden_weight, self._hidden_bias, self._output_weight, self._output_bias = self.matrices
        self.formed = tuple(matrix.formed for matrix in self.matrices)
        (outputs, hidden), features = stream.output.weight.shape, stream.hidden.weight.shape[1]
        self._samples, self._all_hidden, self._all_outputs = (
            np.arange(batch_size),
            np.arange(hidden),
            np.arange(outputs),
        )
        self._hidden, self.outputs = zeros(hidden, padded(columns)), zeros(outputs, padded(columns))
        self._hidden_gradients, self.output_gradients, self.feature_gradients = (
            zeros(units, padded(batch_size)) for units in (hidden, outputs, features)
        )
        self._live_hidden = self._rows_with_gradients = self._all_hidden

    def form(self, factors: np.ndarray) -> None:
        for matrix in self.matrices:
            matrix.form(factors)

    def forward_few(self, features: np.ndarray) -> np.ndarray:
        """[samples, features] → [samples, outputs]. For acting, where the samples are too few to fill a tile."""
        hidden, outputs = buffer(len(features), len(self._hidden)), buffer(len(features), len(self.outputs))
        blas_product(features, self._hidden_weight.formed.T, hidden)
        np.maximum(hidden + self._hidden_bias.formed, 0, out=hidden)
        blas_product(hidden, self._output_weight.formed.T, outputs)
        return outputs + self._output_bias.formed

    def forward(self, features: np.ndarray, live_features: np.ndarray) -> None:
        multiply(self._hidden_weight.formed, features, self._hidden, self._all_hidden, live_features)
        add_bias(self._hidden, self._hidden_bias.formed[0], True)
        live_hidden = live_units(self._hidden, self._hidden.shape[1])
        multiply(self._output_weight.formed, self._hidden, self.outputs, self._all_outputs, live_hidden)
        add_bias(self.outputs, self._output_bias.formed[0], False)

    def back_to_features(self, live_features: np.ndarray) -> None:
        """From `output_gradients` to the live rows of `feature_gradients`."""
        self._live_hidden = live = live_units(self._hidden, len(self._samples))
        multiply(self._output_weight.formed.T, self.output_gradients, self._hidden_gradients, live, self._all_outputs)
        back_through_relu(self._hidden_gradients, self._hidden, self._hidden_bias.gradient[0])
        multiply(self._hidden_weight.formed.T, self._hidden_gradients, self.feature_gradients, live_features, live)

    def back_to_weights(self, features_by_sample: np.ndarray, factors: np.ndarray) -> float:
        """After `back_to_features`. Returns the squared norm of all the stream's gradients."""
        size, gradient = len(self._samples), self._hidden_weight.gradient
        self.output_gradients.sum(1, out=self._output_bias.gradient[0])
        blas_product(self.output_gradients[:, :size], self._hidden[:, :size].T, self._output_weight.gradient)
        if gradient.shape[1] == padded(gradient.shape[1]):
            _clear_rows(gradient, self._rows_with_gradients, self._live_hidden)
            multiply(self._hidden_gradients, features_by_sample, gradient, self._live_hidden, self._samples)
            self._rows_with_gradients = self._live_hidden
        else:  # `multiply` takes only whole tiles
            blas_product(self._hidden_gradients[:, :size], features_by_sample, gradient)
        return sum(matrix.squared_norm(factors) for matrix in self.matrices)


@summing_kernel
def live_units(activations: np.ndarray, columns: int) -> np.ndarray:
    """The rows that are not all 0 in their first `columns`."""
    totals = np.empty(len(activations), np.float32)
    for row in range(len(activations)):
        total = ZERO
        for column in range(columns):
            total += activations[row, column]
        totals[row] = total
    return np.flatnonzero(totals)


@kernel
def add_bias(units: np.ndarray, bias: np.ndarray, activate: bool) -> None:
    for unit in range(len(units)):
        shift = bias[unit]
        for sample in range(units.shape[1]):
            units[unit, sample] = relu(units[unit, sample] + shift) if activate else units[unit, sample] + shift


@summing_kernel
def back_through_relu(gradients: np.ndarray, activations: np.ndarray, bias_gradient: np.ndarray) -> None:
    for unit in range(len(gradients)):
        total = ZERO
        for sample in range(gradients.shape[1]):
            gradient = gradients[unit, sample]
            gradients[unit, sample] = passed = gradient if activations[unit, sample] > 0 else ZERO
            total += passed
        bias_gradient[unit] = total


@kernel
def _clear_rows(matrix: np.ndarray, rows: np.ndarray, spared: np.ndarray) -> None:
    is_spared = np.zeros(len(matrix), np.bool_)
    is_spared[spared] = True
    for row in rows[~is_spared[rows]]:
        matrix[row] = 0
