"""The prioritized n-step replay. NumPy and Numba only."""

from rainbow.replay.memory import Batch, ReplayMemory

__all__ = ["Batch", "ReplayMemory"]
