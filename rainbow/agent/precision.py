"""Where products may be rounded to TensorFloat-32 or bfloat16, which moves a policy's Q-values."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch


def full_precision(device: torch.device) -> AbstractContextManager[None]:
    """float32 with no rounding to TF32, which is torch's default for convolutions on CUDA."""
    return cuda_precision("ieee") if device.type == "cuda" else nullcontext()


def bfloat16(device: torch.device, enabled: bool = True) -> AbstractContextManager[Any]:
    """Products in bfloat16, from float32 weights. Their rounded copies are not cached, or a graph would freeze them."""
    if device.type not in ("cpu", "cuda"):
        return nullcontext()
    return torch.autocast(device.type, torch.bfloat16, enabled, cache_enabled=False)


@contextmanager
def cuda_precision(precision: str) -> Iterator[None]:
    # Never `allow_tf32`: once a caller has set `fp32_precision`, torch raises on reading it.
    cudnn: Any = torch.backends.cudnn
    with ExitStack() as restore:
        for options in (cudnn.conv, cudnn.rnn, torch.backends.cuda.matmul):
            restore.callback(setattr, options, "fp32_precision", options.fp32_precision)
            options.fp32_precision = precision
        yield
