"""Noticing an NVIDIA GPU that this build of torch cannot use."""

import os
import subprocess
from collections.abc import Callable

import torch

_QUERY = ("nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader")
_WAIT_SECONDS = 10


def warn_of_an_idle_gpu(device: str, warn: Callable[[str], None]) -> None:
    if device == "auto" and (reason := why_the_gpu_is_idle()):
        warn(f"training on the CPU: {reason}; --device cpu silences this")


def why_the_gpu_is_idle() -> str:
    """The cause and the remedy. Empty if torch has a GPU, the machine has none, or the user has hidden it."""
    if torch.cuda.is_available() or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return ""
    try:
        answer = subprocess.run(_QUERY, capture_output=True, text=True, timeout=_WAIT_SECONDS, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return ""
    name, _, driver = answer.partition("\n")[0].rpartition(", ")
    if not name:
        return ""
    if torch.version.cuda is None:
        cause = "is built without CUDA"
    else:
        cause = f"cannot use it: it is built for CUDA {torch.version.cuda}, which may be too new for driver {driver}"
    return (
        f"this machine has a GPU ({name}), but torch {torch.__version__} {cause}. Install the build from "
        "pytorch.org/get-started whose CUDA version is at most the one that nvidia-smi shows"
    )
