"""Whether CUDA may round products to TensorFloat-32, which moves a policy's Q-values."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch


def full_precision(device: torch.device) -> AbstractContextManager[None]:
    """float32 with no rounding to TF32, which is torch's default for convolutions on CUDA."""
    return cuda_precision("ieee") if device.type == "cuda" else nullcontext()


@contextmanager
def cuda_precision(precision: str) -> Iterator[None]:
    # Never `allow_tf32`: once a caller has set `fp32_precision`, torch raises on reading it.
    cudnn: Any = torch.backends.cudnn
    with ExitStack() as restore:
        for options in (cudnn.conv, cudnn.rnn, torch.backends.cuda.matmul):
            restore.callback(setattr, options, "fp32_precision", options.fp32_precision)
            options.fp32_precision = precision
        yield
