"""A comparison's figures. Each variant has one colour in all of them."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from rainbow.envs.published import published_scores
from rainbow.study import statistics
from rainbow.study.comparison import Comparison
from rainbow.study.results import Curve, Result
from rainbow.study.statistics import Estimate

STYLE = {
    "text.parse_math": False,  # a name with two dollar signs is still a name
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "pdf.fonttype": 42,
}
_COLOURS = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
    "#7A4FA3",
    "#8C6D31",
)  # Okabe and Ito's six first
_BASELINE_COLOUR = "#555555"
_WIDTH_INCHES = 9
_PROFILE_POINTS = 60


class Plot(NamedTuple):
    name: str
    title: str
    caption: str
    figure: Figure


def make_plots(comparison: Comparison) -> Iterator[Plot]:
    """Those that the results have the data for. Call this, and save the figures, under `STYLE`."""
    if comparison.normalized_games:
        caption = "0 is random play and 1 the human tester. Bars are 95% stratified bootstrap intervals."
        yield Plot("aggregates", "Aggregate scores", caption, _aggregates(comparison))
    if any(each.probability_of_improvement.value is not None for each in comparison.differences.values()):
        caption = "The dashed line is no difference. Bars are 95% stratified bootstrap intervals."
        yield Plot("differences", f"Against {comparison.baseline}", caption, _differences(comparison))
    if games := [game for game in comparison.games if any(e.config and e.game == game for e in comparison.results)]:
        caption = "Lines are means over seeds, and bands run from the lowest seed to the highest. Dotted: random play."
        yield Plot("curves", "Learning curves", caption, _curves(comparison, games, with_spread=False))
        if any(each.config and each.config.priority for each in comparison.results):
            caption = "The effective sample size of the sampled priorities is 1 when replay is uniform."
            yield Plot("priorities", "Priority spread beside the scores", caption, _curves(comparison, games, True))
    if comparison.normalized_games:
        caption = "The share of runs above each score, with 95% bands. A curve that is higher everywhere is better."
        yield Plot("profile", "Performance profile", caption, _profile(comparison))


def _aggregates(comparison: Comparison) -> Figure:
    titles = {"iqm": "IQM", "median": "median", "mean": "mean"}
    columns = {
        f"{title}, human-normalized": ({name: each[key] for name, each in comparison.aggregates.items()}, None)
        for key, title in titles.items()
    }
    return _intervals(comparison, dict(columns))


def _differences(comparison: Comparison) -> Figure:
    differences, columns = comparison.differences.items(), {}
    if comparison.normalized_games:
        columns["IQM difference, human-normalized"] = {name: each.iqm for name, each in differences}, 0.0
    columns["probability of improvement"] = {name: each.probability_of_improvement for name, each in differences}, 0.5
    return _intervals(comparison, dict(columns))


def _intervals(comparison: Comparison, columns: dict[str, tuple[dict[str, Estimate], float | None]]) -> Figure:
    """`columns` maps an axis label to each variant's estimate, and to the value that means no difference."""
    names = list(next(iter(columns.values()))[0])
    figure, (row,) = _grid(1, len(columns), height=0.9 + 0.35 * len(names))
    for axes, (label, (estimates, neutral)) in zip(row, columns.items(), strict=True):
        axes.use_sticky_edges = False
        for position, (name, (value, low, high)) in enumerate(estimates.items()):
            if low is not None and high is not None:
                axes.barh(position, high - low, 0.55, left=low, color=_colour(comparison, name), alpha=0.45)
            axes.plot(value or 0.0, position, "|", color=_colour(comparison, name), markersize=16, markeredgewidth=2.5)
        if neutral is not None:
            axes.axvline(neutral, color="black", linestyle="--", linewidth=0.8)
        axes.set_yticks(range(len(names)), names if axes is row[0] else [""] * len(names))
        axes.set(xlabel=label, ylim=(len(names) - 0.5, -0.5))
        axes.xaxis.set_major_locator(MaxNLocator(5))
    return figure


def _curves(comparison: Comparison, games: list[str], with_spread: bool) -> Figure:
    """A panel a game; `with_spread` puts its priorities in a panel below."""
    columns, panels = min(len(games), 3 if len(games) < 10 else 4), 1 + with_spread
    rows = math.ceil(len(games) / columns) * panels
    figure, grid = _grid(rows, columns, height=0.5 + (2.3 if columns > 1 else 3.2) * rows)
    for index, game in enumerate(games):
        scores, *below = grid[index // columns * panels :][:panels, index % columns]
        _draw_curves(scores, comparison, game, lambda each: each.scores_along)
        scores.set(title=game, ylabel="evaluation score (raw)")
        if reference := published_scores().get(game):
            scores.axhline(reference.random, color="black", linestyle=":", linewidth=0.8)
        for axes in below:
            _draw_curves(axes, comparison, game, lambda each: each.priority_spread)
            axes.set(ylabel="effective sample size (share)", ylim=(0, 1.05))
    for axes in grid.flat:
        axes.set_visible(bool(axes.lines))
    _legend(figure, comparison)
    return figure


def _draw_curves(axes: Axes, comparison: Comparison, game: str, pick: Callable[[Result], Curve]) -> None:
    for variant in comparison.variants:
        curves = [curve for result in comparison.runs[variant, game] if (curve := pick(result))]
        if steps := curves and sorted(set.intersection(*map(set, curves))):
            values, colour = (
                np.array([[curve[step] for step in steps] for curve in curves]),
                _colour(comparison, variant),
            )
            axes.plot(steps, values.mean(0), color=colour, marker="." if len(steps) <= 20 else "")
            axes.fill_between(steps, values.min(0), values.max(0), color=colour, alpha=0.15, linewidth=0)
    axes.set_xlim(left=0)
    axes.set_xlabel("agent steps" + (" (4 frames each)" if game in published_scores() else ""))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _profile(comparison: Comparison) -> Figure:
    samples = {name: comparison.normalized(name) for name in comparison.variants}
    everything = np.concatenate([runs for sample in samples.values() for runs in sample])
    low, high = np.quantile(everything, [0.01, 0.98], method="nearest")  # a few outliers would squash the rest
    margin = 0.05 * (high - low) or 0.05
    thresholds = np.linspace(low - margin, high + margin, _PROFILE_POINTS)
    figure, ((axes,),) = _grid(1, 1, height=3.5)
    for name, sample in samples.items():
        shares, draws = statistics.bootstrap(partial(statistics.share_above, thresholds), sample, name, resamples=1000)
        axes.plot(thresholds, shares, color=_colour(comparison, name))
        if draws is not None:
            band = np.percentile(draws, [2.5, 97.5], axis=-1)
            axes.fill_between(thresholds, *band, color=_colour(comparison, name), alpha=0.15, linewidth=0)
    axes.set(xlabel="human-normalized score τ", ylabel="share of runs above τ", ylim=(0, 1.02))
    _legend(figure, comparison)
    return figure


def _grid(rows: int, columns: int, height: float) -> tuple[Figure, np.ndarray]:
    figure = Figure((_WIDTH_INCHES, height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def _legend(figure: Figure, comparison: Comparison) -> None:
    lines = [Line2D([], [], color=_colour(comparison, name)) for name in comparison.variants]
    labels = [f" {name}" for name in comparison.variants]  # Matplotlib hides a label that starts with _
    figure.legend(lines, labels, loc="outside upper center", ncols=min(5, len(lines)), frameon=False)


def _colour(comparison: Comparison, variant: str) -> str:
    is_baseline = variant == comparison.baseline and len(comparison.variants) > 1
    return _BASELINE_COLOUR if is_baseline else _COLOURS[comparison.variants.index(variant) % len(_COLOURS)]
