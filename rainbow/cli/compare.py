"""Compare variants over run folders, sweeps and score files, and write a report."""

import argparse
import json
from pathlib import Path

from rainbow.errors import BadInput


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs", nargs="+", type=Path, metavar="DIR|SCORES.csv", help="a score file has: variant, game, seed, score"
    )
    parser.add_argument("--baseline", metavar="VARIANT", help="default: full, or else the first by name")
    parser.add_argument("--best", action="store_true", help="score a run by its best evaluation, not its final one")
    parser.add_argument("--out", type=Path, metavar="DIR", help="where to write the report (for a sweep: DIR/report)")
    parser.add_argument("--json", action="store_true", help="print one JSON object and nothing else")


def run(options: argparse.Namespace) -> None:
    from rainbow.study.comparison import Comparison
    from rainbow.study.folders import MANIFEST
    from rainbow.study.report import to_text, write_report
    from rainbow.study.results import gather

    inputs, out = options.inputs, options.out
    if out and out.exists() and not out.is_dir():
        raise BadInput(f"--out must be a folder, and {out} is a file")
    if out is None and not options.json and len(inputs) == 1 and (inputs[0] / MANIFEST).exists():
        out = inputs[0] / "report"
    comparison = Comparison(gather(inputs, options.best), options.baseline, options.best)
    if not options.json:
        print(to_text(comparison), end="\n\n", flush=True)
    page = write_report(comparison, out, inputs) if out else None
    if options.json:
        print(json.dumps(comparison.to_json()))
    else:
        print(f"Report: {page}" if page else "--out DIR writes a report with figures.")
