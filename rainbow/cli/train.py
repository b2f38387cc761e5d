"""Train an agent. The same command starts a run, continues it, or says that it is finished."""

import argparse

from rainbow.cli.flags import add_setting_flags, given_layers


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "rainbow train --game GAME | --env ID [options]"
    parser.add_argument("--dry-run", action="store_true", help="show the plan and stop")
    add_setting_flags(parser)


def run(options: argparse.Namespace) -> None:
    from rainbow.runs.request import resolve
    from rainbow.training.launch import OwnCode, launch

    launch(resolve(*given_layers(options)), OwnCode(), dry_run=options.dry_run, quiet=False)
