"""Score files that are already human-normalized."""

import json

import pytest

from tests.study.builders import write_run, write_scores

NORMALIZED = {"Alien": [0.1, 0.3], "Pong": [0.5, 1.1], "Qbert": [-0.01, 0.41]}


@pytest.fixture
def compare(command):
    return lambda *arguments: json.loads(command("compare", "--json", *arguments))


@pytest.fixture
def theirs(tmp_path):
    (tmp_path / "theirs.json").write_text(json.dumps(NORMALIZED))
    return tmp_path / "theirs.json"


def test_normalized_scores_are_not_normalized_again(tmp_path, theirs, compare):
    ours = write_scores(tmp_path / "ours.csv", ours={"alien": [7127.7], "pong": [14.6], "qbert": [13455]})
    for arguments in ([ours, "--normalized", theirs], [ours, theirs, "--normalized", tmp_path / "." / theirs.name]):
        result = compare(*arguments)
        values = {name: each["value"] for name, each in result["variants"]["theirs"].items()}
        assert values == pytest.approx({"iqm": (0.1 + 0.3 + 0.41 + 0.5) / 4, "median": 0.2, "mean": 0.4})
        assert result["variants"]["ours"]["mean"]["value"] == pytest.approx(1)
        assert result["scores"]["pong"]["theirs"] == pytest.approx([-3.05, 18.13])
        assert "theirs.json is human-normalized" in result["notes"][0]


def test_the_bare_flag_covers_every_score_file_and_no_run(tmp_path, theirs, compare, refusal):
    run = write_run(tmp_path, score=3)
    assert compare(run, theirs, "--normalized")["scores"]["pong"] == {
        "full": [3],
        "theirs": pytest.approx([-3.05, 18.13]),
    }
    assert compare("--normalized", theirs) == compare(theirs, "--normalized")
    assert "is for score files" in refusal("compare", run, "--normalized")
    assert "is for score files" in refusal("compare", "--normalized", run)
    assert "name a run" in refusal("compare")


def test_percentages_are_read_as_a_spreadsheet_saves_them(tmp_path, compare, refusal):
    path = tmp_path / "a.csv"
    path.write_text("variant;game;seed;score\na;alien;1;12,5 %\na;alien;2;137,5%\n")
    assert compare(path, "--normalized")["variants"]["a"]["mean"]["value"] == pytest.approx(0.75)
    assert "line 2 has a percentage" in refusal("compare", path)


def test_plainly_normalized_scores_are_refused_unless_called_raw(tmp_path, theirs, compare, refusal):
    line = refusal("compare", theirs)
    assert "alien has 0.2, where random play scores 227.8" in line and f"--normalized {theirs}" in line
    assert compare(theirs, "--raw")["scores"]["alien"]["theirs"] == [0.1, 0.3]
    mixed = write_scores(tmp_path / "mixed.csv", a={"alien": [700, 800]}, b={"alien": [0.1, 0.2]})
    assert "scores of b look human-normalized" in refusal("compare", mixed)


@pytest.mark.parametrize(
    ("column", "is_refused"),
    [("GameScoreNormalized", True), ("mean_HNS", True), ("unnormalized", False), ("non-normalised", False)],
)
def test_a_column_may_say_that_it_is_normalized(tmp_path, compare, refusal, column, is_refused):
    (tmp_path / "a.csv").write_text(f"variant,game,seed,{column}\na,pong,1,0.5\n")
    arguments = [tmp_path / "a.csv", "--columns", f"score={column}"]
    if is_refused:
        assert f"its column is called {column}" in refusal("compare", *arguments)
    else:
        assert compare(*arguments)["scores"] == {"pong": {"a": [0.5]}}


@pytest.mark.parametrize(
    "games",
    [
        {"pong": [0.5], "breakout": [0.4], "fishing_derby": [0.1], "jamesbond": [1.7], "Bandit-v0": [0.01]},
        {"qbert": [0], "alien": [10]},
        {"qbert": [2.5], "alien": [240.5]},
    ],
)
def test_low_raw_scores_are_still_read(tmp_path, compare, games):
    scores = compare(write_scores(tmp_path / "a.csv", a=games))["scores"]
    assert scores == {game: {"a": each} for game, each in games.items()}


@pytest.mark.parametrize(
    ("games", "cause"),
    [
        ({"pong": [-20.5], "alien": [3]}, "pong has -20.5"),
        ({"freeway": [70.5], "alien": [8.3]}, "freeway has 70.5"),
        ({"alien": [700], "qbert": [900], "breakout": [5]}, "the median game has 700.0"),
        ({"alien": [0.5], "kaboom": [0.5]}, "line 3: --normalized needs a human score, and kaboom has none"),
    ],
)
def test_what_cannot_be_normalized_is_refused(tmp_path, refusal, games, cause):
    assert cause in refusal("compare", write_scores(tmp_path / "a.csv", a=games), "--normalized")
