"""Arrays to a GPU and back, through pinned memory, so that the host need not wait for either copy."""

from collections import deque
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from rainbow.agent.weights import to_arrays
from rainbow.archive import Arrays

_ALIGNMENT = 256


class Upload:
    """Fixed tensors on the device, filled from arrays by one copy.

    There are two pinned buffers, used in turn: a copy must have finished before its buffer is written again.
    """

    def __init__(self, examples: Arrays, device: torch.device) -> None:
        sizes = [-(-example.nbytes // _ALIGNMENT) * _ALIGNMENT for example in examples.values()]

        def views(buffer: Tensor) -> dict[str, Tensor]:
            return {
                name: part[: example.nbytes].view(torch.from_numpy(example).dtype).view(example.shape)
                for part, (name, example) in zip(buffer.split(sizes), examples.items(), strict=True)
            }

        self._buffer = torch.zeros(sum(sizes), dtype=torch.uint8, device=device)
        self.tensors = views(self._buffer)
        pinned = [torch.zeros(sum(sizes), dtype=torch.uint8, pin_memory=device.type == "cuda") for _ in range(2)]
        self._turns = deque((buffer, to_arrays(views(buffer))) for buffer in pinned)

    @property
    def arrays(self) -> Arrays:
        """What the next `send` sends: fill these."""
        return self._turns[0][1]

    def send(self) -> None:
        self._buffer.copy_(self._turns[0][0], non_blocking=True)
        self._turns.rotate()


class Download:
    """Brings tensors of one shape back. At most two may be on their way."""

    def __init__(self) -> None:
        self._turns: deque[tuple[Tensor, torch.cuda.Event | None]] = deque()

    def start(self, tensor: Tensor) -> Callable[[], np.ndarray]:
        """Call the result to wait for the array."""
        if len(self._turns) < 2:  # the tests run this on a CPU
            pinned = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=tensor.is_cuda)
            self._turns.appendleft((pinned, torch.cuda.Event() if tensor.is_cuda else None))
        pinned, arrived = self._turns[0]
        self._turns.rotate()
        pinned.copy_(tensor, non_blocking=True)
        if arrived:
            arrived.record()

        def wait() -> np.ndarray:
            if arrived:
                arrived.synchronize()
            return pinned.numpy().copy()

        return wait
