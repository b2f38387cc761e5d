"""Finding what repeats in a batch of stacks. Nothing is approximated, and nothing is kept for the next batch.

A layer's input is a grid of codes, [batch, height, width], where equal codes mean equal values. For the first layer
a code is a pixel's four stacked bytes. Hashing numbers the distinct patches of codes. Equal patches give equal
activations, so those numbers are the codes of the next layer's input.

Indices are unsigned wherever that spares Numba its check for negative ones.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import uint32, uint64

from rainbow.agent.nets.layers import Convolution
from rainbow.backends.cpu.arrays import buffer, kernel

HISTORY = 4  # a pixel's stack fills one uint32
_HASH_MULTIPLIERS = np.random.default_rng(0).integers(2**32, size=(2, 8), dtype=np.uint32) | np.uint32(1)


class Cells(NamedTuple):
    """What the distinct patches of a later layer hold at each cell of the kernel."""

    codes: np.ndarray  # [cells, patches]: each cell's distinct codes come first
    counts: np.ndarray  # [cells]: how many those are
    choices: np.ndarray  # [cells, patches]: which of them each patch has there


class Patches:
    """The first layer's patches are put together from blocks of stride × stride pixels, which repeat more often."""

    def __init__(self, layers: Sequence[Convolution], batch_size: int, frame_size: int) -> None:
        block = layers[0].stride
        geometry = [(block, block), (layers[0].kernel // block, 1)] + [
            (each.kernel, each.stride) for each in layers[1:]
        ]
        self._grids = [np.zeros((batch_size, frame_size, frame_size), np.uint32)]
        for size, stride in geometry:
            width = (self._grids[-1].shape[1] - size) // stride + 1
            self._grids.append(np.zeros((batch_size, width, width), np.uint32) if size > 1 else self._grids[-1])
        # Numba compiles a tuple's length in, so with the size as a tuple, loops over a patch are unrolled.
        self._geometry = [(tuple(range(size)), stride) for size, stride in geometry]
        self.most_blocks = self._grids[1].size
        self._blocks = buffer(self.most_blocks, block * block * HISTORY)
        self.most = [grid.size for grid in self._grids[2:]]  # distinct patches that each layer could have
        self.output_codes = self._grids[-1].reshape(batch_size, -1)

        self.counts: list[int] = []  # distinct patches that each layer has
        self.blocks = self._blocks[:0]  # the distinct blocks, scaled to [0, 1]
        self.block_codes: np.ndarray | None = None  # [cells, patches] of the first layer; None if a patch is a block
        self.cells: list[Cells] = []  # of the later layers

    def find(self, stacks: np.ndarray) -> None:
        _pack_pixels(stacks.reshape(len(stacks), HISTORY, -1), self._grids[0].reshape(len(stacks), -1))
        corners = self._number(0)
        self.blocks = self._blocks[: len(corners)]
        _gather_pixels(self._grids[0], corners, self._geometry[0][0], self.blocks)
        if (size := len(self._geometry[1][0])) > 1:
            corners = self._number(1)
            self.block_codes = _codes_by_cell(self._grids[1], corners, size)
        self.counts, self.cells = [len(corners)], []
        for level in range(2, len(self._geometry)):
            corners = self._number(level)
            codes = _codes_by_cell(self._grids[level], corners, len(self._geometry[level][0]))
            self.cells.append(Cells(*_distinct_by_cell(codes, self.counts[-1])))
            self.counts.append(len(corners))

    def _number(self, level: int) -> np.ndarray:
        return _number_patches(self._grids[level], *self._geometry[level], self._grids[level + 1])


@kernel
def _pack_pixels(stacks: np.ndarray, codes: np.ndarray) -> None:
    for sample in range(len(stacks)):
        first, second, third, fourth = stacks[sample, 0], stacks[sample, 1], stacks[sample, 2], stacks[sample, 3]
        packed = codes[sample].view(np.uint8)
        for pixel in range(len(first)):
            packed[4 * pixel], packed[4 * pixel + 1] = first[pixel], second[pixel]
            packed[4 * pixel + 2], packed[4 * pixel + 3] = third[pixel], fourth[pixel]


@kernel
def _number_patches(grid: np.ndarray, span: tuple, stride: int, numbers: np.ndarray) -> np.ndarray:
    """Give equal patches the same number, and return where each number's first patch starts in the flat grid."""
    codes, width, size = grid.reshape(-1), grid.shape[2], len(span)
    bits = int(np.log2(numbers.size)) + 2
    table = np.zeros(1 << bits, np.uint32)  # a patch's number + 1, with linear probing
    corners, column_hashes = np.empty(numbers.size, np.uint32), np.empty(width, np.uint32)
    count = 0
    for sample in range(numbers.shape[0]):
        for y in range(numbers.shape[1]):
            band = (sample * width + y * stride) * width
            for column in range(width):
                column_hash = uint32(0)
                for row in range(size):
                    code = codes[uint64(band + row * width + column)]
                    column_hash = uint32(column_hash + uint32(code ^ code >> 16) * _HASH_MULTIPLIERS[0, row])
                column_hashes[column] = column_hash
            for x in range(numbers.shape[2]):
                corner, mixed = band + x * stride, uint64(0)
                for column in range(size):
                    mixed += uint64(column_hashes[uint64(x * stride + column)]) * uint64(_HASH_MULTIPLIERS[1, column])
                place = (mixed * uint64(0x9E3779B97F4A7C15)) >> uint64(64 - bits)
                while table[place]:
                    other, difference = corners[uint64(table[place] - 1)], uint32(0)
                    for row in range(size):
                        here, there = uint64(corner + row * width), uint64(other + row * width)
                        for column in range(size):
                            difference = uint32(
                                difference | codes[here + uint64(column)] ^ codes[there + uint64(column)]
                            )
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
    codes, width, size = grid.reshape(-1), grid.shape[2], len(span)
    patches = np.empty((len(corners), size, size), np.uint32)
    for index in range(len(corners)):
        for row in range(size):
            for column in range(size):
                patches[index, row, column] = codes[uint64(corners[index] + row * width) + uint64(column)]
    pixels, scaled = patches.reshape(-1).view(np.uint8), out.reshape(-1)
    for index in range(len(pixels)):
        scaled[index] = np.float32(pixels[index]) / np.float32(255)


@kernel
def _codes_by_cell(grid: np.ndarray, corners: np.ndarray, size: int) -> np.ndarray:
    flat, codes = grid.reshape(-1), np.empty((size * size, len(corners)), np.uint32)
    for cell in range(size * size):
        offset = cell // size * grid.shape[2] + cell % size
        for patch in range(len(corners)):
            codes[cell, patch] = flat[uint64(corners[patch] + offset)]
    return codes


@kernel
def _distinct_by_cell(codes: np.ndarray, code_count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    distinct, counts, choices = np.empty_like(codes), np.empty(len(codes), np.intp), np.empty_like(codes)
    choice_of_code = np.empty(code_count, np.int32)
    for cell in range(len(codes)):
        choice_of_code[:] = -1
        count = 0
        for patch, code in enumerate(codes[cell]):
            is_new = choice_of_code[code] < 0
            distinct[cell, uint64(count)] = code  # overwritten unless it is new; a branch would be mispredicted
            choices[cell, patch] = choice_of_code[code] = choice_of_code[code] + is_new * (count + 1)
            count += is_new
        counts[cell] = count
    return distinct, counts, choices
