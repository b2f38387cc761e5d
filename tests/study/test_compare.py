import csv
import json
import re

import pytest

from rainbow.settings.config import FIELDS, READING, RULES
from rainbow.study.sweeps.folders import write_manifest
from rainbow.study.sweeps.grid import Grid
from tests.other_values import OTHER_VALUES
from tests.runs import contents
from tests.study.builders import write_run, write_scores

NO_INTERVAL = {"low": None, "high": None}


def pong(*normalized):
    return [-20.7 + share * (14.6 + 20.7) for share in normalized]


def freeway(*normalized):
    return [share * 29.6 for share in normalized]


@pytest.fixture
def compare(command):
    return lambda *arguments: json.loads(command("compare", "--json", *arguments))


@pytest.fixture
def scores(tmp_path):
    return lambda **variants: write_scores(tmp_path / "scores.csv", **variants)


@pytest.fixture
def study(tmp_path):
    for seed in (1, 2):
        write_run(tmp_path / "study", "full", 10 + seed, seed=seed)
        write_run(tmp_path / "study", "no-priority", seed, seed=seed)
    return tmp_path / "study"


def test_a_worked_example(compare, scores):
    ours = {"pong": pong(0.1, 0.5), "freeway": freeway(0.3, 1.5), "kaboom": [9, 9], "alien": [1, 2]}
    theirs = {"pong": pong(0.1, 0.2), "freeway": freeway(0.4, 0.6), "kaboom": [1, 1]}
    result = compare(scores(ours=ours, theirs=theirs), "--against", "Theirs")
    values = {name: figure["value"] for name, figure in result["variants"]["ours"].items()}
    assert values == pytest.approx({"iqm": 0.4, "median": 0.6, "mean": 0.6})
    assert result["variants"]["ours"]["mean"] == pytest.approx({"value": 0.6, "low": 0.2, "high": 1.0})
    difference = result["differences"]["ours"]
    assert difference["iqm"]["value"] == pytest.approx(0.1) and difference["iqm"]["low"] < 0 < difference["iqm"]["high"]
    assert difference["probability_of_improvement"]["value"] == pytest.approx((0.625 + 0.5) / 2)
    assert result["aggregated_games"] == ["freeway", "pong"] and result["scores"]["kaboom"]["ours"] == [9, 9]
    assert "in no aggregate: alien" in result["notes"][0] and "shown raw" in result["notes"][1]


@pytest.mark.parametrize(
    ("ours", "theirs", "verdict"),
    [
        ([6, 7, 8, 9, 10], [1, 2, 3, 4, 5], "b scores higher than a"),
        ([1, 2, 3, 4, 5], [6, 7, 8, 9, 10], "b scores lower than a"),
        ([1, 3, 5, 7, 9], [2, 4, 6, 8, 10], "No detectable difference between b and a"),
        ([1, 1, 1, 1], [1, 1, 1, 1], "No detectable difference"),
        ([7, 8, 9], [1, 2, 3], "too few runs for the test ever to reach 5%"),
        ([9], [1], "one seed"),
    ],
)
@pytest.mark.parametrize("game", ["pong", "CartPole-v1"])
def test_verdicts(command, scores, game, ours, theirs, verdict):
    assert verdict in command("compare", scores(b={game: ours}, a={game: theirs})).splitlines()[0]


def test_several_variants_are_corrected_for(compare, scores):
    low, high = {"pong": [1, 2, 3, 4, 5]}, {"pong": [6, 7, 8, 9, 10]}
    alone, among = compare(scores(a=low, b=high)), compare(scores(a=low, b=high, c=low))
    assert among["verdicts"]["b"]["p_value"] == 2 * alone["verdicts"]["b"]["p_value"] == pytest.approx(4 / 252)


@pytest.mark.slow
@pytest.mark.parametrize(("seeds", "titles", "captions"), [([1], 0, 0), ([1, 2], 2, 3)])
def test_a_report_promises_intervals_only_where_there_are_some(command, scores, tmp_path, seeds, titles, captions):
    said = command("compare", scores(a={"pong": seeds}, b={"pong": seeds}), "--out", tmp_path / "report")
    assert said.count("with 95% intervals") == titles
    assert (tmp_path / "report" / "report.html").read_text(encoding="utf-8").count("are 95%") == captions


def test_one_seed_has_no_interval(compare, scores):
    result = compare(scores(a={"pong": pong(0.5)}, b={"pong": pong(1)}))
    assert result["variants"]["b"]["iqm"] == {"value": pytest.approx(1)} | NO_INTERVAL
    assert result["differences"]["b"]["probability_of_improvement"] == {"value": 1} | NO_INTERVAL


@pytest.mark.slow
def test_no_shared_game_and_a_single_variant(command, scores, tmp_path):
    disjoint = scores(a={"pong": [1, 2]}, b={"alien": [1, 2]})
    assert "no game that every variant has" in command("compare", disjoint, "--out", tmp_path / "report")
    assert "the only variant" in command("compare", scores(a={"pong": [1, 2]}), "--out", tmp_path / "report")


def test_runs_count_with_their_final_network_unless_asked(study, compare, command):
    assert compare(study, study / "pong")["scores"] == {"pong": {"no-priority": [1, 2], "full": [11, 12]}}
    assert compare(study, "--best")["scores"]["pong"]["full"] == [1011, 1012]
    assert re.search(r"Settings that differ\n.*\n +priority +false +true\n\n", command("compare", study))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"steps": 50_000}, "steps 100000 against 50000"),
        ({"sticky_actions": 0.25}, "sticky-actions 0.0 against 0.25"),
        ({"eval_epsilon": 0.05, "game": "qbert"}, "epsilon 0.001 against 0.05"),
        ({"learning_rate": 0.5}, "both full, with other settings (learning-rate 0.0001 against 0.5)"),
        ({"seed": 1}, "both are full, pong, seed 1"),
    ],
)
def test_runs_that_do_not_belong_together_are_refused(study, refusal, change, cause):
    write_run(study / "more", **{"seed": 3} | change)
    assert cause in refusal("compare", study)


def test_unfinished_runs_are_listed(study, compare):
    write_manifest(study, Grid(["pong"], ["full"], 6, settings=[{"preset": "data-efficient"}]).jobs())
    write_run(study, seed=3, status="failed", step=5, error="no space left")
    write_run(study, seed=4, status="running", step=5)
    (write_run(study, seed=5) / "evaluations.jsonl").unlink()
    reasons = [line.split(": ")[1] for line in compare(study)["left_out"]]
    assert reasons == [
        "failed (no space left)",
        "interrupted",
        "done, but its final network was not evaluated",
        "missing",
    ]


def test_bad_input_is_refused(study, tmp_path, refusal):
    assert "did you mean no-priority?" in refusal("compare", study, "--against", "no-priorty")
    assert "cannot read" in refusal("compare", tmp_path / "absent")
    assert "no finished run" in refusal("compare", write_run(tmp_path, status="interrupted", step=5))


@pytest.mark.slow
def test_the_report_is_whole_offline_and_repeatable(study, tmp_path, command, compare):
    write_manifest(study, [])
    verdict = command("compare", study, "--against", "no-priority").splitlines()[0]
    report = study / "report"
    page, first = (report / "report.html").read_text(), contents(report)
    assert page.index(verdict) < page.index("<img") and page.count('src="data:image/png') == 5
    assert not re.search("http|<script", re.sub('src="data:[^"]*"', "", page)) and "van Hasselt 2019</th>" in page
    assert {path.suffix for path in first} == {".html", ".json", ".csv", ".tex", ".png", ".pdf"}
    assert next(csv.DictReader((report / "games.csv").read_text().splitlines()))["full mean"] == "11.5"
    assert compare(report / "runs.csv", "--against", "no-priority")["variants"] == compare(study)["variants"]
    command("compare", study / "pong", "--against", "no-priority", "--out", report)
    assert contents(report) == first


def test_published_scores_appear_only_where_the_protocol_matches(tmp_path, command):
    assert "van Hasselt" in command("compare", write_run(tmp_path))
    assert "van Hasselt" not in command("compare", write_run(tmp_path, seed=2, sticky_actions=0.25))


@pytest.mark.parametrize("name", [name for name in RULES if name not in (*READING, "wrappers", "all_masks")])
def test_every_environment_setting_is_checked_even_if_an_evaluation_left_it_out(tmp_path, refusal, name):
    task = {"env": "CartPole-v1"} if FIELDS[name].metadata.get("only") == "env" else {}
    for variant, changes in (("full", {}), ("no-priority", {name: OTHER_VALUES[name]})):
        log = write_run(tmp_path, variant, **task, **changes) / "evaluations.jsonl"
        log.write_text(log.read_text() if changes else re.sub(rf', "{name}": [^,}}]+', "", log.read_text()))
    assert f"differ in budget or protocol: {name.replace('_', '-')} " in refusal("compare", tmp_path)


def test_another_mode_has_no_human_score(tmp_path, compare):
    result = compare(write_run(tmp_path, mode=1))
    assert result["aggregated_games"] == [] and list(result["scores"]) == ["pong, mode 1"]


@pytest.mark.slow
def test_names_stay_text(scores, tmp_path, command):
    name = r"=<b>$\x$_100%&"
    command("compare", scores(**{name: {"pong": [1, 2], "@game": [1]}, "a": {"pong": [3, 4]}}), "--out", tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "<b>" not in page and r"=&lt;b&gt;$\x$_100%&amp;" in page
    assert f"'{name} mean" in (table := (tmp_path / "games.csv").read_text()) and "\n'@game," in table
    assert r"=\textless{}b\textgreater{}\$\textbackslash{}x\$\_100\%\&" in (tmp_path / "games.tex").read_text()


@pytest.mark.slow
def test_names_read_back_from_our_own_runs_csv(tmp_path, command, compare):
    names = ["+aug", "-noise", "=x", "@y", "'+aug", "'quoted'", "-1", "#2", 'a,"b"', "β₁→L²"]
    for score, name in enumerate(names):
        write_run(tmp_path / "runs" / str(score), name, score, env="CartPole-v1")
    command("compare", tmp_path / "runs", "--out", tmp_path / "out")
    assert "\n'+aug," in (tmp_path / "out" / "runs.csv").read_text()
    scores = compare(tmp_path / "out" / "runs.csv")["scores"]
    assert scores == {"CartPole-v1": {name: [score] for score, name in enumerate(names)}}
    assert all(path.read_text().isascii() for path in (tmp_path / "out").glob("*.tex"))


def test_small_and_huge_scores_keep_their_digits(scores, command):
    said = command("compare", scores(a={"small": [0.01, 0.03], "near one": [1.04], "huge": [1.5e30], "none": [0]}))
    assert all(text in said for text in ("0.02 ± 0.0141 (2)", "1.04 (1)", "1.5e+30 (1)", " 0.0 (1)"))


@pytest.mark.slow
def test_a_report_overwrites_only_an_earlier_report(study, tmp_path, command, refusal):
    (tmp_path / "games.csv").write_text("mine")
    assert "would overwrite" in refusal("compare", study, "--out", tmp_path)
    assert (tmp_path / "games.csv").read_text() == "mine"


def test_off_atari_the_difference_in_raw_scores_has_an_interval(tmp_path, command):
    for seed, score in enumerate([100, 110, 120]):
        write_run(tmp_path, "full", score, seed=seed, env="CartPole-v1")
        write_run(tmp_path, "no-priority", score + 50, seed=seed, env="CartPole-v1")
    raw = json.loads(command("compare", tmp_path, "--json"))["differences"]["no-priority"]["raw"]["CartPole-v1"]
    margin = 2.776 * (2 * 100 / 3) ** 0.5  # Student's, with 4 degrees of freedom
    assert raw == pytest.approx({"value": 50, "low": 50 - margin, "high": 50 + margin}, abs=0.01)
    assert "50.0 [27.3, 72.7]" in command("compare", tmp_path)
