"""Repeatable draws for parts that take theirs from the global generators, as dropout and augmentations do."""

import random
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

import numpy as np
import torch

from rainbow.digests import derive_seed


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global generators of torch, NumPy and Python, and put them back afterwards."""
    with ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        restore.callback(torch.set_rng_state, torch.get_rng_state())
        random.seed(seed)
        np.random.seed(seed % 2**32)
        torch.default_generator.manual_seed(seed)
        if device.type != "cpu":
            accelerator = torch.get_device_module(device)
            restore.callback(accelerator.set_rng_state, accelerator.get_rng_state())
            accelerator.manual_seed(seed)
        yield


class Seeding:
    """A fresh seed for each piece of work, so that the generators' whole state is a count.

    Without a `seed` it does nothing, which spares the cost where no part draws from them.
    """

    def __init__(self, seed: int | None, device: torch.device) -> None:
        self._seed, self._device = seed, device
        self.count = 0

    def next(self, may_draw: bool = True) -> AbstractContextManager[None]:
        """Work that draws nothing still counts, so that later work gets the seeds that it would have had."""
        if self._seed is None:
            return nullcontext()
        self.count += 1
        return seeded(derive_seed(self._seed, self.count), self._device) if may_draw else nullcontext()
