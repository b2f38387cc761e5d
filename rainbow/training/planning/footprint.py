"""The RAM, disk and GPU memory that a run will reach, worked out before it starts."""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import lz4.block
import numpy as np
import psutil
import torch

from rainbow.data.loading import load_transitions
from rainbow.envs.pool import EnvPool
from rainbow.envs.source import EnvSource
from rainbow.envs.spaces import Spaces
from rainbow.errors import BadInput, RunFailure
from rainbow.replay.frames import CLIP_FRAMES, CompressedFrames, RawFrames
from rainbow.runs import machine
from rainbow.settings.config import Config, EnvSettings
from rainbow.training.build import staged_frames

MOST_UNSAVED_STEPS = 250_000  # a checkpoint comes at least this often, so that the last one is always quick
_RECORD_BYTES = 44  # of a transition: its record and its two tree nodes
_SAVED_RECORD_BYTES = 19
_PROCESS_BYTES = {"cpu": 0.55e9, "mps": 1e9, "cuda": 2.5e9}  # Python, the libraries and the emulators
_CUDA_BUILD_BYTES = 0.35e9  # the libraries that it loads even for a CPU
_WORKER_BYTES = 0.12e9
_THREAD_RESERVE_BYTES = 0.08e9  # a thread's stack and its malloc arena
_OTHER_THREADS = 3  # that a run starts beside torch's
_DEVICE_WORKSPACE_BYTES = 0.5e9  # cuDNN's, cuBLAS's and the graphs'
RAM_BYTES_PER_WEIGHT = 40  # ten copies: two networks, Adam, gradients, noisy weights, and a checkpoint being written
_DISK_BYTES_PER_WEIGHT = 60  # fifteen copies: three checkpoints of four, and three policy files
_WORK_BYTES_PER_INPUT = 60  # activations and their gradients, for each value in a batch of stacks
_IMPALA_BYTES_PER_INPUT = 160  # in place of that, as its first maps are as large as the image
_WORK_BYTES_PER_UNIT = 24  # likewise, for each unit of the streams
_PROJECTION_BYTES = 8  # for each pair of atoms: their distance and their share
_PROBE_STEPS = 16 * CLIP_FRAMES
_PROBE_MARGIN = 1.3  # a trained agent sees busier screens than a random one
_WORTH_PROBING = 0.3e9
_LOG_COPIES = 4  # as it was read, as frames, what is not held out, and in the replay
COMFORTABLE_SHARE = 0.5
DEVICE_SHARE = 0.9  # of a GPU's free memory, which a run may take to keep its frames there


class LearnerSize(NamedTuple):
    weights: int
    future_steps: int  # stacks that an auxiliary loss adds to each sample
    features: int
    outputs: int  # of the head, for each action


class Footprint(NamedTuple):
    storage: str
    replay_bytes: int
    learner_bytes: int  # the networks, the optimiser and one update
    ram_bytes: int
    disk_bytes: int
    device_bytes: int  # of a CUDA device's memory
    weights: int


def estimate(
    config: Config,
    source: EnvSource,
    size: LearnerSize,
    device: str,
    workers: int,
    ram_limit: int,
    device_limit: int = 0,
) -> Footprint:
    """With `auto` or `compact` storage, this is where the choice is made."""
    held = config.most_transitions
    frame_values = math.prod(source.spaces.frame_shape)
    raw = frame_values * source.spaces.frame_dtype.itemsize
    packed = on_disk = float(raw)
    if held * raw > _WORTH_PROBING and not config.is_a_log:
        probed = _frame_bytes_of_a_game(source.settings) if config.game else _compressed_frame_bytes(source)
        packed, on_disk = (min(1.02 * raw, _PROBE_MARGIN * each) for each in probed)
    frames = {
        "raw": RawFrames(config.replay_capacity, raw).room_for(held) * raw,
        "compressed": held * packed + CLIP_FRAMES * config.num_envs * raw,  # the clips being filled are raw
        "device": 0,
    }
    records = held * _RECORD_BYTES

    learner = size.weights * RAM_BYTES_PER_WEIGHT + work_bytes(config, source.spaces, size)
    process = _PROCESS_BYTES[device] + unused_cuda_bytes(device)
    fixed = process + workers * _WORKER_BYTES + learner + _untouched_reserves(config)
    second_graph = work_bytes(replace(config, num_envs=0), source.spaces, size)  # it keeps an update's memory too
    staged = staged_frames(config, size.future_steps) * raw if device == "cuda" else 0
    on_device = _DEVICE_WORKSPACE_BYTES + learner + second_graph + staged if device == "cuda" else 0
    storage = config.replay_storage
    if config.data:  # its samples are gathered on the host, so all are
        log = load_transitions(config, source)
        fixed, device_limit = fixed + _LOG_COPIES * (log.frames.nbytes + len(log.actions) * _RECORD_BYTES), 0
    if storage == "device" and (device != "cuda" or config.data):  # so that the run can move to a machine with no GPU
        storage = "raw"
    if storage in ("auto", "compact") and on_device + held * raw <= DEVICE_SHARE * device_limit:
        storage = "device"
    fixed += 0 if storage == "device" else 2 * staged  # in pinned memory
    if storage == "compact":
        storage = "compressed"
    if storage == "auto":
        crowded = fixed + frames["raw"] + records > COMFORTABLE_SHARE * ram_limit
        storage = "compressed" if crowded and packed < raw else "raw"
    replay = frames[storage] + records
    on_device += held * raw if storage == "device" else 0
    # While a third checkpoint is being written, the chunks of all three are there.
    saved_frames = min(config.steps, held + 2 * min(held, MOST_UNSAVED_STEPS))
    disk = saved_frames * on_disk + 3 * held * _SAVED_RECORD_BYTES + size.weights * _DISK_BYTES_PER_WEIGHT
    disk += config.snapshots * size.weights * np.float32().itemsize
    logs = config.steps / config.log_every * 2000
    return Footprint(storage, int(replay), learner, int(fixed + replay), int(disk + logs), int(on_device), size.weights)


def unused_cuda_bytes(device: str) -> float:
    """What a CUDA build of torch, which is pip's default on Linux, adds to a process that uses no GPU."""
    return _CUDA_BUILD_BYTES if device == "cpu" and torch.version.cuda else 0


def _untouched_reserves(config: Config) -> float:
    """Address space for threads, and for the records of transitions that never come. Only `ulimit -v` counts it."""
    if sys.platform != "linux" or psutil.Process().rlimit(psutil.RLIMIT_AS)[0] == psutil.RLIM_INFINITY:
        return 0
    threads = (config.threads or machine.default_threads()) + _OTHER_THREADS
    return threads * _THREAD_RESERVE_BYTES + (config.replay_capacity - config.most_transitions) * _RECORD_BYTES


def work_bytes(config: Config, spaces: Spaces, size: LearnerSize) -> int:
    """What one update and one round of acting take for a moment, beside the weights."""
    stacks = config.batch_size * (1 + size.future_steps) + -(-config.num_envs // 3)  # acting has no gradients
    atoms = size.outputs
    inputs = config.history * math.prod(spaces.frame_shape)
    inputs += sum(
        each.filters * math.prod(each.seen_shape(1)[1:]) for each in spaces.layout.inputs if each.kind == "grid"
    )
    units = 3 * config.hidden_units + (spaces.action_count + 1) * atoms
    if config.head_kind == "iqn":
        units = atoms * (size.features + 3 * config.hidden_units + spaces.action_count + 1)
    input_bytes = _WORK_BYTES_PER_INPUT
    if "image" in spaces.layout.kinds:
        input_bytes = config.torso_width * (_IMPALA_BYTES_PER_INPUT if config.torso == "impala" else input_bytes)
    projection = config.batch_size * atoms**2 * _PROJECTION_BYTES
    return stacks * (inputs * input_bytes + units * _WORK_BYTES_PER_UNIT) + projection


def check_fits(footprint: Footprint, ram_limit: int, disk_limit: int, device_limit: int) -> None:
    if footprint.device_bytes > device_limit:
        raise BadInput(
            f"this run needs about {gigabytes(footprint.device_bytes)} of the GPU's memory, and "
            f"{gigabytes(device_limit)} is free: {_device_memory_remedy(footprint.storage)}"
        )
    if footprint.ram_bytes > ram_limit:
        raise BadInput(
            f"this run needs about {gigabytes(footprint.ram_bytes)} of RAM ({gigabytes(footprint.replay_bytes)} for "
            f"the replay, {gigabytes(footprint.learner_bytes)} for the network and its update), "
            f"and the limit is {gigabytes(ram_limit)}: {_ram_remedy(footprint)}"
        )
    if footprint.disk_bytes > disk_limit:
        raise BadInput(
            f"this run needs about {gigabytes(footprint.disk_bytes)} of disk, and {gigabytes(disk_limit)} is free: "
            "free some, lower --replay-capacity, or choose another --run-dir"
        )


def _ram_remedy(footprint: Footprint) -> str:
    if footprint.learner_bytes > footprint.replay_bytes:
        return "lower --batch-size, --atoms or --hidden-units, or get more RAM"
    compress = "use --replay-storage compressed, " if footprint.storage == "raw" else ""
    return f"{compress}lower --replay-capacity, or get more RAM"


@contextmanager
def explaining_a_full_gpu(storage: str = "") -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise RunFailure(f"the GPU ran out of memory: {_device_memory_remedy(storage)}") from None


def _device_memory_remedy(storage: str) -> str:
    first = "use --replay-storage raw" if storage == "device" else "lower --batch-size"
    return f"{first}, or end the other programs on that GPU"


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.2f} GB"


@lru_cache(maxsize=128)  # a sweep asks several times
def _frame_bytes_of_a_game(settings: EnvSettings) -> tuple[float, float]:
    return _compressed_frame_bytes(EnvSource(settings))


def _compressed_frame_bytes(source: EnvSource) -> tuple[float, float]:
    """The mean size of a frame in compressed storage and on disk, over a little random play."""
    pool = EnvPool(source, count=1)
    pool.reset({0: 0})
    frames = []
    for action in np.random.default_rng(0).integers(source.spaces.action_count, size=(_PROBE_STEPS, 1)):
        pool.send(action)
        frames.append(pool.collect()["frame"].copy())
    pool.close()
    rows = np.concatenate(frames).reshape(_PROBE_STEPS, -1).view(np.uint8)
    store = CompressedFrames(_PROBE_STEPS, rows.shape[1], num_envs=1)
    empty = store.nbytes
    store.write(0, rows)
    return (store.nbytes - empty) / _PROBE_STEPS, len(lz4.block.compress(rows.data)) / _PROBE_STEPS
