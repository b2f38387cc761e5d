import copy
import itertools
import tracemalloc

import numpy as np
import pytest
import torch

from rainbow.backends.cuda.device_frames import DeviceFrames
from rainbow.replay import disk
from rainbow.replay.frames import CompressedFrames, RawFrames


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr("rainbow.replay.frames._LEAST_BLOCK_BYTES", 100)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_every_store_gives_back_what_was_written(seed):
    generator = np.random.default_rng(seed)
    num_envs, capacity = int(generator.integers(1, 4)), int(generator.integers(20, 200))
    frame_bytes, changing = [5, 512, 521, 7056][seed % 4], [0.0, 0.01, 1.0][seed % 3]
    changes = generator.integers(256, size=(600, frame_bytes)) * (generator.random((600, frame_bytes)) < changing)
    frames = changes.cumsum(0).astype(np.uint8)
    on_device = DeviceFrames(capacity, 3, (frame_bytes,), frames.dtype, torch.device("cpu"))
    stores = RawFrames(capacity, frame_bytes), CompressedFrames(capacity, frame_bytes, num_envs), on_device
    for end in range(num_envs, 601, num_envs):
        ids = np.array([-1, *generator.integers(max(0, end - capacity), end, 5), max(0, end - capacity), end - 1])
        for store in stores:
            store.write(end - num_envs, frames[end - num_envs : end])
            assert np.array_equal(store.gather(ids), frames[ids] * (ids >= 0)[:, None])


def test_raw_frames_allocate_only_the_blocks_that_they_reach(monkeypatch):
    monkeypatch.undo()
    frame = np.ones((1, 7056), np.uint8)
    RawFrames(1, 7056).write(0, frame)  # compiles the kernel
    tracemalloc.start()  # it counts NumPy's memory whether or not that is touched
    store, allocated = RawFrames(1_000_000, 7056), []
    for id in (0, 8191, 8192):
        store.write(id, frame)
        allocated.append(tracemalloc.get_traced_memory()[0] / 7056)
    tracemalloc.stop()
    assert [store.room_for(count) for count in (1, 8192, 8193, 999_999)] == [8192, 8192, 16_384, 1_000_000]
    assert allocated == pytest.approx([8192, 8192, 16_384], rel=0.01)


def test_compressed_frames_list_only_the_clips_that_they_reach():
    store = CompressedFrames(1_000_000, 8, num_envs=2)
    store.write(0, np.ones((200, 8), np.uint8))
    assert len(store._clips) == 6


def test_a_copy_of_raw_frames_has_frames_of_its_own():
    store = RawFrames(4, 1)
    store.write(0, np.array([[1], [2]], np.uint8))
    twin = copy.deepcopy(store)
    store.write(0, np.array([[3], [4]], np.uint8))
    assert twin.gather(np.arange(2)).tolist() == [[1], [2]]


def test_a_second_save_writes_only_the_new_frames_and_forgets_the_old(tmp_path, monkeypatch):
    monkeypatch.setattr(disk, "CHUNK_BYTES", 100 * 8)
    store = RawFrames(1000, 8)
    store.write(0, np.ones((1000, 8), np.uint8))
    first = disk.write_chunks(tmp_path, store, range(1000), [])
    store.write(1000, np.ones((110, 8), np.uint8))
    second = disk.write_chunks(tmp_path, store, range(110, 1110), first)
    assert second[:9] == first[1:]
    assert [(chunk.first_id, chunk.end_id) for chunk in second[9:]] == [(1000, 1100), (1100, 1110)]


@pytest.mark.parametrize(("saving", "loading"), list(itertools.permutations(range(3), 2)))
def test_frames_saved_from_one_store_load_into_another(tmp_path, saving, loading):
    stores = (
        RawFrames(50, 8),
        CompressedFrames(50, 8, 2),
        DeviceFrames(50, 3, (8,), np.dtype("u1"), torch.device("cpu")),
    )
    frames = np.random.default_rng(0).integers(256, size=(130, 8), dtype=np.uint8)
    for first in range(0, 130, 2):
        stores[saving].write(first, frames[first : first + 2])
    disk.read_chunks(tmp_path, disk.write_chunks(tmp_path, stores[saving], range(80, 130), []), stores[loading])
    assert np.array_equal(stores[loading].gather(np.arange(80, 130)), frames[80:])
