"""Train an agent. The same command starts a run, continues it, or says that it is finished."""

import argparse
import os
import sys
from typing import Any, TextIO

from rainbow.cli.flags import add_setting_flags, given_layers
from rainbow.cli.layered_help import add_layered_help
from rainbow.settings.keywords import without_texts

_EXAMPLES = {
    "--game pong --preset fast": "learn Pong on a CPU",
    "--game pong --no-priority": "an ablation",
    "--env CartPole-v1": "any Gymnasium task",
    "--run-dir RUN": "continue a run",
}


class _WithoutTexts:
    """A sweep keeps all that a job prints, and an environment's error may quote a password."""

    def __init__(self, stream: TextIO, env_kwargs: str) -> None:
        self._stream, self._env_kwargs = stream, env_kwargs

    def write(self, text: str) -> int:
        return self._stream.write(without_texts(text, self._env_kwargs))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "rainbow train --game GAME | --env ID | --data LOG | --run-dir RUN ..."
    add_setting_flags(parser, usual=("game", "env", "data", "preset", "memory", "seed", "device", "num_envs", "steps"))
    parser.add_argument("--dry-run", action="store_true", help="show the plan and stop")
    add_layered_help(parser, _EXAMPLES)


def run(options: argparse.Namespace) -> None:
    from rainbow.runs.request import resolve
    from rainbow.runs.signals import JOB_FILE
    from rainbow.settings.layers import merge
    from rainbow.training.launch import OwnCode, launch

    layers = given_layers(options)
    if JOB_FILE in os.environ and (keywords := merge(*layers).get("env_kwargs")):  # until the job's process ends
        sys.stdout, sys.stderr = _WithoutTexts(sys.stdout, keywords), _WithoutTexts(sys.stderr, keywords)
    launch(resolve(*layers), OwnCode(), dry_run=options.dry_run, quiet=False)
