"""The value and advantage streams, whose products skip the units that are 0 for a sample."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from rainbow.agent.nets.layers import Dense
from rainbow.agent.network import Stream
from rainbow.backends.cpu import adam
from rainbow.backends.cpu.adam import AdamStep, Factors, Trained
from rainbow.backends.cpu.arrays import ZERO, as_matrix, buffer, kernel, relu, summing_kernel, zeros
from rainbow.backends.cpu.products import blas_product, multiply, padded
from rainbow.backends.cpu.sparse import copy_matrix, sparse_multiply, sparse_padded

TrainedOf = Callable[[Tensor], Trained]
_NO_FACTOR = np.ones(1, np.float32)


class Matrix:
    """A weight, or a bias as a matrix of one row. `formed` is what the products read."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor, self.formed = tensor, as_matrix(tensor)
        self.gradient = buffer(*self.formed.shape)

    def form(self, factors: np.ndarray) -> None:
        pass

    def squared_norm(self, factors: np.ndarray) -> float:
        return adam.squared_norm(self.gradient)

    def move(self, trained: TrainedOf, factors: np.ndarray, step: AdamStep, next_factors: np.ndarray) -> None:
        adam.move(trained(self._tensor), self.gradient, step.of(self._tensor))


class NoisyMatrix(Matrix):
    """`formed` is μ + σ·noise."""

    def __init__(self, mean: Tensor, sigma: Tensor, rows: slice | None, columns: slice) -> None:
        super().__init__(mean)
        self._sigma_tensor, self._rows, self._columns = sigma, rows, columns
        self._mean, self._sigma, self.formed = as_matrix(mean), as_matrix(sigma), buffer(*self.gradient.shape)

    def form(self, factors: np.ndarray) -> None:
        adam.form_noisy(self._mean, self._sigma, self._own(factors), self.formed)

    def squared_norm(self, factors: np.ndarray) -> float:
        return adam.noisy_squared_norm(self.gradient, self._own(factors))

    def move(self, trained: TrainedOf, factors: np.ndarray, step: AdamStep, next_factors: np.ndarray) -> None:
        mean, sigma, step = trained(self._tensor), trained(self._sigma_tensor), step.of(self._tensor)
        adam.move_noisy(mean, sigma, self.gradient, self._own(factors), step, self._own(next_factors), self.formed)

    def _own(self, factors: np.ndarray) -> Factors:
        return _NO_FACTOR if self._rows is None else factors[self._rows], factors[self._columns]


def _matrices(layer: Dense) -> list[Matrix]:
    if not hasattr(layer, "weight_sigma"):
        return [Matrix(layer.weight), Matrix(layer.bias)]
    weight = NoisyMatrix(layer.weight, layer.weight_sigma, layer.output_noise, layer.input_noise)
    return [weight, NoisyMatrix(layer.bias, layer.bias_sigma, None, layer.output_noise)]


class StreamPass:
    """One stream of one network, over up to `columns` samples. The backward pass covers the first `batch_size`.

    Features and their gradients are [batch, units]. Outputs and theirs are [units, batch].
    """

    def __init__(self, stream: Stream, columns: int, batch_size: int) -> None:
        self.matrices = [*_matrices(stream.hidden), *_matrices(stream.output)]
        self._hidden_weight, self._hidden_bias, self._output_weight, self._output_bias = self.matrices
        self.formed = tuple(matrix.formed for matrix in self.matrices)
        (outputs, hidden), features = stream.output.weight.shape, stream.hidden.weight.shape[1]
        self._batch_size = batch_size
        self._samples, self._all_hidden, self._all_outputs = map(np.arange, (columns, hidden, outputs))
        self._hidden, self._outputs_by_sample = (zeros(columns, sparse_padded(units)) for units in (hidden, outputs))
        self._hidden_by_unit, self.outputs = zeros(hidden, padded(columns)), zeros(outputs, padded(columns))
        self._hidden_gradients, self.output_gradients = (zeros(each, padded(batch_size)) for each in (hidden, outputs))
        self._hidden_gradients_by_sample = zeros(batch_size, hidden)
        self.feature_gradients = zeros(batch_size, sparse_padded(features))

    def form(self, factors: np.ndarray) -> None:
        for matrix in self.matrices:
            matrix.form(factors)

    def forward_few(self, features: np.ndarray) -> np.ndarray:
        """[samples, features] → [samples, outputs]. For acting: it leaves the update's buffers alone."""
        hidden = np.maximum(_dense(features, self._hidden_weight.formed) + self._hidden_bias.formed, 0)
        return _dense(hidden, self._output_weight.formed) + self._output_bias.formed

    def forward(self, features: np.ndarray) -> None:
        samples, hidden = self._samples[: len(features)], self._hidden[: len(features)]
        sparse_multiply(features, samples, self._hidden_weight.formed.T, hidden)
        activate_rows(hidden, self._hidden_bias.formed[0])
        sparse_multiply(
            hidden[:, : len(self._all_hidden)], samples, self._output_weight.formed.T, self._outputs_by_sample
        )
        copy_matrix(self._outputs_by_sample[:, : len(self.outputs)].T, self.outputs)
        add_bias(self.outputs, self._output_bias.formed[0], False)

    def back_to_features(self) -> None:
        """From `output_gradients` to `feature_gradients`."""
        size, gradients, by_sample = self._batch_size, self._hidden_gradients, self._hidden_gradients_by_sample
        copy_matrix(self._hidden[:size, : len(gradients)].T, self._hidden_by_unit)
        live = live_units(self._hidden_by_unit, size)
        multiply(self._output_weight.formed.T, self.output_gradients, gradients, live, self._all_outputs)
        back_through_relu(gradients, self._hidden_by_unit, self._hidden_bias.gradient[0])
        copy_matrix(gradients[:, :size].T, by_sample)
        sparse_multiply(by_sample, self._samples[:size], self._hidden_weight.formed, self.feature_gradients)

    def back_to_weights(self, features: np.ndarray, factors: np.ndarray) -> float:
        """After `back_to_features`. Returns the squared norm of all the stream's gradients."""
        size, gradient = self._batch_size, self._hidden_weight.gradient
        self.output_gradients.sum(1, out=self._output_bias.gradient[0])
        blas_product(self.output_gradients[:, :size], self._hidden_by_unit[:, :size].T, self._output_weight.gradient)
        if gradient.shape[1] == sparse_padded(gradient.shape[1]):
            sparse_multiply(self._hidden_gradients[:, :size], self._all_hidden, features, gradient)
        else:
            blas_product(self._hidden_gradients[:, :size], features, gradient)
        return sum(matrix.squared_norm(factors) for matrix in self.matrices)


def _dense(inputs: np.ndarray, weight: np.ndarray) -> np.ndarray:
    if len(inputs) == 1:  # BLAS reads the weight sooner than it could be transposed
        blas_product(inputs, weight.T, outputs := buffer(len(inputs), len(weight)))
        return outputs
    outputs = np.empty((len(inputs), sparse_padded(len(weight))), np.float32)
    sparse_multiply(inputs, np.arange(len(inputs)), weight.T, outputs)
    return outputs[:, : len(weight)]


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
def activate_rows(rows: np.ndarray, bias: np.ndarray) -> None:
    """Add the bias to each row, and apply the ReLU."""
    for row in range(len(rows)):
        for column in range(len(bias)):
            rows[row, column] = relu(rows[row, column] + bias[column])
