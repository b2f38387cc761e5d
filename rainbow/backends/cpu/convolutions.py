"""The convolutions, with one row of activations for each distinct patch.

A layer is a sum over the cells of its kernel, and each cell multiplies only the distinct rows found there: blocks
of pixels in the first layer, and activations in the others. In the backward pass, the gradients of all the places
that share a row add up in that row.
"""

from collections.abc import Sequence

import numpy as np
from numba import uint64

from rainbow.agent.nets.layers import Convolution
from rainbow.backends.cpu.arrays import ZERO, as_matrix, buffer, kernel
from rainbow.backends.cpu.patches import HISTORY, Cells, Patches
from rainbow.backends.cpu.products import add_rows, blas_product, multiply, take_rows
from rainbow.backends.cpu.sparse import copy_matrix, sparse_multiply
from rainbow.backends.cpu.streams import activate_rows


class TorsoWeights:
    def __init__(self, layers: Sequence[Convolution]) -> None:
        self.weights = [as_matrix(layer.weight) for layer in layers]
        self.biases = [layer.bias.detach().numpy() for layer in layers]
        self._block, self._cells_across = layers[0].stride, layers[0].kernel // layers[0].stride
        self.by_cell = buffer(self._block**2 * HISTORY, self._cells_across**2 * len(self.biases[0]))

    def in_cell_order(self, first_weight: np.ndarray) -> np.ndarray:
        """A view of the first weight, or its gradient, with the axes of `by_cell`: [block, cells × outputs]."""
        across = self._cells_across
        return first_weight.reshape(len(first_weight), across, self._block, across, -1).transpose(2, 4, 1, 3, 0)

    def refresh(self) -> None:
        """Call this whenever the weights have changed."""
        first = self.in_cell_order(self.weights[0])
        self.by_cell.reshape(first.shape)[...] = first


class TorsoPass:
    def __init__(self, torso: TorsoWeights, patches: Patches) -> None:
        self._torso, self._patches = torso, patches
        # Sized for a batch with no repeats; only the rows in use are ever touched.
        shapes = [(most, len(bias)) for most, bias in zip(patches.most, torso.biases, strict=True)]
        self._activations = [buffer(*shape) for shape in shapes]
        self._gradients = [buffer(*shape) for shape in shapes]
        self._block_products = buffer(patches.most_blocks, torso.by_cell.shape[1])

    def forward(self) -> None:
        torso, rows = self._torso, self._in_use(self._activations)
        blocks, block_codes = self._patches.blocks, self._patches.block_codes
        products = rows[0] if block_codes is None else self._block_products[: len(blocks)]
        multiply(blocks, torso.by_cell, products, np.arange(len(blocks)), np.arange(len(torso.by_cell)))
        if block_codes is not None:
            _sum_cells(products, block_codes, rows[0])
        activate_rows(rows[0], torso.biases[0])
        for layer, cells in enumerate(self._patches.cells, 1):
            _convolve(rows[layer - 1], cells, torso.weights[layer], rows[layer])
            activate_rows(rows[layer], torso.biases[layer])

    def write_features(self, features: np.ndarray) -> None:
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
        blocks, block_codes = self._patches.blocks, self._patches.block_codes
        product_gradients = gradients[0] if block_codes is None else self._block_products[: len(blocks)]
        if block_codes is not None:
            _spread_to_cells(gradients[0], block_codes, product_gradients)
        by_cell, weight_gradient = buffer(*self._torso.by_cell.shape), self._torso.in_cell_order(out[0])
        blas_product(blocks.T, product_gradients, by_cell)
        weight_gradient[...] = by_cell.reshape(weight_gradient.shape)

    def _in_use(self, buffers: list[np.ndarray]) -> list[np.ndarray]:
        return [rows[:count] for rows, count in zip(buffers, self._patches.counts, strict=True)]


@kernel
def _sum_cells(products: np.ndarray, block_codes: np.ndarray, outputs: np.ndarray) -> None:
    outputs[:] = 0
    for cell, codes in enumerate(block_codes):
        width = outputs.shape[1]
        add_rows(products[:, cell * width : (cell + 1) * width], codes, outputs, np.arange(len(codes)))


@kernel
def _spread_to_cells(gradients: np.ndarray, block_codes: np.ndarray, product_gradients: np.ndarray) -> None:
    product_gradients[:] = 0
    for cell, codes in enumerate(block_codes):
        add_rows(gradients, np.arange(len(codes)), product_gradients[:, cell * gradients.shape[1] :], codes)


@kernel
def _convolve(inputs: np.ndarray, cells: Cells, weight: np.ndarray, outputs: np.ndarray) -> None:
    channels, every = inputs.shape[1], np.arange(len(outputs))
    products = np.empty((cells.counts.max(), outputs.shape[1]), np.float32)
    outputs[:] = 0
    for cell, count in enumerate(cells.counts):
        sparse_multiply(
            inputs, cells.codes[cell, :count], weight[:, cell * channels : (cell + 1) * channels].T, products
        )
        add_rows(products, cells.choices[cell], outputs, every)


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
    by_channel, cell_gradient = np.empty((channels, most), np.float32), np.empty((channels, outputs), np.float32)
    every = np.arange(max(len(gradients), channels))
    input_gradients[:] = 0
    for cell, count in enumerate(cells.counts):
        columns = slice(cell * channels, (cell + 1) * channels)
        summed[:count] = 0
        add_rows(gradients, every[: len(gradients)], summed, cells.choices[cell])
        take_rows(inputs, cells.codes[cell, :count], distinct)
        copy_matrix(distinct[:count].T, by_channel)
        sparse_multiply(by_channel[:, :count], every[:channels], summed[:count], cell_gradient)
        copy_matrix(cell_gradient.T, weight_gradient[:, columns])
        sparse_multiply(summed, every[:count], weight[:, columns], distinct)  # now the rows' gradients
        add_rows(distinct, every[:count], input_gradients, cells.codes[cell])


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
    for sample in range(len(codes)):
        for place in range(places):
            row = codes[sample, place]
            for channel in range(rows.shape[1]):
                features[sample, uint64(channel * places + place)] = rows[row, channel]


@kernel
def _scatter_features(codes: np.ndarray, features: np.ndarray, rows: np.ndarray) -> None:
    places = codes.shape[1]
    rows[:] = 0
    for place in range(places):
        for sample in range(len(codes)):
            row = codes[sample, place]
            for channel in range(rows.shape[1]):
                rows[row, channel] += features[sample, uint64(channel * places + place)]
