"""Convolutions that compute each distinct patch once.

A layer's input is a grid of codes, [batch, height, width], where equal codes mean equal values. For the first layer
a code is a pixel's four stacked bytes. Hashing finds the distinct patches of codes, and one matrix product gives a
row of activations for each. A patch's row number is then its code for the next layer. In the backward pass, the
gradients of all the places that share a row add up in that row. Nothing is approximated, and nothing is kept from
one batch to the next.
"""

from collections.abc import Sequence

import numpy as np
from numba import uint32, uint64

from rainbow.agent.fast_cpu.arrays import add_bias, back_through_relu, buffer, kernel, product
from rainbow.agent.network import Convolution

HISTORY = 4  # a pixel's stack fills one uint32
_HASH_MULTIPLIERS = np.random.default_rng(0).integers(2**32, size=64, dtype=np.uint32) | np.uint32(1)


def as_matrix(weight: np.ndarray) -> np.ndarray:
    """A view of a channels-last weight as [outputs, kernel × kernel × inputs]."""
    return weight.transpose(0, 2, 3, 1).reshape(len(weight), -1, copy=False)


class Patches:
    """The distinct patches of a batch of stacks, at every layer. They do not depend on the weights."""

    def __init__(self, layers: Sequence[Convolution], batch_size: int, frame_size: int) -> None:
        sizes = [frame_size]
        for layer in layers:
            sizes.append(layer.output_size(sizes[-1]))
        self._layers = layers
        # Numba compiles a tuple's length in, so the kernels' loops over a patch are unrolled.
        self.kernel_spans = [tuple(range(layer.kernel)) for layer in layers]
        self.codes = [np.zeros((batch_size, size, size), np.uint32) for size in sizes]
        self.most = [codes.size for codes in self.codes[1:]]
        self.corners = [np.zeros(0, np.uint32) for _ in layers]  # of each distinct patch, in the flattened codes
        self._pixels = buffer(self.most[0], layers[0].kernel ** 2 * HISTORY)
        self.pixels = self._pixels[:0]  # the first layer's distinct patches, scaled to [0, 1]

    def find(self, stacks: np.ndarray) -> None:
        _pack_pixels(stacks.reshape(len(stacks), HISTORY, -1), self.codes[0].reshape(len(stacks), -1))
        for index, layer in enumerate(self._layers):
            inputs, outputs = self.codes[index : index + 2]
            self.corners[index] = _distinct(inputs, self.kernel_spans[index], layer.stride, outputs, _HASH_MULTIPLIERS)
        self.pixels = self._pixels[: len(self.corners[0])]
        _gather_pixels(self.codes[0], self.corners[0], self.kernel_spans[0], self.pixels)


class TorsoPass:
    """One network's convolutions over `patches`, with what the backward pass needs of them."""

    def __init__(self, layers: Sequence[Convolution], patches: Patches) -> None:
        self._patches = patches
        self._weights = [as_matrix(layer.weight.detach().numpy()) for layer in layers]
        self._biases = [layer.bias.detach().numpy() for layer in layers]
        shapes = list(zip(patches.most, self._weights, strict=True))
        # Sized for a batch with no repeats; only the rows in use are ever touched.
        self._inputs = [buffer(most, weight.shape[1]) for most, weight in shapes]
        self._outputs = [buffer(most, weight.shape[0]) for most, weight in shapes]
        self._gradients = [buffer(most, weight.shape[0]) for most, weight in shapes]

    def forward(self, features: np.ndarray) -> None:
        """Fill `features`, [batch, channels × height × width]."""
        patches = self._patches
        for index, corners in enumerate(patches.corners):
            inputs, outputs = self._layer_inputs(index), self._outputs[index][: len(corners)]
            if index:
                _gather_rows(
                    patches.codes[index], corners, patches.kernel_spans[index], self._outputs[index - 1], inputs
                )
            product(inputs, self._weights[index].T, outputs)
            add_bias(outputs, self._biases[index], True)
        _gather_features(patches.codes[-1].reshape(len(features), -1), self._outputs[-1], features)

    def backward(self, feature_gradients: np.ndarray, out: Sequence[tuple[np.ndarray, np.ndarray]]) -> None:
        """Write each layer's weight and bias gradients into `out`."""
        patches = self._patches
        gradients = [rows[: len(corners)] for rows, corners in zip(self._gradients, patches.corners, strict=True)]
        _scatter_features(patches.codes[-1].reshape(len(feature_gradients), -1), feature_gradients, gradients[-1])
        for index in reversed(range(len(gradients))):
            weight_gradient, bias_gradient = out[index]
            inputs = self._layer_inputs(index)
            back_through_relu(gradients[index], self._outputs[index], bias_gradient)
            product(gradients[index].T, inputs, weight_gradient)
            if index:
                product(gradients[index], self._weights[index], inputs)  # the inputs make way for their gradients
                span = patches.kernel_spans[index]
                _scatter_rows(patches.codes[index], patches.corners[index], span, inputs, gradients[index - 1])

    def _layer_inputs(self, index: int) -> np.ndarray:
        return self._inputs[index][: len(self._patches.corners[index])] if index else self._patches.pixels


# Indices below are unsigned, which spares Numba the check for negative ones.


@kernel
def _pack_pixels(stacks: np.ndarray, codes: np.ndarray) -> None:
    for sample in range(len(stacks)):
        first, second, third, fourth = stacks[sample, 0], stacks[sample, 1], stacks[sample, 2], stacks[sample, 3]
        packed = codes[sample]
        for pixel in range(len(packed)):
            low, high = uint32(first[pixel]) | uint32(second[pixel]) << 8, uint32(third[pixel]) << 16
            packed[pixel] = low | high | uint32(fourth[pixel]) << 24


@kernel
def _distinct(grid: np.ndarray, span: tuple, stride: int, numbers: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
    """Number every patch of `grid` so that equal patches share a number, and return each number's first corner."""
    codes, width, size = grid.reshape(-1), grid.shape[2], len(span)
    bits = int(np.log2(numbers.size)) + 2
    table = np.zeros(1 << bits, np.uint32)  # a patch's number + 1, with linear probing
    corners = np.empty(numbers.size, np.uint32)
    count = 0
    for sample in range(numbers.shape[0]):
        for y in range(numbers.shape[1]):
            for x in range(numbers.shape[2]):
                corner = (sample * width + y * stride) * width + x * stride
                mixed = uint64(0)
                for row in range(size):
                    for column in range(size):
                        code = codes[uint64(corner + row * width + column)]
                        mixed += uint64(code) * uint64(multipliers[uint64(row * size + column)])
                place = (mixed * uint64(0x9E3779B97F4A7C15)) >> uint64(64 - bits)
                while table[place]:
                    other, difference = corners[table[place] - uint32(1)], uint32(0)
                    for row in range(size):
                        for column in range(size):
                            offset = row * width + column
                            difference |= codes[uint64(corner + offset)] ^ codes[uint64(other + offset)]
                    if not difference:
                        break
                    place = (place + uint64(1)) & uint64(len(table) - 1)
                if not table[place]:
                    corners[count] = corner
                    count += 1
                    table[place] = count
                numbers[sample, y, x] = table[place] - 1
    return corners[:count]


@kernel
def _gather_pixels(grid: np.ndarray, corners: np.ndarray, span: tuple, out: np.ndarray) -> None:
    pixels, width, run = grid.reshape(-1).view(np.uint8), grid.shape[2], len(span) * HISTORY
    patch = np.empty(out.shape[1], np.uint8)
    for index in range(len(corners)):
        for row in range(len(span)):
            start = (corners[index] + row * width) * HISTORY
            for offset in range(run):
                patch[uint64(row * run + offset)] = pixels[uint64(start + offset)]
        for offset in range(len(patch)):
            out[index, offset] = np.float32(patch[offset]) / np.float32(255)


@kernel
def _gather_rows(grid: np.ndarray, corners: np.ndarray, span: tuple, rows: np.ndarray, out: np.ndarray) -> None:
    codes, width, size, channels = grid.reshape(-1), grid.shape[2], len(span), rows.shape[1]
    targets = out.reshape(-1, channels)
    for index in range(len(corners)):
        for cell in range(size * size):
            code, target = (
                codes[uint64(corners[index] + cell // size * width + cell % size)],
                index * size * size + cell,
            )
            for channel in range(channels):
                targets[uint64(target), channel] = rows[code, channel]


@kernel
def _scatter_rows(grid: np.ndarray, corners: np.ndarray, span: tuple, patches: np.ndarray, rows: np.ndarray) -> None:
    codes, width, size, channels = grid.reshape(-1), grid.shape[2], len(span), rows.shape[1]
    sources = patches.reshape(-1, channels)
    rows[:] = 0
    for index in range(len(corners)):
        for cell in range(size * size):
            code, source = (
                codes[uint64(corners[index] + cell // size * width + cell % size)],
                index * size * size + cell,
            )
            for channel in range(channels):
                rows[code, channel] += sources[uint64(source), channel]


@kernel
def _gather_features(codes: np.ndarray, rows: np.ndarray, features: np.ndarray) -> None:
    places = codes.shape[1]
    for sample in range(len(codes)):
        for place in range(places):
            for channel in range(rows.shape[1]):
                features[sample, uint64(channel * places + place)] = rows[codes[sample, place], channel]


@kernel
def _scatter_features(codes: np.ndarray, features: np.ndarray, rows: np.ndarray) -> None:
    places = codes.shape[1]
    rows[:] = 0
    for sample in range(len(codes)):
        for place in range(places):
            for channel in range(rows.shape[1]):
                rows[codes[sample, place], channel] += features[sample, uint64(channel * places + place)]
