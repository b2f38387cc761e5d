"""Which figures a comparison has, and those that sum it up."""

from collections.abc import Iterator
from functools import partial
from statistics import fmean
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rainbow.study.report.curve_figures import draw_games
from rainbow.study.report.style import COLUMN_INCHES, PAGE_INCHES, line_style, panels, variants_legend
from rainbow.study.report.tables import Cell, Table
from rainbow.study.scores import statistics
from rainbow.study.scores.comparison import Comparison
from rainbow.study.scores.curves import Curve
from rainbow.study.scores.statistics import Estimate

_PROFILE_POINTS = 60
_SHORT_NAME = 24  # characters, which leave a column room for its bars
_MOST_GRID_ROWS = 6
_BANDS = "Lines are means over seeds, and bands run from the lowest seed to the highest."


class Plot(NamedTuple):
    name: str
    title: str
    caption: str
    figure: Figure
    points: Table | None = None  # unless another table has them


def make_plots(comparison: Comparison, curves: list[Curve], x_unit: str) -> Iterator[Plot]:
    """Those that the results have the data for. Call this, and save the figures, under `STYLE`."""
    kinds, draw = {each.kind for each in curves}, partial(draw_games, comparison, curves, x_unit=x_unit)
    iqms = [each["iqm"] for each in comparison.aggregates.values()] if comparison.normalized_games else []
    if comparison.normalized_games:
        caption = f"0 is random play and 1 the human tester.{_about_intervals('Bars', iqms)}"
        yield Plot("aggregates", "Aggregate scores", caption, _aggregates(comparison))
    chances = [each.probability_of_improvement for each in comparison.differences.values()]
    if any(each.value is not None for each in chances):
        caption = f"The dashed line is no difference.{_about_intervals('Bars', chances)}"
        yield Plot("differences", f"Against {comparison.baseline}", caption, _differences(comparison))
    if comparison.axes and comparison.measures():
        caption = "Each dot is a variant, and the line is the mean of those with that value."
        yield Plot("grid", "Score against each setting", caption, _along_the_axes(comparison))
    if "evaluation" in kinds:
        yield Plot("curves", "Learning curves", f"Raw scores of evaluations. {_BANDS}", draw("evaluation"))
    if "training" in kinds:
        yield Plot("training", "Training episodes", f"Raw scores while exploring. {_BANDS}", draw("training"))
    if "priority_ess" in kinds and any(each.config and each.config.priority for each in comparison.results):
        caption = "The effective sample size of the sampled priorities is 1 when replay is uniform."
        yield Plot("priorities", "Priority spread", caption, draw("priority_ess"))
    if comparison.normalized_games:
        caption = "The share of runs above each score. A curve that is higher everywhere is better."
        yield Plot("profile", "Performance profile", caption + _about_intervals("Bands", iqms), *_profile(comparison))


def _about_intervals(marks: str, estimates: list[Estimate]) -> str:
    has_any = any(each.low is not None for each in estimates)
    return f" {marks} are 95% stratified bootstrap intervals." if has_any else ""


def _aggregates(comparison: Comparison) -> Figure:
    titles = {"iqm": "IQM", "median": "median", "mean": "mean"}
    rows = {
        f"{title}, human-normalized": ({name: each[key] for name, each in comparison.aggregates.items()}, None)
        for key, title in titles.items()
    }
    return _intervals(comparison, dict(rows))


def _differences(comparison: Comparison) -> Figure:
    differences, rows = comparison.differences.items(), {}
    if comparison.normalized_games:
        rows["IQM difference"] = {name: each.iqm for name, each in differences}, 0.0
    rows["probability of improvement"] = {name: each.probability_of_improvement for name, each in differences}, 0.5
    return _intervals(comparison, dict(rows))


def _intervals(comparison: Comparison, rows: dict[str, tuple[dict[str, Estimate], float | None]]) -> Figure:
    """`rows` maps an axis label to each variant's estimate, and to the value that means no difference."""
    names = list(next(iter(rows.values()))[0])
    width = COLUMN_INCHES if max(map(len, names)) <= _SHORT_NAME else PAGE_INCHES
    figure, grid = panels(len(rows), 1, width, len(rows) * (0.4 + 0.14 * len(names)), legend={})
    for axes, (label, (estimates, neutral)) in zip(grid.flat, rows.items(), strict=True):
        axes.use_sticky_edges = False
        for position, (name, (value, low, high)) in enumerate(estimates.items()):
            colour = line_style(comparison, name)["color"]
            if low is not None and high is not None:
                axes.barh(position, high - low, 0.6, left=low, color=colour, alpha=0.4)
            axes.plot(value or 0.0, position, "|", color=colour, markersize=8, markeredgewidth=1.6)
        if neutral is not None:
            axes.axvline(neutral, color="black", linestyle="--", linewidth=0.6)
        axes.set_yticks(range(len(names)), names)
        axes.set(xlabel=label, ylim=(len(names) - 0.5, -0.5))
        axes.xaxis.set_major_locator(MaxNLocator(4))
    return figure


def _along_the_axes(comparison: Comparison) -> Figure:
    measures, columns = list(comparison.measures().items())[:_MOST_GRID_ROWS], len(comparison.axes)
    figure, grid = panels(len(measures), columns, COLUMN_INCHES if columns <= 2 else PAGE_INCHES, 2 * len(measures), {})
    for row, (measure, by_variant) in zip(grid, measures, strict=True):
        row[0].set_ylabel(measure)
        for axes, axis in zip(row, comparison.axes, strict=True):
            scores = [[by_variant[name] for name in variants] for variants in axis.variants.values()]
            for position, group in enumerate(scores):
                axes.plot([position] * len(group), group, ".", color="#0072B2", alpha=0.6)
            axes.plot(list(map(fmean, scores)), color="black")
            is_crowded = sum(map(len, axis.variants)) > 16
            axes.set_xticks(range(len(scores)), list(axis.variants), rotation=45 if is_crowded else 0)
            axes.set(xlabel=axis.setting, xlim=(-0.4, len(scores) - 0.6))
    return figure


def _profile(comparison: Comparison) -> tuple[Figure, Table]:
    samples = {name: comparison.normalized(name) for name in comparison.variants}
    everything = np.concatenate([runs for sample in samples.values() for runs in sample])
    low, high = np.quantile(everything, [0.01, 0.98], method="nearest")  # a few outliers would squash the rest
    margin = 0.05 * (high - low) or 0.05
    thresholds = np.linspace(low - margin, high + margin, _PROFILE_POINTS)
    figure, ((axes,),) = panels(1, 1, COLUMN_INCHES, 2.1, variants_legend(comparison))
    rows: list = []
    for name, sample in samples.items():
        style = line_style(comparison, name)
        shares, draws = statistics.bootstrap(partial(statistics.share_above, thresholds), sample, name, resamples=1000)
        axes.plot(thresholds, shares, **style)
        band = np.full((2, len(shares)), None)
        if draws is not None:
            band = np.percentile(draws, [2.5, 97.5], axis=-1)
            axes.fill_between(thresholds, *band, color=style["color"], alpha=0.13, linewidth=0)
        for point in zip(thresholds, shares, *band, strict=True):
            rows.append([name, *(Cell("", {"": number}) for number in point)])
    axes.set(xlabel="human-normalized score τ", ylabel="share of runs above τ", ylim=(0, 1.02))
    return figure, Table("profile", "", ["variant", "threshold", "share", "low", "high"], rows)
