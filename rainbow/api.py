"""`rainbow.train`, `rainbow.load_policy` and `rainbow.evaluate`."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rainbow.envs.faults import as_it_was_raised
from rainbow.envs.source import EnvFactory, factory_name
from rainbow.evaluation import saved
from rainbow.runs.config_files import with_config_file
from rainbow.runs.request import resolve
from rainbow.settings.config import PARTS
from rainbow.settings.files import read_layer
from rainbow.settings.parts import GivenPart, name_of
from rainbow.training.events import Callback, Callbacks
from rainbow.training.launch import OwnCode, TrainResult, launch

if TYPE_CHECKING:
    from rainbow.evaluation.player import LoadedPolicy

__all__ = ["evaluate", "load_policy", "train"]

evaluate = as_it_was_raised()(saved.evaluate)


@as_it_was_raised()
def train(
    *,
    game: str | None = None,
    env: str | EnvFactory | None = None,
    data: str | os.PathLike | None = None,
    preset: str | None = None,
    config: str | os.PathLike | None = None,
    run_dir: str | os.PathLike | None = None,
    callbacks: Iterable[Callback] | None = None,
    dry_run: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> TrainResult:
    """Start a run, continue it, or return at once if it is finished. Keywords mirror the flags of `rainbow train`.

    `env`, and each part of the agent such as `torso` or `head`, may also be a function. Raises `BadInput` before any
    work, `Diverged`, `RunFailure`, or `Interrupted` once a signal's checkpoint is written.
    """
    own = OwnCode(
        env=env if callable(env) else None,
        parts={name: settings[name] for name in PARTS if callable(settings.get(name))},
        callbacks=Callbacks(callbacks or ()),
    )
    given = {"game": game, "env": factory_name(own.env) if own.env else env, "preset": preset, "run_dir": run_dir}
    given |= {"data": data} | settings | {name: name_of(function) for name, function in own.parts.items()}
    keywords = read_layer({name: value for name, value in given.items() if value is not None})
    request = resolve(*with_config_file(Path(config) if config else None, keywords), factory=own.env)
    return launch(request, own, dry_run, quiet)


def load_policy(
    path: str | os.PathLike, device: str = "cpu", *, torso: GivenPart = None, head: GivenPart = None
) -> "LoadedPolicy":
    """A file's, a run's or a shipped agent's. No environment is made, and no code is run but what is given."""
    from rainbow.evaluation.player import load

    return load(Path(path), device, {"torso": torso, "head": head})
