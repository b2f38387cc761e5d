"""The replay's frames in a GPU's memory, so that a batch is sent there as row numbers and not as pixels."""

import math

import numpy as np
import torch
from torch import Tensor


class DeviceFrames:
    """One table of frames. Row 0 is all zeros, and the next `capacity` rows are the replay's ring.

    The last `spare` rows are a second ring, for frames that a batch needs but the replay does not number, such as
    the final frame of an episode that was cut off.
    """

    def __init__(
        self, capacity: int, spare: int, frame_shape: tuple[int, ...], frame_dtype: np.dtype, device: torch.device
    ) -> None:
        self._capacity, self._spare, self._frame_shape = capacity, spare, frame_shape
        self._frame_dtype = frame_dtype
        frame_bytes = math.prod(frame_shape) * frame_dtype.itemsize
        self._rows = torch.empty((1 + capacity + spare, frame_bytes), dtype=torch.uint8, device=device)
        self._rows[0] = 0
        self._written = self._uploaded = 0
        self._next_rows: Tensor | None = None

    @property
    def nbytes(self) -> int:
        return min(self._written, self._capacity) * self._rows.shape[1]

    def take_next_from(self, rows: Tensor) -> None:
        """The next `write` is of these, which are on the device already."""
        self._next_rows = rows

    def write(self, first_id: int, rows: np.ndarray) -> None:
        source = _to_tensor(rows) if self._next_rows is None else self._next_rows
        self._written, self._next_rows = first_id + len(rows), None
        _write_to_ring(self._rows[1 : 1 + self._capacity], first_id, source)

    def gather(self, ids: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        out = np.empty((len(ids), self._rows.shape[1]), np.uint8) if out is None else out
        numbers = torch.from_numpy(self.row_numbers(ids)).to(self._rows.device)
        torch.from_numpy(out).copy_(self._rows.index_select(0, numbers))
        return out

    def row_numbers(self, ids: np.ndarray) -> np.ndarray:
        return np.where(ids < 0, 0, 1 + ids % self._capacity)

    def upload(self, rows: np.ndarray) -> np.ndarray:
        # The device works in order, so an update that is under way has read these rows before they change.
        first, self._uploaded = self._uploaded, self._uploaded + len(rows)
        source = _to_tensor(rows)
        # A copy from memory that is not pinned would wait for those updates.
        _write_to_ring(self._rows[1 + self._capacity :], first, source.pin_memory() if self._rows.is_cuda else source)
        return 1 + self._capacity + np.arange(first, self._uploaded) % self._spare

    def stacks(self, numbers: Tensor) -> Tensor:
        """[..., history] → [..., history, *frame_shape], on the device"""
        rows = self._rows.index_select(0, numbers.flatten())
        return as_frames(rows.unflatten(0, numbers.shape), self._frame_shape, self._frame_dtype)


def as_frames(rows: Tensor, frame_shape: tuple[int, ...], frame_dtype: np.dtype) -> Tensor:
    """uint8 [..., frame_bytes] → [..., *frame_shape]"""
    return rows.view(getattr(torch, frame_dtype.name)).unflatten(-1, frame_shape)


def as_bytes(frames: Tensor, leading_axes: int) -> Tensor:
    """The reverse of `as_frames`."""
    return frames.flatten(leading_axes).view(torch.uint8)


def _to_tensor(rows: np.ndarray) -> Tensor:
    return torch.from_numpy(np.require(rows, requirements="W"))  # torch takes no read-only array


def _write_to_ring(ring: Tensor, first: int, left: Tensor) -> None:
    """From `first` on, going round to the start as often as it takes."""
    while len(left):
        start = first % len(ring)
        fitting, left = left[: len(ring) - start], left[len(ring) - start :]
        ring[start : start + len(fitting)].copy_(fitting, non_blocking=True)
        first += len(fitting)
