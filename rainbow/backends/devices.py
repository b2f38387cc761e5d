"""Choosing the device, and setting torch up for it."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from llvmlite.binding import get_host_cpu_features

from rainbow.agent.precision import cuda_precision
from rainbow.backends.idle_gpu import why_the_gpu_is_idle
from rainbow.errors import BadInput

_LARGE_BLOCK_BYTES = 32_000_000


def find_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if kind == "cuda":
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
        if int(index or 0) >= count:
            reason = why_the_gpu_is_idle() or f"torch {torch.__version__} sees {count} CUDA device(s)"
            raise BadInput(f"device {name} is not available: {reason}")
        return torch.device("cuda", int(index or 0))
    if name == "mps" and not torch.backends.mps.is_available():
        raise BadInput("device mps is not available here")
    if name not in ("cpu", "mps"):
        raise BadInput(f"device must be auto, cpu, cuda, cuda:N or mps, not {name!r}")
    return torch.device(name)


def check_precision(precision: str, device: torch.device) -> None:
    """Hardware with no bfloat16 products of its own emulates them, which is slower than float32."""
    if precision == "bf16" and not multiplies_bfloat16(device):
        raise BadInput(
            f"--precision bf16 would be slower than float32 on this {describe_device(device)}: it needs a CPU with "
            "AMX or AVX-512 BF16, or an NVIDIA GPU of compute capability 8 or more"
        )


def multiplies_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and bool(get_host_cpu_features().get("avx512bf16"))  # every CPU with AMX has it


def describe_device(device: torch.device) -> str:
    return f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else str(device)


def free_device_memory(device: torch.device) -> int:
    """Of a CUDA device, with what torch holds in reserve for this process. Others have no memory of their own."""
    if device.type != "cuda":
        return 0
    in_reserve = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + in_reserve


@contextmanager
def torch_set_up(device: torch.device, threads: int, deterministic: bool = False, tf32: bool = False) -> Iterator[None]:
    """Set torch's process-wide options, and put them back afterwards."""
    with ExitStack() as restore:
        _change(restore, torch.set_num_threads, torch.get_num_threads(), threads)
        for kind in (np.float32, np.float64):  # older NumPy warns if it first does this with denormals off
            np.finfo(kind)
        # Adam's moments for an idle unit decay into denormals, which are up to 100 times slower.
        _change(restore, torch.set_flush_denormal, _flushes_denormals(), True)
        # Once glibc has freed a block this large, it keeps freed memory instead of faulting it in for each update.
        torch.empty(_LARGE_BLOCK_BYTES, dtype=torch.uint8)
        if device.type == "cuda":
            restore.enter_context(torch.cuda.device(device))
            restore.enter_context(cuda_options(deterministic, tf32))
        yield


@contextmanager
def cuda_options(deterministic: bool, tf32: bool) -> Iterator[None]:
    cudnn = torch.backends.cudnn
    with cuda_precision("tf32" if tf32 else "ieee"), ExitStack() as restore:
        _change(restore, partial(setattr, cudnn, "benchmark"), cudnn.benchmark, not deterministic)
        if deterministic:
            _change(restore, torch.use_deterministic_algorithms, torch.are_deterministic_algorithms_enabled(), True)
        yield


def _change(restore: ExitStack, setter: Callable[[Any], object], old: object, new: object) -> None:
    restore.callback(setter, old)
    setter(new)


def _flushes_denormals() -> bool:
    """torch has no getter for this, but it sets the thread's arithmetic, which Python's floats share."""
    return sys.float_info.min / 2 == 0
