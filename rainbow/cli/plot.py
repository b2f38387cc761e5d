"""Draw the score, the loss and the Q-values of runs, finished or not."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", nargs="+", type=Path, metavar="DIR", help="a run folder, or a folder of runs")
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="a .png, .pdf or .svg (default: plot.png, in DIR if there is one)"
    )


def run(options: argparse.Namespace) -> None:
    from rainbow.study.report.plot import BANDS, plot

    out = options.out or (options.folders[0] if len(options.folders) == 1 else Path()) / "plot.png"
    plot(options.folders, out)
    print(f"Wrote {out}. {BANDS}")
