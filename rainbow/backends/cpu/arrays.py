"""How the kernels are compiled, and how their float32 arrays are made."""

import numpy as np
import torch

from rainbow.jit import compiled

# NumPy's error model leaves out the check for division by zero, which would stop loops from being vectorised.
kernel = compiled(nogil=True, error_model="numpy")
summing_kernel = compiled(nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
ZERO = np.float32(0)


def buffer(*shape: int) -> np.ndarray:
    # From torch for its fixed alignment, on which the last bits of a BLAS product can depend.
    return torch.empty(shape).numpy()


def zeros(*shape: int) -> np.ndarray:
    return torch.zeros(shape).numpy()


def as_matrix(tensor: torch.Tensor) -> np.ndarray:
    """A view: a bias as one row, and a channels-last convolution as [outputs, kernel × kernel × inputs]."""
    array = tensor.detach().numpy()
    return array.transpose(0, 2, 3, 1).reshape(len(array), -1, copy=False) if array.ndim == 4 else np.atleast_2d(array)


@kernel
def relu(value: np.float32) -> np.float32:
    return ZERO if value < 0 else value  # lets NaN through, as torch does
