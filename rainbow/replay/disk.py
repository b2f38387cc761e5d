"""Replay frames on disk, as immutable compressed chunks. A later save adds chunks only for the new frames."""

import secrets
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import lz4.block
import numpy as np

from rainbow.archive import State, read_archive, read_state, write_archive, write_state
from rainbow.replay.frames import FrameStore

CHUNK_BYTES = 8 << 20  # of raw frames: small enough not to show in peak memory
_INDEX = "replay.safetensors"


class Chunk(NamedTuple):
    name: str
    first_id: int
    end_id: int
    checksum: str


def write_chunks(folder: Path, frames: FrameStore, held: range, written: Iterable[Chunk]) -> list[Chunk]:
    """The chunks that cover the ids in `held`: those already `written` that still matter, and new ones."""
    chunks = [chunk for chunk in written if chunk.end_id > held.start]
    frame_bytes = frames.gather(np.arange(0)).shape[1]
    chunk_frames = max(1, CHUNK_BYTES // frame_bytes)
    for first_id in range(chunks[-1].end_id if chunks else held.start, held.stop, chunk_frames):
        end_id = min(first_id + chunk_frames, held.stop)
        packed = lz4.block.compress(frames.gather(np.arange(first_id, end_id)).data)
        # The random part keeps a run that went back to an older checkpoint from replacing a file.
        name = f"frames-{first_id:012d}-{secrets.token_hex(4)}.safetensors"
        checksum = write_archive(folder / name, "frames", {}, {"lz4": np.frombuffer(packed, np.uint8)})
        chunks.append(Chunk(name, first_id, end_id, checksum))
    return chunks


def read_chunk(folder: Path, chunk: Chunk) -> np.ndarray:
    """The chunk's compressed bytes, checked."""
    return read_archive(folder / Path(chunk.name).name, "frames", chunk.checksum)[1]["lz4"]


def read_chunks(folder: Path, chunks: Iterable[Chunk], frames: FrameStore) -> None:
    for chunk in chunks:
        rows = np.frombuffer(lz4.block.decompress(read_chunk(folder, chunk).data), np.uint8)
        frames.write(chunk.first_id, rows.reshape(chunk.end_id - chunk.first_id, -1))


def remove_other_chunks(folder: Path, keep: Iterable[Chunk]) -> None:
    names = {chunk.name for chunk in keep}
    for path in folder.glob("frames-*.safetensors"):
        if path.name not in names:
            path.unlink()


def save_replay(folder: Path, arguments: State, state: State, frames: FrameStore, held: range) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    chunks = write_chunks(folder, frames, held, [])
    write_state(folder / _INDEX, "replay", {"arguments": arguments, "state": state, "chunks": chunks})
    remove_other_chunks(folder, chunks)


def read_replay(folder: Path) -> tuple[State, State, list[Chunk]]:
    saved = read_state(folder / _INDEX, "replay")
    return saved["arguments"], saved["state"], [Chunk(*chunk) for chunk in saved["chunks"]]
