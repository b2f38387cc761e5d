"""Train games × variants × seeds. The same command skips what is finished and continues the rest."""

import argparse
from pathlib import Path

from rainbow.cli.flags import add_setting_flags, given_layers
from rainbow.errors import BadInput
from rainbow.settings.values import read_count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "rainbow sweep [FILE.toml] [--games GAME ...] [--variants NAME ...] [--seeds N] --out DIR [options]"
    parser.add_argument("file", nargs="?", type=Path, help="a sweep file, or a shipped one: no-priority or ablations")
    parser.add_argument("--games", nargs="+", metavar="GAME", help="Atari games, or the suites atari100k and atari57")
    parser.add_argument(
        "--variants", nargs="+", metavar="NAME", help="full, no-priority, no-double, …, kl-priority, dqn or pal"
    )
    parser.add_argument("--seeds", metavar="COUNT", help="runs of each game and variant, from --seed up (default: 1)")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the folder for all the runs")
    parser.add_argument("--jobs", metavar="N", help="runs at once (default: by the cores, RAM and GPUs)")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler whose workers all see --out")
    parser.add_argument("--dry-run", action="store_true", help="show the plan and stop")
    add_setting_flags(parser, leave_out=("run_dir", "label"))


def run(options: argparse.Namespace) -> None:
    from rainbow.study.grid import Grid, read_sweep_file
    from rainbow.study.sweep import sweep

    grid = read_sweep_file(options.file) if options.file else Grid()
    config_file, flags = given_layers(options)
    one_task = flags.keys() & {"game", "env"}
    if options.games and one_task:
        raise BadInput("give one of --games, --game and --env")
    grid.settings += [config_file, flags]
    grid.games = options.games or ([] if one_task else grid.games)
    if not grid.games and not any(layer.get("game") or layer.get("env") for layer in grid.settings):
        raise BadInput("give --games, such as --games space_invaders, or --env, or a sweep file that names its games")
    grid.variants = options.variants or grid.variants
    grid.seeds = grid.seeds if options.seeds is None else read_count("seeds", options.seeds, least=1)
    most_jobs = None if options.jobs is None else read_count("jobs", options.jobs, least=1)
    sweep(grid.jobs(), options.out.expanduser(), most_jobs, options.scheduler, options.dry_run)
