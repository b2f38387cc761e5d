"""A comparison's tables, and their forms as text, CSV and LaTeX."""

import csv
import io
import re
from collections.abc import Callable
from statistics import fmean
from typing import NamedTuple

from rainbow.data.tables import FORMULA_START
from rainbow.envs.published import published_scores
from rainbow.runs.scoring import score_text
from rainbow.settings.field import flag_name
from rainbow.settings.files import toml_value
from rainbow.study.report.latex import latex_text
from rainbow.study.scores.comparison import Comparison
from rainbow.study.scores.curves import Curve
from rainbow.study.scores.published_methods import CREDITS, USUAL_RULES, aggregates_of_means
from rainbow.study.scores.results import AGENT_SETTINGS, agent_settings
from rainbow.study.scores.statistics import Estimate

_PUBLISHED_AGENTS = {
    100_000: ("data_efficient_100k", "van Hasselt 2019"),
    50_000_000: ("rainbow_200m", "Hessel 2018, best snapshot"),
}


class Cell(NamedTuple):
    """What a reader sees, and the numbers behind it, which get columns of their own in CSV."""

    text: str
    numbers: dict[str, float | None]


class Table(NamedTuple):
    name: str
    title: str
    header: list[str]
    rows: list[list[str | Cell]]

    @property
    def texts(self) -> list[list[str]]:
        return [[cell if isinstance(cell, str) else cell.text for cell in row] for row in self.rows]

    def to_text(self) -> str:
        lines = [self.header, *self.texts]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join([self.title, *("  " + "  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)])

    def to_csv(self) -> str:
        output = io.StringIO()
        writer = csv.writer(output, lineterminator="\n")
        writer.writerow(
            _inert(f"{title} {part}".strip())
            for title, cell in zip(self.header, self.rows[0], strict=True)
            for part in ([""] if isinstance(cell, str) else cell.numbers)
        )
        for row in self.rows:
            groups = ([_inert(cell)] if isinstance(cell, str) else map(_rounded, cell.numbers.values()) for cell in row)
            writer.writerow(value for group in groups for value in group)
        return output.getvalue()

    def to_latex(self) -> str:
        def line(cells: list[str]) -> str:
            return " & ".join(map(latex_text, cells)) + r" \\"

        start = r"\begin{tabular}{l" + "r" * (len(self.header) - 1) + "}"
        body = [r"\hline", line(self.header), r"\hline", *map(line, self.texts), r"\hline"]
        return "\n".join([start, *body, r"\end{tabular}", ""])


def make_tables(comparison: Comparison) -> list[Table]:
    tables = [
        make(comparison) for make in (_aggregates, _differences, _raw_differences, _games, _published, _grid, _settings)
    ]
    return [table for table in tables if table.rows]


def runs_table(comparison: Comparison) -> Table:
    """As CSV, this is a score file."""
    rows: list = [[each.variant, each.game, each.seed, Cell("", {"": each.score})] for each in comparison.results]
    return Table("scores", "", ["variant", "game", "seed", "score"], rows)


def curves_table(curves: list[Curve]) -> Table:
    header = ["curve", "game", "variant", "runs", "step", "frames", "hours", "mean", "low", "high"]
    rows: list = [
        [each.kind, each.game, each.variant, str(each.runs), *map(_rounded, point)]
        for each in curves
        for point in zip(each.steps, each.frames, each.hours, each.mean, each.low, each.high, strict=True)
    ]
    return Table("curves", "", header, rows)


def _aggregates(comparison: Comparison) -> Table:
    games = len(comparison.normalized_games)
    rows: list = [[name, *map(_interval, figures.values())] for name, figures in comparison.aggregates.items()]
    title = f"Human-normalized score over {games} game(s){_about_intervals(rows)}"
    return Table("aggregates", title, ["variant", "IQM", "median", "mean"], rows if games else [])


def _differences(comparison: Comparison) -> Table:
    rows: list = [
        [name, _interval(difference.iqm), _interval(difference.probability_of_improvement)]
        for name, difference in comparison.differences.items()
        if difference.probability_of_improvement.value is not None
    ]
    header = ["variant", "IQM difference", "probability of improvement"]
    return Table("differences", f"Against {comparison.baseline}{_about_intervals(rows)}", header, rows)


def _raw_differences(comparison: Comparison) -> Table:
    rows: list = [
        [name, game, _interval(estimate, score_text)]
        for name, by_game in comparison.raw_differences.items()
        for game, estimate in by_game.items()
    ]
    title = f"Mean raw score, less that of {comparison.baseline}{_about_intervals([row[1:] for row in rows])}"
    return Table("raw-differences", title, ["variant", "game", "difference"], rows)


def _games(comparison: Comparison) -> Table:
    references = {"random": "random", "human": "human"}
    protocols = [each.protocol for each in comparison.results if each.game in published_scores()]
    for steps, (name, title) in _PUBLISHED_AGENTS.items():
        if protocols and all(each.items() >= (USUAL_RULES | {"steps": steps}).items() for each in protocols):
            references[name] = title
    measured = {"random": "random, measured", "held": "best held action"} if comparison.baselines else {}
    rows = []
    for game in comparison.games:
        row: list[str | Cell] = [game]
        for variant in comparison.variants:
            scores = comparison.scores(variant, game)
            mean, spread = scores.mean() if len(scores) else None, scores.std(ddof=1) if len(scores) > 1 else None
            text = _score(mean) + ("" if spread is None else f" ± {_score(spread)}") + f" ({len(scores)})"
            row.append(Cell(text, {"mean": mean, "sd": spread, "runs": len(scores)}))
        known = [getattr(published_scores().get(game), name, None) for name in references]
        known += [comparison.baselines.get(game, {}).get(name) for name in measured]
        rows.append(row + [Cell(_score(score), {"": score}) for score in known])
    title = f"Raw score of the {comparison.selection.describe()}: mean ± sd (runs)"
    return Table("games", title, ["game", *comparison.variants, *references.values(), *measured.values()], rows)


def _published(comparison: Comparison) -> Table:
    games = list(next(iter(comparison.published.values()), {}))
    ours = [{game: comparison.scores(name, game).mean() for game in games} for name in comparison.variants]
    columns = [*ours, *comparison.published.values()]
    rows: list = [[game, *(Cell(_score(means[game]), {"": means[game]}) for means in columns)] for game in games]
    for name in ("median", "mean") if games else ():
        values = [aggregates_of_means(means)[name] for means in columns]
        rows.append([f"{name}, human-normalized", *(Cell(f"{value:.3f}", {"": value}) for value in values)])
    header = ["game", *comparison.variants, *(CREDITS[name] for name in comparison.published)]
    return Table("published", f"Beside published means, on the {len(games)} game(s) in common", header, rows)


def _grid(comparison: Comparison) -> Table:
    measures, rows = comparison.measures(), []
    for axis in comparison.axes if measures else []:
        for value, variants in axis.variants.items():
            row: list[str | Cell] = [axis.setting, value]
            for by_variant in measures.values():
                scores = [by_variant[name] for name in variants]
                mean, low, high = fmean(scores), min(scores), max(scores)
                text = f"{_score(mean)} ({_score(low)} to {_score(high)})"
                row.append(Cell(text, {"mean": mean, "lowest": low, "highest": high}))
            rows.append(row)
    title = "Score against each setting: mean over the variants with that value (lowest to highest)"
    return Table("grid", title, ["setting", "value", *measures], rows)


def _settings(comparison: Comparison) -> Table:
    settings = {each.variant: agent_settings(each) for each in comparison.results if each.config}
    variants = [name for name in comparison.variants if name in settings]
    rows: list = [
        [flag_name(name), *(toml_value(settings[variant][name]).strip('"') for variant in variants)]
        for name in AGENT_SETTINGS
        if len({each[name] for each in settings.values()}) > 1
    ]
    return Table("settings", "Settings that differ", ["setting", *variants], rows)


def _interval(estimate: Estimate, show: Callable[[float], str] = "{:.3f}".format) -> Cell:
    value, low, high = estimate
    text = (
        "-" if value is None else show(value) + ("" if low is None or high is None else f" [{show(low)}, {show(high)}]")
    )
    return Cell(text, {"": value, "low": low, "high": high})


def _about_intervals(rows: list) -> str:
    has_any = any(cell.numbers["low"] is not None for _, *cells in rows for cell in cells)
    return ", with 95% intervals" if has_any else ""


def _score(score: float | None) -> str:
    return "-" if score is None else score_text(score)


def _rounded(number: float | None) -> str:
    return "" if number is None else f"{number:.10g}"


def _inert(text: str) -> str:
    """A spreadsheet would run a name that starts like a formula. Reading a score file takes the quote off again."""
    is_formula = FORMULA_START.match(text) and not re.fullmatch(r"-[\d.]+(e[+-]\d+)?", text)
    return f"'{text}" if is_formula else text
