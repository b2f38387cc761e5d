"""Operations on preallocated float32 arrays, which the torso and the heads share."""

import numpy as np
import torch
from numba import njit

# NumPy's error model leaves out the check for division by zero, which would stop loops from being vectorised.
kernel = njit(cache=True, nogil=True, error_model="numpy")
summing_kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
ZERO = np.float32(0)


def buffer(*shape: int) -> np.ndarray:
    # From torch for its fixed alignment, on which the last bits of a BLAS product can depend.
    return torch.empty(shape).numpy()


def product(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    torch.mm(torch.from_numpy(left), torch.from_numpy(right), out=torch.from_numpy(out))


@kernel
def add_bias(rows: np.ndarray, bias: np.ndarray, relu: bool) -> None:
    floor = ZERO if relu else np.float32(-np.inf)
    for row in range(len(rows)):
        for column in range(len(bias)):
            total = rows[row, column] + bias[column]
            rows[row, column] = floor if total < floor else total  # lets NaN through, as torch does


@kernel
def back_through_relu(gradients: np.ndarray, activations: np.ndarray, bias_gradient: np.ndarray) -> None:
    bias_gradient[:] = 0
    for row in range(len(gradients)):
        for column in range(len(bias_gradient)):
            passed = gradients[row, column] * np.float32(activations[row, column] > 0)
            gradients[row, column] = passed
            bias_gradient[column] += passed
