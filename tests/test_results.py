import csv
import json
import tomllib
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from rainbow.envs.published import human_normalized
from rainbow.runs.baseline_file import stored_baselines
from rainbow.runs.folder import RunFolder
from rainbow.runs.records import read_lines
from rainbow.settings.presets import preset_settings

RESULTS = Path(__file__).parents[1] / "results"
STUDY = RESULTS / "atari100k"


def table_rows(heading):
    """The cells of every table row in one section of the results page."""
    page = (RESULTS / "README.md").read_text(encoding="utf-8").replace("\N{MINUS SIGN}", "-")
    lines = page.split(f"## {heading}\n")[1].split("\n## ")[0].splitlines()
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line.startswith("|")]


def last_evaluation(run):
    return read_lines(run / "evaluations.jsonl")[-1]


def test_the_published_runs_give_the_published_tables(tmp_path, command):
    def tables(folder):
        return {path.name: path.read_text(encoding="utf-8") for path in folder.glob("*.tex")}

    command("compare", STUDY, "--baseline", "no-priority", "--published", "der", "drq", "spr", "bbf", "--out", tmp_path)
    assert "games.tex" in tables(tmp_path) and tables(tmp_path) == tables(STUDY / "report")


def test_the_results_page_shows_every_run():
    shown, game = {}, ""
    for row in table_rows("Atari 100k")[2:]:
        game, variant, scores = row[0] or game, row[1].strip("`"), row[2:5]
        shown |= {(game, variant, seed): int(s.replace(",", "")) for seed, s in enumerate(scores, 1) if s}
    runs = csv.DictReader((STUDY / "report" / "runs.csv").read_text(encoding="utf-8").splitlines())
    assert shown == {(run["game"], run["variant"], int(run["seed"])): int(float(run["score"]) + 0.5) for run in runs}


def test_the_results_page_shows_the_measured_baselines():
    measured = json.loads((RESULTS / "baselines.json").read_text())
    rows = table_rows("What no learning scores")[2:]
    shown = {game: (float(random), float(held.split()[0])) for game, random, held in rows}
    assert shown == {game: (round(each["random"], 1), round(each["held"], 1)) for game, each in measured.items()}


@pytest.mark.parametrize(
    ("heading", "study", "average"),
    [
        ("Pong with `fast`", "fast-pong", np.median),
        ("Space Invaders with `fast`", "fast-space-invaders", np.mean),
        ("Breakout with `fast`", "fast-breakout", np.mean),
    ],
)
def test_the_results_page_shows_every_run_of_fast(heading, study, average):
    shown = {row[0].strip("`"): row[1:] for row in table_rows(heading)[2:]}
    assert sum(len(row[:-3]) for row in shown.values()) == len(list(RESULTS.glob(f"{study}/*/*-seed*")))
    for variant, (*scores, middle, random, held) in shown.items():
        runs = sorted(RESULTS.glob(f"{study}/*/fast-{variant}-seed*"))
        means = [last_evaluation(run)["mean"] for run in runs]
        assert scores == [f"{mean:.1f}" for mean in means] and middle == f"**{average(means):.1f}**"
        assert [random, held] == [f"{score:.1f}" for score in measured_baselines(runs[0])]


@pytest.mark.parametrize(
    ("study", "preset", "changes"),
    [
        ("fast-pong", "fast", {"steps": 300_000}),
        ("fast-space-invaders", "fast", {}),
        ("fast-breakout", "fast", {}),
        ("fast-100k", "fast-100k", {}),
        ("drq", "drq", {}),
    ],
)
def test_the_published_runs_have_the_presets_values(study, preset, changes):
    values = preset_settings(preset) | changes
    configs = list(RESULTS.glob(f"{study}/*/{preset}-full-seed*/config.toml"))
    assert configs
    for config in configs:
        stored = tomllib.loads(config.read_text(encoding="utf-8"))
        assert {name: stored[name] for name in values} == values


def test_the_results_page_shows_the_run_of_drq():
    (run,) = RESULTS.glob("drq/*/*")
    ((score, _, _, random, held),) = table_rows("`drq` on Road Runner")[2:]
    measured = json.loads((RESULTS / "baselines.json").read_text())["road_runner"]
    assert score == f"**{last_evaluation(run)['mean']:,.0f}**"
    assert [random, held] == [f"{measured[name]:.0f}" for name in ("random", "held")]


def five_game_score(scores):
    return np.mean([np.log1p(10 * max(human_normalized(game, score), 0)) for game, score in scores.items()])


def test_the_results_page_shows_every_run_of_fast_100k():
    *rows, last = table_rows("`fast-100k`")[2:]
    table = (RESULTS.parent / "rainbow" / "study" / "published_methods.csv").read_text(encoding="utf-8")
    published = {row["game"]: row for row in csv.DictReader(table.splitlines())}
    measured = {}
    for game, *cells in rows:
        runs = sorted(RESULTS.glob(f"fast-100k/{game}/*"))
        means = [last_evaluation(run)["mean"] for run in runs]
        others = [float(published[game][method]) for method in ("der", "drq", "spr")]
        trivial = measured_baselines(runs[0])
        figures = [*means, np.mean(means), *others, *trivial]
        assert [cell.strip("*") for cell in cells] == [f"{figure:,.1f}" for figure in figures]
        measured[game] = means + trivial
    assert 2 * len(measured) == len(list(RESULTS.glob("fast-100k/*/*-seed*")))

    columns = [dict(zip(measured, column, strict=True)) for column in zip(*measured.values(), strict=True)]
    first, second, random, held = map(five_game_score, columns)
    shown = [cell.strip("*") for cell in last[1:4] + last[-2:]]
    assert shown == [f"{score:.2f}" for score in (first, second, (first + second) / 2, random, held)]


def test_the_results_page_shows_every_run_of_the_learning_benchmark():
    games = json.loads((RESULTS / "benchmarks" / "learning.json").read_text())["games"]
    measured = []
    for game, runs in games.items():
        baselines = runs.pop("baselines")
        trivial = [f"{baselines[name]:.1f}" for name in ("random", "held")]
        for trainer, run in runs.items():
            score = dict(run["score_by_minute"])[20]
            speed = [f"{run['steps_per_second']:,}", f"{run['share_of_bare_emulator']:.0%}"]
            measured.append([game, trainer, f"{score:.1f}", *speed, *trivial])
    assert table_rows("Score against CPU time")[2:] == measured


def test_the_results_page_shows_every_early_evaluation():
    shown = {row[0]: row[1:] for row in table_rows("The first frames of `paper`")}
    logs = list(RESULTS.glob("paper-early/*/*/evaluations.jsonl"))
    measured = json.loads((RESULTS / "baselines.json").read_text())
    assert logs
    for log in logs:
        lines = read_lines(log)
        game = lines[0]["game"]
        *scores, random, held = shown[game]
        assert [cell for cell in scores if cell] == [f"{line['mean']:.1f}" for line in lines]
        assert [random, held] == [f"{measured[game][name]:.1f}" for name in ("random", "held")]


def test_the_results_page_shows_the_shipped_policys_scores():
    played = [json.loads(path.read_text()) for path in sorted(RESULTS.glob("space_invaders*.json"))]
    measured = json.loads((RESULTS / "baselines.json").read_text())
    trivial = [measured["space_invaders"], measured["space_invaders, sticky"]]
    figures = [[each["mean"], each["std"], b["random"], b["held"]] for each, b in zip(played, trivial, strict=True)]
    assert [row[1:] for row in table_rows("The shipped policy")[2:]] == [[f"{x:.1f}" for x in row] for row in figures]


def test_the_results_page_shows_every_evaluation_of_the_shipped_policys_run():
    page = (RESULTS / "README.md").read_text(encoding="utf-8")
    lines = read_lines(RESULTS / "fast-long" / "evaluations.jsonl")
    assert lines
    for line in lines:
        assert f"{line['mean']:.1f} at step {line['step'] / 1e6}M" in page


def late_training_score(run):
    """The mean score of the training games that ended after step 1M."""
    lines = pairwise(read_lines(run / "metrics.jsonl"))
    late = [(line["score"], line["games"] - before["games"]) for before, line in lines if before["step"] >= 1_000_000]
    return np.average([score for score, _ in late], weights=[games for _, games in late])


def measured_baselines(run):
    baselines = stored_baselines(RunFolder(run), last_evaluation(run)["protocol"])
    return [baselines["random"], baselines["held"]]


@pytest.mark.parametrize("game", ["Breakout", "SpaceInvaders"])
def test_the_results_page_shows_every_minatar_run(game):
    (row,) = [row for row in table_rows("MinAtar") if row[0] == game]
    runs = sorted(RESULTS.glob(f"minatar/MinAtar_{game}-v0/*"))
    training = [late_training_score(run) for run in runs]
    assert row[1] == ", ".join(f"{score:.1f}" for score in training)
    assert row[2] == f"**{np.mean(training):.1f}**"
    assert row[4] == ", ".join(f"{last_evaluation(run)['mean']:.1f}" for run in runs)
    assert row[5:] == [f"{score:.1f}" for score in measured_baselines(runs[0])]


@pytest.mark.parametrize("study", ["taxi", "lava", "lava-first-try"])
def test_the_results_page_shows_every_run_with_masks_or_lava(study):
    (row,) = [row for row in table_rows("Taxi and MiniGrid") if row[0] == f"[{study}]({study})"]
    runs = sorted(RESULTS.glob(f"{study}/*/*"))
    assert row[2] == ", ".join(f"{last_evaluation(run)['mean']:.2f}" for run in runs)
    assert row[3:] == [f"{score:.2f}" for score in measured_baselines(runs[0])]
