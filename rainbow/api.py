"""`rainbow.train` and `rainbow.load_policy`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rainbow.envs.source import FACTORY_PREFIX, EnvFactory
from rainbow.settings.files import read_config_file, read_layer
from rainbow.settings.resolve import resolve
from rainbow.training.launch import TrainResult, launch

if TYPE_CHECKING:
    from rainbow.agent.policy import Policy


def train(
    *,
    game: str | None = None,
    env: str | EnvFactory | None = None,
    preset: str | None = None,
    config: str | os.PathLike | None = None,
    run_dir: str | os.PathLike | None = None,
    dry_run: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> TrainResult:
    """Start a run, continue it, or return at once if it is finished. Keywords mirror the flags of `rainbow train`.

    `env` may also be a function that returns a new Gymnasium environment. Raises `BadInput` before any work,
    `Diverged`, `RunFailure`, or `Interrupted` once a signal's checkpoint is written.
    """
    factory = env if callable(env) else None
    if factory:
        env = FACTORY_PREFIX + getattr(factory, "__name__", type(factory).__name__).strip("<>")
    given = {"game": game, "env": env, "preset": preset, "run_dir": run_dir} | settings
    layers = [read_config_file(Path(config))] if config else []
    layers.append(read_layer({name: value for name, value in given.items() if value is not None}))
    return launch(*resolve(*layers), factory, dry_run, quiet)


def load_policy(path: str | os.PathLike, device: str = "cpu") -> "Policy":
    """The policy in a file, or a run folder's latest. No code is run, and no environment is made."""
    from rainbow.agent.devices import find_device
    from rainbow.agent.policy import Policy

    return Policy._load(Path(path), find_device(device))
