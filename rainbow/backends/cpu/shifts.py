"""The `shift` augmentation. It only moves pixels, so it can work on the bytes, and patches still repeat."""

import numpy as np

from rainbow.agent.extras.augmentation import draw_offsets
from rainbow.backends.cpu.arrays import kernel


def shifted(stacks: np.ndarray, most_pixels: int) -> np.ndarray:
    """With the draws that `augmentation.shift` would make."""
    down, across = (draw_offsets(len(stacks), most_pixels).numpy() for _ in range(2))
    out = np.empty_like(stacks)
    _shift(stacks, down, across, out)
    return out


@kernel
def _shift(stacks: np.ndarray, down: np.ndarray, across: np.ndarray, out: np.ndarray) -> None:
    samples, planes, height, width = stacks.shape
    for sample in range(samples):
        offset = across[sample]
        start, stop = max(0, -offset), min(width, width - offset)  # of the columns that come from inside the frame
        for plane in range(planes):
            for y in range(height):
                source = stacks[sample, plane, min(max(y + down[sample], 0), height - 1)]
                row = out[sample, plane, y]
                for x in range(start):
                    row[x] = source[0]
                for x in range(start, stop):
                    row[np.uint64(x)] = source[np.uint64(x + offset)]
                for x in range(stop, width):
                    row[x] = source[width - 1]
