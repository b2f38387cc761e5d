"""Choosing a backend. A fast one runs only if it implements every setting in use, so none is silently ignored."""

from collections.abc import Callable
from dataclasses import asdict
from typing import NamedTuple

import torch

from rainbow.backends.cpu.torsos import ATARI_LAYOUT
from rainbow.layout import Layout
from rainbow.settings.config import FIELDS, OUTSIDE_THE_LEARNER, PARTS, Config, off_default
from rainbow.settings.parts import is_code
from rainbow.settings.values import as_flag


class BackendChoice(NamedTuple):
    name: str
    reason: str


def choose_backend(
    config: Config, layout: Layout, device: torch.device, graph_hazard: Callable[[], str]
) -> BackendChoice:
    """`graph_hazard` says what in a user's parts rules graphs out. It is asked only if nothing else does."""
    if device.type not in ("cpu", "cuda"):
        return BackendChoice("plain", f"there is no fast backend for {device.type}")
    fast, slow = ("cuda-graphs", "cuda-eager") if device.type == "cuda" else ("fast-cpu", "plain")
    if not config.fast_path:
        return BackendChoice(slow, "--no-fast-path asks for it")
    in_use = {name: value for name, value in off_default(asdict(config)).items() if name not in OUTSIDE_THE_LEARNER}
    if missing := [as_flag(name, value) for name, value in in_use.items() if not _follows(fast, name, config, layout)]:
        return BackendChoice(slow, f"{fast} does not implement {', '.join(missing)}")
    if fast == "fast-cpu" or not any(is_code(getattr(config, name)) for name in PARTS):
        return BackendChoice(fast, "it implements every setting in use")
    if hazard := graph_hazard():
        return BackendChoice(slow, f"your code cannot run in a graph: {hazard}")
    return BackendChoice(fast, "traces of your code show nothing that a graph would miss")


def _follows(backend: str, name: str, config: Config, layout: Layout) -> bool:
    support = FIELDS[name].metadata.get("fast")
    return support is not None and (backend == "cuda-graphs" or support.on_a_cpu(config, layout == ATARI_LAYOUT))
