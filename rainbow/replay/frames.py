"""The newest `capacity` frames, as rows of bytes. The two stores here take memory only as they fill."""

from typing import Protocol

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.typed import List

from rainbow.replay.compiling import compiled

CLIP_FRAMES = 32  # longer clips are smaller, and slower to decode


class FrameStore(Protocol):
    @property
    def nbytes(self) -> int: ...

    def write(self, first_id: int, rows: np.ndarray) -> None:
        """Frames are written in the order of their ids."""

    def gather(self, ids: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """uint8 [len(ids), frame_bytes], in `out` if that is given. A negative id gives a row of zeros."""


class RemoteFrames(FrameStore, Protocol):
    """A store on the learner's device. A batch names the places of its frames, and the learner gathers them there."""

    def places(self, ids: np.ndarray) -> np.ndarray:
        """int64, of the shape of `ids`. Place 0 holds zeros."""

    def lend(self, rows: np.ndarray) -> np.ndarray:
        """Places for frames that have no id, good for one batch."""


class RawFrames:
    def __init__(self, capacity: int, frame_bytes: int) -> None:
        self._rows = np.empty((capacity, frame_bytes), np.uint8)
        self._written = 0

    @property
    def nbytes(self) -> int:
        return self._rows[: self._written].nbytes

    def write(self, first_id: int, rows: np.ndarray) -> None:
        self._written = first_id + len(rows)
        self._rows[np.arange(first_id, self._written) % len(self._rows)] = rows

    def gather(self, ids: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        out = np.empty((len(ids), self._rows.shape[1]), np.uint8) if out is None else out
        _gather_raw(self._rows, ids, out)
        return out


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
        self._clips = _empty_clips(-(-capacity // len(self._open)) * num_envs)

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
                    _encode(self._open[env :: self._num_envs], self._clips, self._open_first_id // CLIP_FRAMES + env)

    def gather(self, ids: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        out = np.empty((len(ids), self._frame_bytes), np.uint8) if out is None else out
        _gather_compressed(self._clips, self._open, self._open_first_id, ids, out)
        return out


@compiled(inline="always")
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for index in range(len(target)):  # several times faster than Numba's slice assignment
        target[index] = source[index]


@compiled()
def _gather_raw(rows: np.ndarray, ids: np.ndarray, out: np.ndarray) -> None:
    for index in range(len(ids)):
        if ids[index] < 0:
            out[index] = 0
        else:
            _copy(rows[ids[index] % len(rows)], out[index])


@compiled()
def _empty_clips(count: int) -> List:
    clips = List()
    for _ in range(count):
        clips.append(np.empty(0, np.uint64))
    return clips


@compiled()
def _clip_bytes(clips: List) -> int:
    total = 0
    for clip in clips:
        total += clip.nbytes
    return total


@compiled()
def _encode(frames: np.ndarray, clips: List, clip_number: int) -> None:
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
    clips: List, open_frames: np.ndarray, open_first_id: int, ids: np.ndarray, out: np.ndarray
) -> None:
    num_envs = len(open_frames) // CLIP_FRAMES
    frame = np.empty(open_frames.shape[1], np.uint64)
    current_clip, decoded, position = -1, 0, np.uint64(0)
    for index in range(len(ids)):
        if ids[index] < 0:
            out[index] = 0
        elif ids[index] >= open_first_id:
            _copy(open_frames[ids[index] - open_first_id].view(np.uint8), out[index])
        else:
            step, env = divmod(ids[index], num_envs)
            clip_number, wanted = step // CLIP_FRAMES * num_envs + env, step % CLIP_FRAMES + 1
            if clip_number != current_clip or wanted < decoded:
                current_clip, decoded, position = clip_number, 0, np.uint64(0)
                frame[:] = 0
            clip = clips[clip_number % len(clips)]
            for _ in range(wanted - decoded):
                position = _apply_changes(clip, position, frame)
            decoded = wanted
            _copy(frame.view(np.uint8), out[index])
