"""A comparison as text, and as a folder with one self-contained HTML page, the figures and the tables."""

import base64
import io
import json
import warnings
from pathlib import Path

import jinja2

from rainbow.settings.field import flag_name
from rainbow.settings.files import toml_value
from rainbow.study.report.report_folder import PAGE, SUMMARY, write_files
from rainbow.study.report.tables import curves_table, make_tables, runs_table
from rainbow.study.scores import statistics
from rainbow.study.scores.comparison import Comparison
from rainbow.study.scores.curves import Curve, read_curves

_DOTS_PER_INCH = 200


def to_text(comparison: Comparison) -> str:
    sections = ["\n".join(comparison.verdicts), *(table.to_text() for table in make_tables(comparison))]
    sections += ["\n  ".join(["Left out", *comparison.left_out])] if comparison.left_out else []
    return "\n\n".join(filter(None, [*sections, "\n".join(_protocols(comparison) + comparison.notes)]))


def write_report(comparison: Comparison, out: Path, inputs: list[Path], x_unit: str) -> Path:
    tables, curves = make_tables(comparison), read_curves(comparison)
    files: dict[str, str | bytes] = {SUMMARY: json.dumps(comparison.to_json(), indent=2) + "\n"}
    files["runs.csv"] = runs_table(comparison).to_csv()
    for table in tables:
        files |= {f"{table.name}.csv": table.to_csv(), f"{table.name}.tex": table.to_latex()}
    files |= {"curves.csv": curves_table(curves).to_csv()} if curves else {}
    plots = _draw(comparison, curves, x_unit, files)
    template = Path(__file__).with_name(PAGE).read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    files[PAGE] = environment.from_string(template).render(
        comparison=comparison, tables=tables, plots=plots, protocols=_protocols(comparison), statistics=statistics
    )
    write_files(out, {name: data.encode() if isinstance(data, str) else data for name, data in files.items()}, inputs)
    return out / PAGE


def _draw(
    comparison: Comparison, curves: list[Curve], x_unit: str, files: dict[str, str | bytes]
) -> list[dict[str, str]]:
    """Adds the figures to `files`, and returns what the page needs of each."""
    import matplotlib

    from rainbow.study.report.figures import make_plots
    from rainbow.study.report.style import STYLE

    plots = []
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")  # the tables show a name that the font cannot
        for plot in make_plots(comparison, curves, x_unit):
            png, pdf = io.BytesIO(), io.BytesIO()
            plot.figure.savefig(png, format="png", dpi=_DOTS_PER_INCH)
            plot.figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
            files |= {f"{plot.name}.png": png.getvalue(), f"{plot.name}.pdf": pdf.getvalue()}
            files |= {f"{plot.name}.csv": plot.points.to_csv()} if plot.points else {}
            shown = {"png": base64.b64encode(png.getvalue()).decode(), "rem": f"{9 * plot.figure.get_figwidth():.0f}"}
            plots.append({"title": plot.title, "caption": plot.caption} | shown)
    return plots


def _protocols(comparison: Comparison) -> list[str]:
    lines = []
    for env in sorted({each.config.env for each in comparison.results if each.config}):
        runs = [each for each in comparison.results if each.config and each.config.env == env]
        fewest, most = min(each.episodes for each in runs), max(each.episodes for each in runs)
        rules = ", ".join(f"{flag_name(name)} {toml_value(value)}" for name, value in runs[0].protocol.items())
        count = str(most) if fewest == most else f"{fewest} to {most}"
        lines.append(
            f"Protocol{f' for {env}' if env else ''}: {rules}; a run's score is the mean of {count} episode(s)."
        )
    if any(each.config and each.game not in comparison.baselines for each in comparison.results):
        lines.append("Some games have no measured baselines: --baselines measures random play and the held actions.")
    return lines
