"""Choosing a backend. A fast one runs only if it implements every setting in use, so none is silently ignored."""

from collections.abc import Callable, Collection
from dataclasses import asdict, fields
from typing import NamedTuple

import torch

from rainbow.agent.learner import Learner
from rainbow.backends.cpu import backend as fast_cpu
from rainbow.backends.cuda import backend as cuda
from rainbow.backends.cuda.device_frames import DeviceFrames
from rainbow.backends.plain import PlainBackend
from rainbow.backends.protocol import Backend
from rainbow.backends.torch_compile import compile_learner
from rainbow.layout import Layout
from rainbow.settings.config import PARTS, Config, EnvSettings, EvaluationSettings, off_default
from rainbow.settings.parts import is_code
from rainbow.settings.values import as_flag

# These decide what a learner is given and when, or what becomes of its results, and are the same on every backend.
_OUTSIDE_THE_LEARNER = frozenset({
    *(each.name for group in (EnvSettings, EvaluationSettings) for each in fields(group)),
    "seed", "steps", "num_envs", "learning_starts", "update_period_steps", "epsilon_greedy", "epsilon_end",
    "epsilon_decay_steps", "epsilon_decay_share", "init_from", "replay_capacity", "replay_storage", "priority",
    "priority_exponent", "beta_start", "multi_step", "n_step", "discount", "clip_rewards", "life_loss_terminal",
    "device", "threads", "workers", "log_every", "checkpoint_every", "keep_replay", "track", "label", "preset",
    "updates_per_period", "reset_period_updates", "reset_kept_share", "epsilon_schedule", "epsilon_hold_steps",
    "epsilon_stop_steps", "beta_end", "anneal_updates", "first_n_step", "first_discount", "epsilon_start",
    "schedule_steps", "repeat_share", "preset_kind", "preset_version", "log_info", "first_priority_exponent",
    "auto_compile",
})  # fmt: skip


class BackendChoice(NamedTuple):
    name: str
    reason: str


def not_implemented(config: Config, implemented: Collection[str]) -> list[str]:
    """What rules a fast backend out: a user's own parts, and each setting off its default that it does not list."""
    return [
        name
        for name, value in off_default(asdict(config)).items()
        if (name in PARTS and is_code(value)) or not (name in implemented or name in _OUTSIDE_THE_LEARNER)
    ]


def choose_backend(config: Config, layout: Layout, device: torch.device) -> BackendChoice:
    if device.type == "cuda":
        fast, slow, implemented = "cuda-graphs", "cuda-eager", cuda.IMPLEMENTED
    elif device.type == "cpu":
        fast, slow, implemented = "fast-cpu", "plain", fast_cpu.implemented(config, layout)
    else:
        return BackendChoice("plain", f"there is no fast backend for {device.type}")
    if not config.fast_path:
        return BackendChoice(slow, "--no-fast-path asks for it")
    if missing := not_implemented(config, {*implemented, "fast_path"}):
        flags = ", ".join(as_flag(name, getattr(config, name)) for name in missing)
        return BackendChoice(slow, f"{fast} does not implement {flags}")
    return BackendChoice(fast, "it implements every setting in use")


def build_backend(
    config: Config,
    learner: Learner,
    frames: DeviceFrames | None = None,
    has_free_core: Callable[[], bool] = lambda: True,
) -> Backend:
    """Call this inside `torch_set_up`, whose threads the backend shares out."""
    name = choose_backend(config, learner.online.layout, learner.device).name
    if name == "fast-cpu":
        threads = torch.get_num_threads()
        torch.set_num_threads(fast_cpu.torch_threads_per_half(threads))
        return fast_cpu.FastCpuBackend(learner, config.num_envs, threads, has_free_core)
    backend = PlainBackend(learner) if name == "plain" else cuda.CudaBackend(learner, config.num_envs, frames)
    if config.compile:
        compile_learner(backend, config.num_envs)
    if isinstance(backend, cuda.CudaBackend) and name == "cuda-graphs":
        backend.switch_to_graphs()
    return backend
