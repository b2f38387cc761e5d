"""Show how far a run or a sweep has come, and what looks wrong with a run."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="a run folder, a sweep, or any folder of runs")


def run(options: argparse.Namespace) -> None:
    from rainbow.study.status import describe_folder

    print(describe_folder(options.folder))
