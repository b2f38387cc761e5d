"""Finding what repeats in a batch of stacks. Nothing is approximated, and nothing is kept for the next batch.

A layer's input is a grid of codes, [batch, height, width], where equal codes mean equal values. For the first layer
a code is the number of a block of pixels. Hashing numbers the distinct patches of codes. Equal patches give equal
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
_HASH_MULTIPLIERS = np.random.default_rng(0).integers(2**32, size=(2, 25), dtype=np.uint32) | np.uint32(1)
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # multiplying by it spreads any difference into the top bits


class Cells(NamedTuple):
    """What the distinct patches of a later layer hold at each cell of the kernel."""

    codes: np.ndarray  # [cells, patches]: each cell's distinct codes come first
    counts: np.ndarray  # [cells]: how many those are
    choices: np.ndarray  # [cells, patches]: which of them each patch has there


class Patches:
    """The first layer's patches are put together from blocks of stride × stride pixels, which repeat more often."""

    def __init__(self, layers: Sequence[Convolution], batch_size: int, frame_size: int) -> None:
        block, across = layers[0].stride, layers[0].kernel // layers[0].stride
        geometry = [(across, 1), *((each.kernel, each.stride) for each in layers[1:])]
        self._grids = [np.zeros((batch_size, frame_size // block, frame_size // block), np.uint32)]
        for size, stride in geometry:
            width = (self._grids[-1].shape[1] - size) // stride + 1
            self._grids.append(np.zeros((batch_size, width, width), np.uint32) if size > 1 else self._grids[-1])
        # Numba compiles a tuple's length in, so with the size as a tuple, loops over a patch are unrolled.
        self._block_span = tuple(range(block))
        self._geometry = [(tuple(range(size)), stride) for size, stride in geometry]
        self.most_blocks = self._grids[0].size
        self._pixels = np.empty((self.most_blocks, block * block), np.uint32)
        self._blocks = buffer(self.most_blocks, block * block * HISTORY)
        self.most = [grid.size for grid in self._grids[1:]]  # distinct patches that each layer could have
        self.output_codes = self._grids[-1].reshape(batch_size, -1)

        self.counts: list[int] = []  # distinct patches that each layer has
        self.blocks = self._blocks[:0]  # the distinct blocks, scaled to [0, 1]
        self.block_codes: np.ndarray | None = None  # [cells, patches] of the first layer; None if a patch is a block
        self.cells: list[Cells] = []  # of the later layers

    def find(self, stacks: np.ndarray) -> None:
        count = _number_blocks(np.ascontiguousarray(stacks), self._block_span, self._grids[0], self._pixels)
        self.blocks = self._blocks[:count]
        _scale(self._pixels[:count].reshape(-1).view(np.uint8), self.blocks.reshape(-1))
        if (size := len(self._geometry[0][0])) > 1:
            self.block_codes = _codes_by_cell(self._grids[0], self._number(0), size)
            count = self.block_codes.shape[1]
        self.counts, self.cells = [count], []
        for level in range(1, len(self._geometry)):
            corners = self._number(level)
            codes = _codes_by_cell(self._grids[level], corners, len(self._geometry[level][0]))
            self.cells.append(Cells(*_distinct_by_cell(codes, self.counts[-1])))
            self.counts.append(len(corners))

    def _number(self, level: int) -> np.ndarray:
        return _number_patches(self._grids[level], *self._geometry[level], self._grids[level + 1])


@kernel
def _number_blocks(stacks: np.ndarray, span: tuple, numbers: np.ndarray, pixels: np.ndarray) -> int:
    """Give equal blocks the same number, and return their count. `pixels` takes each one's, with four frames apiece.

    Most blocks are as in the sample before, which one pass over both shows. Only the others are hashed.
    """
    size, width, across = len(span), stacks.shape[3], numbers.shape[2]
    bits = int(np.log2(numbers.size)) + 2
    table = np.zeros(1 << bits, np.uint32)  # a block's number + 1, with linear probing
    packed, changed = np.zeros((2, width * width), np.uint32), np.empty(width, np.uint32)
    count = 0
    for sample in range(len(stacks)):
        now, before = packed[sample % 2], packed[1 - sample % 2]
        _pack_pixels(stacks[sample].reshape(HISTORY, -1), now.view(np.uint8))
        for y in range(across):
            band = y * size * width
            for column in range(width):
                difference = uint32(sample == 0)
                for row in range(size):
                    at = uint64(band + row * width + column)
                    difference = uint32(difference | now[at] ^ before[at])
                changed[column] = difference
            for x in range(across):
                difference = uint32(0)
                for column in range(size):
                    difference = uint32(difference | changed[uint64(x * size + column)])
                if not difference:
                    numbers[sample, y, x] = numbers[sample - 1, y, x]
                    continue
                new, mixed = uint64(count), uint64(0)
                for row in range(size):
                    for column in range(size):
                        code = now[uint64(band + row * width + x * size) + uint64(column)]
                        pixels[new, row * size + column] = code
                        mixed += uint64(code) * uint64(_HASH_MULTIPLIERS[1, row * size + column])
                place = (mixed * _GOLDEN) >> uint64(64 - bits)
                while table[place]:
                    other, mismatch = uint64(table[place] - 1), uint32(0)
                    for index in range(size * size):
                        mismatch = uint32(mismatch | pixels[new, index] ^ pixels[other, index])
                    if not mismatch:
                        break
                    place = (place + uint64(1)) & uint64(len(table) - 1)
                if not table[place]:
                    count += 1
                    table[place] = count
                numbers[sample, y, x] = table[place] - 1
    return count


@kernel
def _pack_pixels(frames: np.ndarray, out: np.ndarray) -> None:
    first, second, third, fourth = frames[0], frames[1], frames[2], frames[3]
    for pixel in range(len(first)):
        out[4 * pixel], out[4 * pixel + 1] = first[pixel], second[pixel]
        out[4 * pixel + 2], out[4 * pixel + 3] = third[pixel], fourth[pixel]


@kernel
def _scale(pixels: np.ndarray, out: np.ndarray) -> None:
    for index in range(len(pixels)):
        out[index] = np.float32(pixels[index]) / np.float32(255)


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
                place = (mixed * _GOLDEN) >> uint64(64 - bits)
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
