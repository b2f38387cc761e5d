"""Matrix products: BLAS for whole matrices, and a small kernel for what BLAS cannot do.

`multiply` can leave out rows and terms, reads its operands where they lie, and can be called from other kernels.
Its inner loop is given as LLVM vector code, since Numba cannot keep a tile of sums in registers by itself.
"""

from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from rainbow.backends.cpu.arrays import kernel
from rainbow.jit import target_has

# A tile of sums fills 12 vector registers.
TILE_ROWS = 6
TILE_COLUMNS = 32 if target_has("avx512f") else 16
_VECTOR = ir.VectorType(ir.FloatType(), TILE_COLUMNS)
_BLOCK_VALUES = 16384  # of the right operand, which is read again for every tile of rows and must stay in cache


def blas_product(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    torch.mm(torch.from_numpy(left), torch.from_numpy(right), out=torch.from_numpy(out))


def padded(columns: int) -> int:
    return -(-columns // TILE_COLUMNS) * TILE_COLUMNS


@kernel
def multiply(left: np.ndarray, right: np.ndarray, out: np.ndarray, rows: np.ndarray, terms: np.ndarray) -> None:
    """out[r] = Σ left[r, k] × right[k] over k in `terms`, for r in `rows`. The other rows of `out` are left alone.

    `right` and `out` must have contiguous rows, of a length that is a multiple of TILE_COLUMNS.
    """
    # A transposed left operand is one stream of memory for each term, and a CPU prefetches only so many.
    term_block = 256 if left.strides[1] == 4 else 64 if left.strides[1] <= 256 else 16
    column_block = max(1, _BLOCK_VALUES // TILE_COLUMNS // max(1, min(term_block, len(terms)))) * TILE_COLUMNS
    left_rows, out_rows = np.empty(TILE_ROWS, np.intp), np.empty(TILE_ROWS, np.intp)
    left_start, right_start, out_start = address(left), address(right), address(out)
    for first_column in range(0, out.shape[1], column_block):
        for first_term in range(0, max(1, len(terms)), term_block):
            block = terms[first_term : first_term + term_block]
            for first_row in range(0, len(rows), TILE_ROWS):
                for index in range(TILE_ROWS):
                    row = rows[min(first_row + index, len(rows) - 1)]  # a short last tile repeats its last row
                    left_rows[index] = left_start + row * left.strides[0]
                    out_rows[index] = out_start + row * out.strides[0]
                for column in range(first_column, min(first_column + column_block, out.shape[1]), TILE_COLUMNS):
                    _tile(
                        left_rows, left.strides[1], right_start, right.strides[0],
                        out_rows, 4 * column, block, first_term > 0,
                    )  # fmt: skip


@kernel
def take_rows(source: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """out[i] = source[rows[i]], where rows are padded to whole tiles, as for `multiply`."""
    for index in range(len(rows)):
        row, target = address(source) + rows[index] * source.strides[0], address(out) + index * out.strides[0]
        for offset in range(0, 4 * source.shape[1], 4 * TILE_COLUMNS):
            _move_vector(row + offset, target + offset, False)


@kernel
def add_rows(source: np.ndarray, rows: np.ndarray, out: np.ndarray, out_rows: np.ndarray) -> None:
    """out[out_rows[i]] += source[rows[i]], for rows padded in the same way."""
    for index in range(len(rows)):
        row, target = (
            address(source) + rows[index] * source.strides[0],
            address(out) + out_rows[index] * out.strides[0],
        )
        for offset in range(0, 4 * source.shape[1], 4 * TILE_COLUMNS):
            _move_vector(row + offset, target + offset, True)


def vector_at(code: Any, start: Any, lanes: int = TILE_COLUMNS) -> Any:
    """In generated code: an address as a pointer to that many floats."""
    return code.inttoptr(start, ir.VectorType(ir.FloatType(), lanes).as_pointer())


def broadcast(code: Any, start: Any, lanes: int = TILE_COLUMNS) -> Any:
    """In generated code: the float at an address, in every lane."""
    value = code.load(vector_at(code, start, 1), align=4)
    return code.shuffle_vector(value, value, ir.VectorType(ir.IntType(32), lanes)(None))


@intrinsic
def _move_vector(_: Any, source: Any, target: Any, add: Any) -> Any:
    def generate(context: Any, code: Any, _: Any, arguments: Any) -> None:
        source, target = (vector_at(code, start) for start in arguments[:2])
        values = code.load(source, align=4)
        code.store(code.select(arguments[2], code.fadd(values, code.load(target, align=4)), values), target, align=4)

    return types.void(types.intp, types.intp, types.boolean), generate


@kernel
def address(array: np.ndarray) -> np.intp:
    return np.intp(array.ctypes.data)


@intrinsic
def _tile(
    _: Any,
    left_rows: Any,
    left_step: Any,
    right: Any,
    right_step: Any,
    out_rows: Any,
    offset: Any,
    terms: Any,
    add: Any,
) -> Any:
    """One tile of `multiply`, added to `out` or put in its place. Steps and the column's offset are in bytes."""
    signature = types.void(left_rows, types.intp, types.intp, types.intp, out_rows, types.intp, terms, types.boolean)

    def generate(context: Any, code: Any, _: Any, arguments: Any) -> None:
        _, left_step, right, right_step, _, offset, _, add = arguments
        lefts, outs, terms = (context.make_array(signature.args[i])(context, code, arguments[i]) for i in (0, 4, 6))

        def item(array: Any, index: Any) -> Any:
            return code.load(code.gep(array.data, [index]))

        rows = [cgutils.intp_t(row) for row in range(TILE_ROWS)]
        left_rows = [item(lefts, row) for row in rows]
        targets = [vector_at(code, code.add(item(outs, row), offset)) for row in rows]
        sums = [cgutils.alloca_once_value(code, _VECTOR(None)) for _ in rows]
        with code.if_then(add):
            for total, target in zip(sums, targets, strict=True):
                code.store(code.load(target, align=4), total)
        with cgutils.for_range(code, terms.nitems) as loop:
            term = item(terms, loop.index)
            values = code.load(vector_at(code, code.add(code.add(right, offset), code.mul(term, right_step))), align=4)
            for total, left_row in zip(sums, left_rows, strict=True):
                factor = broadcast(code, code.add(left_row, code.mul(term, left_step)))
                product = code.fmul(factor, values, flags=["contract"])
                code.store(code.fadd(code.load(total), product, flags=["contract"]), total)
        for total, target in zip(sums, targets, strict=True):
            code.store(code.load(total), target, align=4)

    return signature, generate
