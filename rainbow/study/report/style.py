"""How figures look: at the size that a paper prints them, and with a colour and a dash pattern for each variant."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from rainbow.study.scores.comparison import Comparison

STYLE = {
    "text.parse_math": False,  # a name with two dollar signs is still a name
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 8,
    "axes.titlepad": 3,
    "axes.linewidth": 0.6,
    "figure.labelsize": 8,
    "font.size": 7,
    "lines.linewidth": 1.1,
    "xtick.major.size": 2,
    "ytick.major.size": 2,
    "xtick.major.pad": 2,
    "ytick.major.pad": 2,
    "pdf.fonttype": 42,
}
COLUMN_INCHES, PAGE_INCHES = 3.25, 6.75
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")  # Okabe and Ito's
_DASHES = ("-", (0, (4, 1)), (0, (1, 1)), (0, (4, 1, 1, 1)), (0, (2, 2)))  # 5 and 6 make 30 different pairs
_LEGEND_ROW_INCHES = 0.14
_CHARACTER_INCHES = 0.06

Legend = dict[str, dict[str, Any]]  # label → the keywords of its line


def line_style(comparison: Comparison, variant: str) -> dict[str, Any]:
    if variant == comparison.baseline and len(comparison.variants) > 1:
        return {"color": "black", "linestyle": "-"}
    return nth_style(comparison.variants.index(variant))


def nth_style(index: int) -> dict[str, Any]:
    return {"color": _COLOURS[index % len(_COLOURS)], "linestyle": _DASHES[index % len(_DASHES)]}


def variants_legend(comparison: Comparison) -> Legend:
    return {name: line_style(comparison, name) for name in comparison.variants}


def panels(rows: int, columns: int, width: float, height: float, legend: Legend) -> tuple[Figure, np.ndarray]:
    """`height` is that of the panels. The legend goes above them, in as many columns as fit."""
    entry_inches = 0.45 + _CHARACTER_INCHES * max(map(len, legend), default=0)
    per_row = max(1, int(width / entry_inches))
    figure = Figure((width, height + _LEGEND_ROW_INCHES * -(-len(legend) // per_row)), layout="constrained")
    if legend:
        lines = [Line2D([], [], **style) for style in legend.values()]
        labels = [f" {name}" for name in legend]  # Matplotlib hides a label that starts with _
        spacing = {"columnspacing": 1, "handletextpad": 0.2, "labelspacing": 0.3}
        figure.legend(lines, labels, loc="outside upper center", ncols=per_row, frameon=False, **spacing)
    return figure, figure.subplots(rows, columns, squeeze=False)
