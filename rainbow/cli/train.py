"""Train an agent. The same command starts a run, continues it, or says that it is finished."""

import argparse

from rainbow.cli.flags import add_setting_flags, given_layers
from rainbow.cli.layered_help import add_layered_help

_EXAMPLES = {
    "--game pong --preset fast": "learn Pong on a CPU",
    "--game pong --no-priority": "an ablation",
    "--env CartPole-v1": "any Gymnasium task",
    "--run-dir RUN": "continue a run",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "rainbow train --game GAME | --env ID | --run-dir RUN [options]"
    add_setting_flags(parser, usual=("game", "env", "preset", "memory", "seed", "device", "num_envs", "steps"))
    parser.add_argument("--dry-run", action="store_true", help="show the plan and stop")
    add_layered_help(parser, _EXAMPLES)


def run(options: argparse.Namespace) -> None:
    from rainbow.runs.request import resolve
    from rainbow.training.launch import OwnCode, launch

    launch(resolve(*given_layers(options)), OwnCode(), dry_run=options.dry_run, quiet=False)
