import numpy as np
import pytest

from rainbow.backends.cpu.products import multiply, padded
from rainbow.backends.cpu.sparse import copy_matrix, sparse_multiply, sparse_padded

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("seed", range(30))
def test_skipping_zeros_changes_no_bit(seed):
    generator = np.random.default_rng(seed)
    height, depth, width = generator.choice([1, 7, 32, 33, 64, 100, 200], 3)
    left, right = (generator.normal(size=shape).astype(np.float32) for shape in ((height, depth), (depth, width)))
    left[generator.random(left.shape) < generator.choice([0, 0.8, 1])] = 0
    rows = generator.integers(height, size=50)
    out, dense = np.full((51, sparse_padded(width)), np.nan, np.float32), np.empty((50, padded(width)), np.float32)
    sparse_multiply(left, rows, np.asfortranarray(right) if seed % 2 else right, out)
    np.testing.assert_allclose(out[:50, :width], left[rows].astype(float) @ right, atol=1e-4)
    multiply(left[rows], np.pad(right, ((0, 0), (0, padded(width) - width))), dense, np.arange(50), np.arange(depth))
    assert np.array_equal(out[:50, :width], dense[:, :width]) and np.isnan(out[50]).all()


@pytest.mark.parametrize("column", [3, 38])
def test_a_value_that_is_not_a_number_is_not_skipped(column):
    left, out = np.zeros((1, 40), np.float32), np.zeros((1, 32), np.float32)
    left[0, column] = np.nan
    sparse_multiply(left, np.arange(1), np.ones((40, 32), np.float32), out)
    assert np.isnan(out).all()


@pytest.mark.parametrize("shape", [(1, 1), (8, 8), (16, 5), (5, 16), (19, 24), (24, 19), (43, 21)], ids=str)
@pytest.mark.parametrize(
    "view", [np.asarray, np.transpose, lambda matrix: matrix[::2, ::2]], ids=["as is", "T", "gaps"]
)
def test_a_copy_fills_the_top_left_and_nothing_else(shape, view):
    source = view(np.random.default_rng(0).random(shape, np.float32))
    out, expected = np.zeros((2, 50, 50), np.float32)
    expected[: source.shape[0], : source.shape[1]] = source
    copy_matrix(source, out)
    assert np.array_equal(out, expected)
