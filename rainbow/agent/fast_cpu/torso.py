"""The convolutions, with one row of activations for each distinct patch.

The first layer is one product of the distinct patches with the weights. A later layer is a sum over the cells of
its kernel, and each cell multiplies only the distinct rows found there. In the backward pass, the gradients of all
the places that share a row add up in that row.
"""

from collections.abc import Sequence

import numpy as np
from numba import uint64

from rainbow.agent.fast_cpu.arrays import ZERO, as_matrix, buffer, kernel, relu
from rainbow.agent.fast_cpu.patches import Cells, Patches
from rainbow.agent.fast_cpu.products import blas_product, multiply
from rainbow.agent.network import Convolution


class TorsoWeights:
    def __init__(self, layers: Sequence[Convolution]) -> None:
        self.weights = [as_matrix(layer.weight) for layer in layers]
        self.biases = [layer.bias.detach().numpy() for layer in layers]
        self.transposed = [buffer(*weight.T.shape) for weight in self.weights]

    def refresh(self) -> None:
        """Call this whenever the weights have changed."""
        for weight, transposed in zip(self.weights, self.transposed, strict=True):
            _transpose(weight, transposed)


class TorsoPass:
    def __init__(self, torso: TorsoWeights, patches: Patches) -> None:
        self._torso, self._patches = torso, patches
        # Sized for a batch with no repeats; only the rows in use are ever touched.
        shapes = [(most, len(bias)) for most, bias in zip(patches.most, torso.biases, strict=True)]
        self._activations = [buffer(*shape) for shape in shapes]
        self._gradients = [buffer(*shape) for shape in shapes]

    def forward(self) -> None:
        torso, rows = self._torso, self._in_use(self._activations)
        blas_product(self._patches.pixels, torso.transposed[0], rows[0])
        _activate(rows[0], torso.biases[0])
        for layer, cells in enumerate(self._patches.cells, 1):
            _convolve(rows[layer - 1], cells, torso.transposed[layer], rows[layer])
            _activate(rows[layer], torso.biases[layer])

    def write_features(self, features: np.ndarray) -> None:
        """`features` is [channels × height × width, at least batch], in any layout."""
        _gather_features(self._patches.output_codes, self._activations[-1], features)

    def backward(self, feature_gradients: np.ndarray, out: Sequence[np.ndarray]) -> None:
        """`out` takes the gradients of each layer's weight and bias in turn, shaped as by `as_matrix`."""
        rows, gradients = self._in_use(self._activations), self._in_use(self._gradients)
        _scatter_features(self._patches.output_codes, feature_gradients, gradients[-1])
        for layer in range(len(rows) - 1, 0, -1):
            _back_through_activation(gradients[layer], rows[layer], out[2 * layer + 1][0])
            cells, weight = self._patches.cells[layer - 1], self._torso.weights[layer]
            _convolve_back(rows[layer - 1], cells, weight, gradients[layer], out[2 * layer], gradients[layer - 1])
        _back_through_activation(gradients[0], rows[0], out[1][0])
        blas_product(gradients[0].T, self._patches.pixels, out[0])

    def _in_use(self, buffers: list[np.ndarray]) -> list[np.ndarray]:
        return [rows[:count] for rows, count in zip(buffers, self._patches.counts, strict=True)]


@kernel
def _convolve(inputs: np.ndarray, cells: Cells, transposed_weight: np.ndarray, outputs: np.ndarray) -> None:
    channels, most = inputs.shape[1], cells.counts.max()
    distinct, products = np.empty((most, channels), np.float32), np.empty((most, outputs.shape[1]), np.float32)
    every = np.arange(max(most, channels))
    outputs[:] = 0
    for cell, count in enumerate(cells.counts):
        _take_rows(inputs, cells.codes[cell, :count], distinct)
        multiply(distinct, transposed_weight[cell * channels :], products, every[:count], every[:channels])
        for patch in range(len(outputs)):
            _add_row(products, cells.choices[cell, patch], outputs, patch)


@kernel
def _convolve_back(
    inputs: np.ndarray,
    cells: Cells,
    weight: np.ndarray,
    gradients: np.ndarray,
    weight_gradient: np.ndarray,
    input_gradients: np.ndarray,
) -> None:
    channels, outputs, most = inputs.shape[1], len(weight), cells.counts.max()
    distinct, summed = np.empty((most, channels), np.float32), np.empty((most, outputs), np.float32)
    every = np.arange(max(most, outputs))
    input_gradients[:] = 0
    for cell, count in enumerate(cells.counts):
        columns = slice(cell * channels, (cell + 1) * channels)
        summed[:count] = 0
        for patch in range(len(gradients)):
            _add_row(gradients, patch, summed, cells.choices[cell, patch])
        _take_rows(inputs, cells.codes[cell, :count], distinct)
        multiply(summed.T, distinct, weight_gradient[:, columns], every[:outputs], every[:count])
        multiply(summed, weight[:, columns], distinct, every[:count], every[:outputs])  # now the rows' gradients
        for row in range(count):
            _add_row(distinct, row, input_gradients, cells.codes[cell, row])


@kernel
def _take_rows(source: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    for index in range(len(rows)):
        row = rows[index]
        for column in range(source.shape[1]):
            out[index, column] = source[row, column]


@kernel
def _add_row(source: np.ndarray, source_row: int, target: np.ndarray, target_row: int) -> None:
    for column in range(source.shape[1]):
        target[uint64(target_row), column] += source[uint64(source_row), column]


@kernel
def _activate(rows: np.ndarray, bias: np.ndarray) -> None:
    for row in range(len(rows)):
        for column in range(len(bias)):
            rows[row, column] = relu(rows[row, column] + bias[column])


@kernel
def _back_through_activation(gradients: np.ndarray, activations: np.ndarray, bias_gradient: np.ndarray) -> None:
    bias_gradient[:] = 0
    for row in range(len(gradients)):
        for column in range(len(bias_gradient)):
            gradient = gradients[row, column]
            gradients[row, column] = passed = gradient if activations[row, column] > 0 else ZERO
            bias_gradient[column] += passed


@kernel
def _gather_features(codes: np.ndarray, rows: np.ndarray, features: np.ndarray) -> None:
    places = codes.shape[1]
    for place in range(places):
        for sample in range(len(codes)):
            row = codes[sample, place]
            for channel in range(rows.shape[1]):
                features[uint64(channel * places + place), sample] = rows[row, channel]


@kernel
def _scatter_features(codes: np.ndarray, features: np.ndarray, rows: np.ndarray) -> None:
    places = codes.shape[1]
    rows[:] = 0
    for place in range(places):
        for sample in range(len(codes)):
            row = codes[sample, place]
            for channel in range(rows.shape[1]):
                rows[row, channel] += features[uint64(channel * places + place), sample]


@kernel
def _transpose(matrix: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        for column in range(len(matrix)):
            out[row, column] = matrix[column, row]
