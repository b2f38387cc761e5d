"""Compare variants over run folders, sweeps and score files, and write a report."""

import argparse
import json
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rainbow.errors import BadInput
from rainbow.settings.values import read_count

if TYPE_CHECKING:
    from rainbow.study.scores.results import Result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs", nargs="*", type=Path, metavar="DIR|SCORES", help="a score file has: variant, game, seed, score"
    )
    parser.add_argument(
        "--against",
        metavar="VARIANT",
        help="the variant to test the others against (default: full, or else the first by name)",
    )
    parser.add_argument("--best", action="store_true", help="score a run by its best evaluation, not its final one")
    parser.add_argument("--step", metavar="N", help="score every run at this step, whatever its length")
    parser.add_argument("--evaluation", metavar="NAME", help="use the scores that rainbow evaluate --save NAME stored")
    parser.add_argument("--baselines", action="store_true", help="measure random play and held actions where missing")
    parser.add_argument(
        "--published",
        nargs="+",
        default=[],
        metavar="METHOD",
        help="at 100k steps: der, drq, spr, bbf or bbf-rr2; from 1M frames, Dopamine's: dqn, rainbow or iqn",
    )
    parser.add_argument("--x-axis", choices=("steps", "frames", "hours"), default="steps", help="of the curves")
    parser.add_argument("--out", type=Path, metavar="DIR", help="where to write the report (for a sweep: DIR/report)")
    parser.add_argument("--json", action="store_true", help="print one JSON object and nothing else")
    files = parser.add_argument_group("Score files in another form")
    words: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    files.add_argument(
        "--columns", metavar="NAME=COLUMN", help="which is the score, variant, game, seed or step", **words
    )
    files.add_argument(
        "--supply", metavar="NAME=VALUE", help="what a file lacks; also {file}, {folder} or {row}", **words
    )
    files.add_argument(
        "--last-episodes", metavar="N", help="rows are episodes, and a run scores the mean of its last N"
    )
    files.add_argument(
        "--normalized",
        nargs="*",
        action="extend",
        type=Path,
        metavar="SCORES",
        help="these score files, or with none named all, are already human-normalized",
    )
    files.add_argument("--raw", action="store_true", help="take scores as raw even if they look human-normalized")


def run(options: argparse.Namespace) -> None:
    from rainbow.runs.finding import MANIFEST
    from rainbow.runs.folder import evaluation_name
    from rainbow.study.report.page import to_text, write_report
    from rainbow.study.scores.comparison import Comparison
    from rainbow.study.scores.results import Selection, gather
    from rainbow.study.scores.score_file import read_mapping

    inputs, out = list(dict.fromkeys(options.inputs + (options.normalized or []))), options.out
    if not inputs:
        raise BadInput("name a run, a folder of runs or a score file to compare")
    step = None if options.step is None else read_count("step", options.step, least=1)
    selection = Selection(
        options.best, step, None if options.evaluation is None else evaluation_name(options.evaluation)
    )
    if out and out.exists() and not out.is_dir():
        raise BadInput(f"--out must be a folder, and {out} is a file")
    if out is None and not options.json and len(inputs) == 1 and (inputs[0] / MANIFEST).exists():
        out = inputs[0] / (f"report-{selection.evaluation}" if selection.evaluation else "report")
    mapping = read_mapping(options.columns, options.supply, options.last_episodes)
    mapping = replace(mapping, normalized=_normalized_files(options), raw=options.raw)
    gathered = gather(inputs, selection, mapping)
    if options.baselines:
        _measure_baselines(gathered.results)
    comparison = Comparison(gathered, options.against, selection, options.published)
    if not options.json:
        print(to_text(comparison), end="\n\n", flush=True)
    page = write_report(comparison, out, inputs, options.x_axis) if out else None
    if options.json:
        print(json.dumps(comparison.to_json()))
    else:
        print(f"Report: {page}" if page else "--out DIR writes a report with figures.")


def _normalized_files(options: argparse.Namespace) -> tuple[Path, ...]:
    if options.normalized is None:
        return ()
    files = options.normalized or [path for path in options.inputs if not path.is_dir()]
    if not files or any(path.is_dir() for path in files):
        raise BadInput("--normalized is for score files; the scores in a run's folder are raw")
    return tuple(files)


def _measure_baselines(results: list["Result"]) -> None:
    from rainbow.study.missing_baselines import add_baselines

    for each in results:
        env, wrappers = each.config.env if each.config else "", each.protocol.get("wrappers")
        if (":" in env or wrappers) and not each.baselines:  # a stored file must not choose what code runs
            raise BadInput(
                f"{each.origin} names code, which compare never imports; rainbow evaluate --save NAME takes "
                "--env and --wrappers, and measures the baselines"
            )
    with redirect_stdout(sys.stderr):
        add_baselines([(each.folder, each.recorded_protocol) for each in results if each.folder], print)
