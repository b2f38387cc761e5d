"""Matrix products that skip the zeros of their left operand. After a ReLU, about three in four values are 0.

The other terms are summed in order, so the result is that of `products.multiply`, bit for bit.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types, uint64
from numba.core import cgutils
from numba.extending import intrinsic

from rainbow.backends.cpu.arrays import kernel
from rainbow.backends.cpu.products import address, broadcast, vector_at

_PANEL = 64  # the right operand is taken in squares of this side, which stay in the first cache
_HALF_PANEL, _LANES = _PANEL // 2, 8


def sparse_padded(columns: int) -> int:
    return -(-columns // _HALF_PANEL) * _HALF_PANEL


@kernel
def sparse_multiply(left: np.ndarray, rows: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """out[i] = left[rows[i]] @ right, where `right` may be a transpose.

    `left` and `out` must have contiguous rows. Those of `out` are `sparse_padded`, and their padding is overwritten.
    """
    masks, spare = _nonzero_masks(left, rows), np.zeros(_PANEL * (_PANEL + 1), np.float32)
    panel = spare[-address(spare) % 64 // 4 :][: _PANEL * _PANEL].reshape(_PANEL, _PANEL)  # starts a cache line
    for column in range(0, right.shape[1], _PANEL):
        for block in range(len(masks)):
            part = right[block * _PANEL : (block + 1) * _PANEL, column : column + _PANEL]
            copy_matrix(part, panel)
            factors, sums = address(left) + 4 * block * _PANEL, address(out) + 4 * column
            for index in range(len(rows)):
                row, target = factors + rows[index] * left.strides[0], sums + index * out.strides[0]
                if part.shape[1] > _HALF_PANEL:
                    _add_terms(_PANEL, masks[block, index], row, address(panel), target, block > 0)
                else:
                    _add_terms(_HALF_PANEL, masks[block, index], row, address(panel), target, block > 0)


@kernel
def copy_matrix(source: np.ndarray, out: np.ndarray) -> None:
    """Into the top left of `out`. It is quick where `out` has contiguous rows, and `source` such rows or columns."""
    (height, width), (down, across), out_step = source.shape, source.strides, out.strides[0]
    is_quick = out.strides[1] == 4 and (down == 4 or across == 4)
    rows, columns = (height - height % _LANES, width - width % _LANES) if is_quick else (0, 0)
    for column in range(0, columns, _LANES):
        for row in range(0, rows, _LANES):
            start, target = address(source) + row * down + column * across, address(out) + row * out_step + 4 * column
            _copy_square(start, down if across == 4 else across, target, out_step, across != 4)
    for row in range(rows if columns == width else 0, height):
        for column in range(columns if row < rows else 0, width):
            out[row, column] = source[row, column]


@kernel
def _nonzero_masks(matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """[panels across, rows]: a bit for each value, set where it is not 0."""
    width = matrix.shape[1]
    masks = np.empty((-(-width // _PANEL), len(rows)), np.uint64)
    for block in range(len(masks)):
        first = block * _PANEL
        count = min(_PANEL, width - first)
        for index, row in enumerate(rows):
            start, mask = address(matrix) + row * matrix.strides[0] + 4 * first, uint64(0)
            for bit in range(0, count - _HALF_PANEL + 1, _HALF_PANEL):
                mask |= _nonzero_bits(start + 4 * bit) << uint64(bit)
            for bit in range(count - count % _HALF_PANEL, count):
                mask |= uint64(matrix[row, first + bit] != 0) << uint64(bit)
            masks[block, index] = mask
    return masks


@intrinsic
def _nonzero_bits(_: Any, start: Any) -> Any:
    def generate(context: Any, code: Any, _: Any, arguments: Any) -> Any:
        values = code.load(vector_at(code, arguments[0], _HALF_PANEL), align=4)
        bits = code.bitcast(code.fcmp_unordered("!=", values, values.type(None)), ir.IntType(_HALF_PANEL))
        return code.zext(bits, ir.IntType(64))

    return types.uint64(types.intp), generate


@intrinsic(prefer_literal=True)
def _add_terms(_: Any, width: Any, mask: Any, factors: Any, panel: Any, out: Any, add: Any) -> Any:
    """Σ factors[k] × panel[k, :width] over the bits k of `mask`, added to `out` or put in its place."""
    signature, lanes = types.void(width, types.uint64, *[types.intp] * 3, types.boolean), width.literal_value

    def generate(context: Any, code: Any, _: Any, arguments: Any) -> None:
        _, mask, factors, panel, out, add = arguments
        target, number = vector_at(code, out, lanes), mask.type
        total, left = cgutils.alloca_once_value(code, target.type.pointee(None)), cgutils.alloca_once_value(code, mask)
        with code.if_then(add):
            code.store(code.load(target, align=4), total)
        test, body, end = (code.append_basic_block() for _ in range(3))
        code.branch(test)
        with code.goto_block(test):
            mask = code.load(left)
            code.cbranch(cgutils.is_not_null(code, mask), body, end)
        with code.goto_block(body):
            term = code.cttz(mask, cgutils.true_bit)
            factor = broadcast(code, code.add(factors, code.mul(term, number(4))), lanes)
            values = code.load(vector_at(code, code.add(panel, code.mul(term, number(4 * _PANEL))), lanes), align=4)
            product = code.fmul(factor, values, flags=["contract"])
            code.store(code.fadd(code.load(total), product, flags=["contract"]), total)
            code.store(code.and_(mask, code.sub(mask, number(1))), left)
            code.branch(test)
        code.position_at_end(end)
        code.store(code.load(total), target, align=4)

    return signature, generate


@intrinsic
def _copy_square(_: Any, source: Any, source_step: Any, out: Any, out_step: Any, transpose: Any) -> Any:
    """Of `_LANES` rows and columns. The steps between rows are in bytes."""

    def generate(context: Any, code: Any, _: Any, arguments: Any) -> None:
        source, source_step, out, out_step, transpose = arguments
        choice = ir.VectorType(ir.IntType(32), _LANES)

        def row_at(start: Any, step: Any, row: int) -> Any:
            return vector_at(code, code.add(start, code.mul(step, step.type(row))), _LANES)

        def store(rows: list[Any]) -> None:
            for row, values in enumerate(rows):
                code.store(values, row_at(out, out_step, row), align=4)

        rows = [code.load(row_at(source, source_step, row), align=4) for row in range(_LANES)]
        with code.if_else(transpose) as (transposing, copying):
            with copying:
                store(rows)
            with transposing:
                for bit in (1, 2, 4):  # swap that bit of the row's number with that of the column's
                    lanes = [lane & ~bit | (_LANES if lane & bit else 0) for lane in range(_LANES)]
                    rows = [
                        code.shuffle_vector(rows[row & ~bit], rows[row | bit], choice([n | row & bit for n in lanes]))
                        for row in range(_LANES)
                    ]
                store(rows)

    return types.void(*[types.intp] * 4, types.boolean), generate
