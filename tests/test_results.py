import csv
from pathlib import Path

RESULTS = Path(__file__).parents[1] / "results"
STUDY = RESULTS / "atari100k"


def test_the_published_runs_give_the_published_tables(tmp_path, command):
    def tables(folder):
        return {path.name: path.read_text(encoding="utf-8") for path in folder.glob("*.tex")}

    command("compare", STUDY, "--baseline", "no-priority", "--out", tmp_path)
    assert "games.tex" in tables(tmp_path) and tables(tmp_path) == tables(STUDY / "report")


def test_the_results_page_shows_every_run():
    shown, game = {}, ""
    for line in (RESULTS / "README.md").read_text(encoding="utf-8").splitlines():
        if line.startswith("|") and "`" in line:
            named, variant, *scores = (cell.strip(" `") for cell in line.split("|")[1:6])
            game = named or game
            shown |= {(game, variant, seed): int(s.replace(",", "")) for seed, s in enumerate(scores, 1) if s}
    runs = csv.DictReader((STUDY / "report" / "runs.csv").read_text(encoding="utf-8").splitlines())
    assert shown == {(run["game"], run["variant"], int(run["seed"])): int(float(run["score"]) + 0.5) for run in runs}
