"""Rainbow DQN. The public interface is `train`, `load_policy`, `evaluate`, `rainbow.replay`,
`rainbow.envs.atari.AtariEnv` and the exceptions below, as docs/ describes them; every other name is private."""

from importlib import import_module
from typing import TYPE_CHECKING

from rainbow.errors import BadInput, Diverged, Interrupted, RunFailure

if TYPE_CHECKING:
    from rainbow.api import evaluate, load_policy, train

__version__ = "0.3.0"
__all__ = ["BadInput", "Diverged", "Interrupted", "RunFailure", "evaluate", "load_policy", "train"]


def __getattr__(name: str) -> object:
    # Loaded on first use, so that `rainbow --help` and the emulator workers start at once.
    if name in ("train", "load_policy", "evaluate"):
        return getattr(import_module("rainbow.api"), name)
    raise AttributeError(f"module 'rainbow' has no attribute {name!r}")
