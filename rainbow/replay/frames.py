"""The newest `capacity` frames, as rows of bytes. The two stores here take memory only as they fill."""

from typing import Any, Protocol

import numpy as np
from numba import carray, types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic
from numba.typed import List

from rainbow.jit import compiled

CLIP_FRAMES = 32  # longer clips are smaller, and slower to decode
_LEAST_BLOCK_BYTES = 32 << 20  # from this size up, glibc always gives freed memory back to the system
_CLIP = types.uint64[::1]


class FrameStore(Protocol):
    @property
    def nbytes(self) -> int: ...

    def write(self, first_id: int, rows: np.ndarray) -> None:
        """Frames are written in the order of their ids."""

    def gather(self, ids: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """uint8 [len(ids), frame_bytes], in `out` if that is given. A negative id gives a row of zeros."""


class RemoteFrames(FrameStore, Protocol):
    """A store on the learner's device. A batch holds its frames' row numbers, and they are gathered there."""

    def row_numbers(self, ids: np.ndarray) -> np.ndarray:
        """int64, of the shape of `ids`. Row 0 holds zeros."""

    def upload(self, rows: np.ndarray) -> np.ndarray:
        """Copies frames that have no id to the device. Their row numbers hold for one batch."""


class RawFrames:
    """In blocks that are allocated as they are reached, since `ulimit -v` counts even memory that is never touched."""

    def __init__(self, capacity: int, frame_bytes: int) -> None:
        self._capacity, self._frame_bytes = capacity, frame_bytes
        self._block_bits = (_LEAST_BLOCK_BYTES // frame_bytes).bit_length()  # a block has 2 ** this many frames
        self._blocks: list[np.ndarray] = []
        self._allocated = self._written = 0
        self._find_addresses()

    def __setstate__(self, state: dict) -> None:
        """Works the blocks' addresses out again, as those of a copied store differ."""
        vars(self).update(state)
        self._find_addresses()

    @property
    def nbytes(self) -> int:
        return min(self._written, self._capacity) * self._frame_bytes

    def room_for(self, frames: int) -> int:
        """The number of frames that have memory allocated, once this many are written."""
        block = 1 << self._block_bits
        return min(-(-frames // block) * block, self._capacity)

    def write(self, first_id: int, rows: np.ndarray) -> None:
        if rows.shape[1] != self._frame_bytes:
            raise ValueError(f"a frame has {self._frame_bytes} bytes, not {rows.shape[1]}")
        self._written = first_id + len(rows)
        while self._allocated < min(self._written, self._capacity):
            end = self.room_for(self._allocated + 1)
            self._blocks.append(np.empty((end - self._allocated, self._frame_bytes), np.uint8))
            self._allocated = end
            self._find_addresses()
        _write_raw(self._addresses, self._block_bits, self._capacity, first_id, rows)

    def gather(self, ids: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        out = np.empty((len(ids), self._frame_bytes), np.uint8) if out is None else out
        _gather_raw(self._addresses, self._block_bits, self._capacity, ids, out)
        return out

    def _find_addresses(self) -> None:
        """The kernels take these: looking each frame's block up in a Numba list slows sampling by up to 40%."""
        self._addresses = np.array([block.ctypes.data for block in self._blocks], np.intp)


class CompressedFrames:
    """Lossless. Each environment's frames are cut into clips, and a clip keeps, for each frame, a bit mask of the
    8-byte words that differ from the frame before, and those words. The clips being filled are kept raw.

    One pass over a clip yields a whole stack, with no call from Python for each frame as a general codec needs.
    """

    def __init__(self, capacity: int, frame_bytes: int, num_envs: int) -> None:
        self._frame_bytes = frame_bytes
        self._num_envs = num_envs
        self._open = np.zeros((CLIP_FRAMES * num_envs, -(-frame_bytes // 8)), np.uint64)
        self._open_first_id = 0
        self._clips, self._most_clips = _no_clips(), -(-capacity // len(self._open)) * num_envs

    @property
    def nbytes(self) -> int:
        return self._open.nbytes + _clip_bytes(self._clips)

    def write(self, first_id: int, rows: np.ndarray) -> None:
        while len(rows):
            start = first_id % len(self._open)
            fitting, rows = rows[: len(self._open) - start], rows[len(self._open) - start :]
            self._open.view(np.uint8)[start : start + len(fitting), : self._frame_bytes] = fitting
            self._open_first_id = first_id - start
            first_id += len(fitting)
            if first_id % len(self._open) == 0:
                for env in range(self._num_envs):
                    clip_number = self._open_first_id // CLIP_FRAMES + env
                    _encode(self._open[env :: self._num_envs], self._clips, self._most_clips, clip_number)

    def gather(self, ids: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        out = np.empty((len(ids), self._frame_bytes), np.uint8) if out is None else out
        order = np.lexsort((ids, ids % self._num_envs))  # so that no clip is decoded twice
        _gather_compressed(self._clips, self._open, self._open_first_id, ids, order, out)
        return out


@compiled(inline="always")
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for index in range(len(target)):  # several times faster than Numba's slice assignment
        target[index] = source[index]


@intrinsic
def _pointer(_: Any, address: Any) -> Any:
    def generate(context: Any, code: Any, signature: Any, arguments: Any) -> Any:
        return code.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(types.uint8)(types.intp), generate


@compiled(inline="always")
def _raw_frame(addresses: np.ndarray, block_bits: int, slot: int, frame_bytes: int) -> np.ndarray:
    block, row = slot >> block_bits, slot & ((1 << block_bits) - 1)
    return carray(_pointer(addresses[block] + row * frame_bytes), frame_bytes)


@compiled()
def _write_raw(addresses: np.ndarray, block_bits: int, capacity: int, first_id: int, rows: np.ndarray) -> None:
    for index in range(len(rows)):
        _copy(rows[index], _raw_frame(addresses, block_bits, (first_id + index) % capacity, rows.shape[1]))


@compiled()
def _gather_raw(addresses: np.ndarray, block_bits: int, capacity: int, ids: np.ndarray, out: np.ndarray) -> None:
    for index in range(len(ids)):
        if ids[index] < 0:
            out[index] = 0
        else:
            _copy(_raw_frame(addresses, block_bits, ids[index] % capacity, out.shape[1]), out[index])


@compiled()
def _no_clips() -> List:
    return List.empty_list(_CLIP)


@compiled()
def _clip_bytes(clips: List) -> int:
    total = 0
    for clip in clips:
        total += clip.nbytes
    return total


@compiled()
def _encode(frames: np.ndarray, clips: List, most_clips: int, clip_number: int) -> None:
    """A clip is a run of [mask of the next 64 words, the words that changed], frame after frame."""
    words = frames.shape[1]
    clip = np.empty(len(frames) * (words + words // 64 + 1), np.uint64)
    size = 0
    for index in range(len(frames)):
        for first_word in range(0, words, 64):
            mask_position, mask = size, np.uint64(0)
            size += 1
            for word in range(first_word, min(first_word + 64, words)):
                if frames[index, word] != (frames[index - 1, word] if index else np.uint64(0)):
                    mask |= np.uint64(1) << np.uint64(word - first_word)
                    clip[size] = frames[index, word]
                    size += 1
            clip[mask_position] = mask
    while len(clips) < min(clip_number + 1, most_clips):
        clips.append(np.empty(0, np.uint64))
    clips[clip_number % len(clips)] = clip[:size].copy()


@compiled(inline="always")
def _apply_changes(clip: np.ndarray, position: np.uint64, frame: np.ndarray) -> np.uint64:
    """Turn `frame` into the clip's next one, whose record starts at `position`; return where that record ends."""
    one = np.uint64(1)
    for first_word in range(0, len(frame), 64):
        mask = clip[position]
        position += one
        while mask:
            frame[np.uint64(first_word) + trailing_zeros(mask)] = clip[position]
            position += one
            mask &= mask - one
    return position


@compiled()
def _gather_compressed(
    clips: List, open_frames: np.ndarray, open_first_id: int, ids: np.ndarray, order: np.ndarray, out: np.ndarray
) -> None:
    num_envs = len(open_frames) // CLIP_FRAMES
    frame = np.empty(open_frames.shape[1], np.uint64)
    current_clip, decoded, position = -1, 0, np.uint64(0)
    for index in order:
        if ids[index] < 0:
            out[index] = 0
        elif ids[index] >= open_first_id:
            _copy(open_frames[ids[index] - open_first_id].view(np.uint8), out[index])
        else:
            step, env = divmod(ids[index], num_envs)
            clip_number, wanted = step // CLIP_FRAMES * num_envs + env, step % CLIP_FRAMES + 1
            if clip_number != current_clip:
                current_clip, decoded, position = clip_number, 0, np.uint64(0)
                frame[:] = 0
            clip = clips[clip_number % len(clips)]
            for _ in range(wanted - decoded):
                position = _apply_changes(clip, position, frame)
            decoded = wanted
            _copy(frame.view(np.uint8), out[index])
