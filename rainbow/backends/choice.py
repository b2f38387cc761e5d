"""Choosing a backend. A fast one runs only if it implements every setting in use, so none is silently ignored."""

from collections.abc import Callable, Collection
from dataclasses import asdict, fields
from typing import NamedTuple

import torch

from rainbow.backends.cpu import backend as fast_cpu
from rainbow.backends.cuda import backend as cuda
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


def not_implemented(config: Config, implemented: Collection[str], takes_code: bool = False) -> list[str]:
    """What rules a fast backend out: each setting off its default that it does not list, and a user's own parts."""
    return [
        name
        for name, value in off_default(asdict(config)).items()
        if (name in PARTS and is_code(value) and not takes_code)
        or not (name in implemented or name in _OUTSIDE_THE_LEARNER)
    ]


def choose_backend(
    config: Config, layout: Layout, device: torch.device, graph_hazard: Callable[[], str]
) -> BackendChoice:
    """`graph_hazard` says what in a user's parts rules graphs out. It is asked only if nothing else does."""
    if device.type == "cuda":
        fast, slow, implemented = "cuda-graphs", "cuda-eager", cuda.IMPLEMENTED
    elif device.type == "cpu":
        fast, slow, implemented = "fast-cpu", "plain", fast_cpu.implemented(config, layout)
    else:
        return BackendChoice("plain", f"there is no fast backend for {device.type}")
    if not config.fast_path:
        return BackendChoice(slow, "--no-fast-path asks for it")
    if missing := not_implemented(config, {*implemented, "fast_path"}, takes_code=device.type == "cuda"):
        flags = ", ".join(as_flag(name, getattr(config, name)) for name in missing)
        return BackendChoice(slow, f"{fast} does not implement {flags}")
    if not any(is_code(getattr(config, name)) for name in PARTS):
        return BackendChoice(fast, "it implements every setting in use")
    if hazard := graph_hazard():
        return BackendChoice(slow, f"your code cannot run in a graph: {hazard}")
    return BackendChoice(fast, "traces of your code show nothing that a graph would miss")
