"""`rainbow plot`: each run's own curves, with a row of panels for each task."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from rainbow.archive import check_destination, replacing
from rainbow.errors import BadInput
from rainbow.runs.finding import find_runs
from rainbow.runs.folder import RunFolder
from rainbow.runs.records import Record
from rainbow.settings.variants import variant_name
from rainbow.study.report.style import STYLE, nth_style, panels

BANDS = "A line is one run, and its band spans the log's lines that each point is the mean of. Dots are evaluations."
_PANELS = {"score": "score", "loss": "loss", "q_mean": "mean Q-value"}
_MARK = "Drawn by rainbow plot"
_MARK_KEYS = {".png": "Software", ".pdf": "Creator", ".svg": "Creator"}
_POINTS = 60
_MOST_RUNS, _MOST_TASKS = 1000, 60
_MOST_NAMED_RUNS = 6  # beyond that, a variant's seeds share a colour


def plot(folders: list[Path], out: Path) -> None:
    if (suffix := out.suffix.lower()) not in _MARK_KEYS:
        raise BadInput(f"a plot's name must end in .png, .pdf or .svg, not {out.name!r}")
    found = {run.path.resolve(): run for folder in folders for run in find_runs(folder)}
    check_destination(out, _MARK.encode())
    runs = [(RunFolder(run.path), run.config) for run in found.values() if run.config]
    if not (runs := [(folder, config) for folder, config in runs if folder.last_metrics(2)]):
        raise BadInput("no run there has logged anything yet")
    tasks = sorted({config.flavour for _, config in runs})
    if len(runs) > _MOST_RUNS or len(tasks) > _MOST_TASKS:
        raise BadInput(f"a plot takes up to {_MOST_RUNS:,} runs and {_MOST_TASKS} tasks; rainbow compare takes more")
    names = [f"{config.preset} {variant_name(config)}" for _, config in runs]
    if len(runs) <= _MOST_NAMED_RUNS:
        names = [f"{name}, seed {config.seed}" for name, (_, config) in zip(names, runs, strict=True)]
        if len({(name, config.flavour) for name, (_, config) in zip(names, runs, strict=True)}) < len(runs):
            names = [str(folder.path) for folder, _ in runs]
    styles = {name: nth_style(index) for index, name in enumerate(dict.fromkeys(names))}

    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        figure, grid = panels(len(tasks), len(_PANELS), 7.5, 0.4 + 1.8 * len(tasks), styles)
        for name, (folder, config) in zip(names, runs, strict=True):
            _draw_run(grid[tasks.index(config.flavour)], folder, styles[name])
        for task, row in zip(tasks, grid, strict=True):
            for axes, title in zip(row, _PANELS.values(), strict=True):
                axes.set(title=f"{task}: {title}", xlabel="steps", xlim=(0, None))
                axes.xaxis.set(major_locator=MaxNLocator(4), major_formatter=EngFormatter(sep=""))
        figure.supxlabel(BANDS, fontsize=7)
        with replacing(out) as partial:
            figure.savefig(partial, dpi=150, metadata={_MARK_KEYS[suffix]: _MARK})


def spans(metrics: list[Record], name: str) -> np.ndarray:
    """[4, points]: for each equal part of the steps so far, its last step, and the mean, least and greatest value."""
    parts = defaultdict(list)
    for line in metrics:
        if line.get(name) is not None:
            parts[-(-line["step"] * _POINTS // metrics[-1]["step"])].append((line["step"], line[name]))
    columns: list[np.ndarray] = [np.array(part).T for part in parts.values()]
    return np.reshape([[steps[-1], each.mean(), each.min(), each.max()] for steps, each in columns], (-1, 4)).T


def _draw_run(row: list[Axes], folder: RunFolder, style: dict[str, Any]) -> None:
    metrics, evaluations = folder.sample_metrics(), folder.read_evaluations()
    for axes, name in zip(row, _PANELS, strict=True):
        steps, mean, low, high = spans(metrics, name)
        axes.plot(steps, mean, marker="_" if len(steps) == 1 else "", **style)
        axes.fill_between(steps, low, high, color=style["color"], alpha=0.15, linewidth=0)
    row[0].scatter([each["step"] for each in evaluations], [each["mean"] for each in evaluations], 8, style["color"])
