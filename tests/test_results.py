import csv
import json
from pathlib import Path

RESULTS = Path(__file__).parents[1] / "results"
STUDY = RESULTS / "atari100k"


def table_rows(heading):
    """The cells of every table row in one section of the results page."""
    page = (RESULTS / "README.md").read_text(encoding="utf-8").replace("\N{MINUS SIGN}", "-")
    lines = page.split(f"## {heading}\n")[1].split("\n## ")[0].splitlines()
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line.startswith("|")]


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


def test_the_results_page_shows_every_early_evaluation():
    shown = {row[0]: row[1:] for row in table_rows("The first frames of `paper`")}
    logs = list(RESULTS.glob("paper-early/*/*/evaluations.jsonl"))
    assert logs
    for log in logs:
        lines = [json.loads(line) for line in log.read_text().splitlines()]
        assert [cell for cell in shown[lines[0]["game"]] if cell] == [f"{line['mean']:.1f}" for line in lines]


def test_the_results_page_shows_the_shipped_policys_scores():
    played = [json.loads(path.read_text()) for path in sorted(RESULTS.glob("space_invaders*.json"))]
    figures = [[each["mean"], each["std"], each["baselines"]["random"], each["baselines"]["held"]] for each in played]
    assert [row[1:] for row in table_rows("The shipped policy")[2:]] == [[f"{x:.1f}" for x in row] for row in figures]
