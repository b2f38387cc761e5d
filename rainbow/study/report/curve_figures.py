"""Figures of curves, with a panel for each game."""

import math
from collections import defaultdict
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from rainbow.envs.published import published_scores
from rainbow.study.report.style import COLUMN_INCHES, PAGE_INCHES, line_style, panels, variants_legend
from rainbow.study.scores.comparison import Comparison
from rainbow.study.scores.curves import Curve

_Y_LABELS = {"evaluation": "evaluation score", "training": "training score", "priority_ess": "effective sample size"}
_X_LABELS = {"steps": "agent steps", "frames": "frames", "hours": "hours of training"}
_BASELINE_STYLES: dict[str, dict[str, Any]] = {
    "random play": {"color": "#888888", "linestyle": ":", "linewidth": 0.8},
    "best held action": {"color": "#888888", "linestyle": (0, (6, 3)), "linewidth": 0.8},
}
_MOST_IN_A_COLUMN = 3
_MOST_PAIRS = 4
_PAGE_HEIGHT_INCHES = 8.6
_LEAST_ROW_INCHES = 0.85
_FEW_POINTS = 12


def draw_games(comparison: Comparison, curves: list[Curve], kind: str, x_unit: str) -> Figure:
    """A few games fit one column of a paper, and up to 60 a page. A few games' priorities go under their scores."""
    games = sorted({each.game for each in curves if each.kind == kind})
    if kind == "priority_ess" and len(games) <= _MOST_PAIRS:
        cells, columns = [(each, game) for each in (_score_kind(curves), kind) for game in games], len(games)
    else:
        cells = [(kind, game) for game in games]
        columns = 1 if len(games) <= _MOST_IN_A_COLUMN else min(6, math.ceil(len(games) ** 0.47))
    rows, width = math.ceil(len(cells) / columns), PAGE_INCHES if columns > 1 else COLUMN_INCHES
    row_inches = max(_LEAST_ROW_INCHES, min(1.6, 0.8 * width / columns, _PAGE_HEIGHT_INCHES / rows))
    baselines = {game: _baselines(comparison, game) for each, game in cells if each != "priority_ess"}
    legend = variants_legend(comparison) | {
        name: _BASELINE_STYLES[name] for each in baselines.values() for name in each
    }
    figure, grid = panels(rows, columns, width, 0.3 + rows * row_inches, legend)

    by_cell = defaultdict(list)
    for curve in curves:
        by_cell[curve.kind, curve.game].append(curve)
    is_dense = columns > 4
    has_one_length = len({getattr(each, x_unit)[-1] for each in curves if each.kind == kind}) == 1
    for index, (axes, (cell_kind, game)) in enumerate(zip(grid.flat, cells, strict=False)):
        for curve in by_cell[cell_kind, game]:
            _draw_curve(axes, curve, getattr(curve, x_unit), line_style(comparison, curve.variant))
        if cell_kind == "priority_ess":
            axes.set_ylim(0, 1.05)
        else:
            for name, score in baselines[game].items():
                axes.axhline(score, **_BASELINE_STYLES[name])
        # A fixed place spares the layout a pass over every label.
        axes.set_title(game, y=1, fontsize=6.5 if is_dense else 8)
        axes.tick_params(labelbottom=not has_one_length or index + columns >= len(cells))
        axes.set_xlim(left=0)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(3 if is_dense else 4, steps=[1, 2, 2.5, 5, 10]))
            axis.set_major_formatter(FuncFormatter(_short_number))
    for axes in grid.flat[len(cells) :]:
        axes.remove()
    figure.supxlabel(_X_LABELS[x_unit])
    if cells[0][0] == kind:
        figure.supylabel(_Y_LABELS[kind])
    else:
        grid[0, 0].set_ylabel(_Y_LABELS[cells[0][0]])
        grid[1, 0].set_ylabel(_Y_LABELS[kind])
    return figure


def _score_kind(curves: list[Curve]) -> str:
    """Runs that are evaluated only at their end have no curve but that of their training episodes."""
    kinds = {each.kind for each in curves if len(each.steps) > 1}
    return "training" if "training" in kinds and "evaluation" not in kinds else "evaluation"


def _draw_curve(axes: Axes, curve: Curve, x: Any, style: dict[str, Any]) -> None:
    axes.plot(x, curve.mean, marker="." if len(x) <= _FEW_POINTS else "", markersize=4, **style)
    axes.fill_between(x, curve.low, curve.high, color=style["color"], alpha=0.13, linewidth=0)


def _baselines(comparison: Comparison, game: str) -> dict[str, float]:
    if measured := comparison.baselines.get(game):
        held = {} if measured["held"] is None else {"best held action": measured["held"]}
        return {"random play": measured["random"]} | held
    return {"random play": published_scores()[game].random} if game in published_scores() else {}


def _short_number(number: float, _position: int) -> str:
    scale, suffix = (1e6, "M") if abs(number) >= 1e6 else (1e3, "k") if abs(number) >= 1e3 else (1, "")
    return f"{number / scale:.8g}{suffix}".replace("-", "−")
