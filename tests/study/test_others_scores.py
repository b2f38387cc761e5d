"""Score files in the forms that others publish, with made-up numbers; and published means."""

import json

import pytest

from tests.study.builders import write_run, write_scores

DOPAMINE = [
    {"Iteration": iteration, "Value": 10 * iteration + seed + 0.125, "Agent": agent}
    for agent in ("C51", "RAINBOW")
    for seed in (1, 2)
    for iteration in (0, 1, 2)
]
MONITOR = '#{"t_start": 1.5, "env_id": "PongNoFrameskip-v4"}\nr,l,t\n-21.0,800,1.5\n-10.0,900,3.1\n4.0,1000,5.2\n'
# The name and text of a file, the flags that it needs, and its scores on Pong.
FORMS = {
    "by game": ("iris.json", '{"Pong": [1.125, 2], "Alien": [3]}', "", {"iris": [1.125, 2]}),
    "records": (
        "pong.json",
        json.dumps(DOPAMINE),
        "--columns score=Value variant=Agent step=Iteration --supply game={file} seed={row}",
        {"C51": [21.125, 22.125], "RAINBOW": [21.125, 22.125]},
    ),
    "other names": (
        "runs.csv",
        ",GameScoreNormalized,GameScoreAverage,game,seed\n0,0.9,11.5,Pong,3\n1,0.8,7,Pong,4\n",
        "--columns score=GameScoreAverage --supply variant=bbf",
        {"bbf": [11.5, 7]},
    ),
    "tracker": (
        "export.csv",
        '"Name","State","Notes","env_id","seed","eval/mean"\n"a-1","finished","x, y","PongNoFrameskip-v4","1","-3.5"\n',
        "--columns score=eval/mean game=env_id --supply variant=mine",
        {"mine": [-3.5]},
    ),
    "monitor": (
        "0.monitor.csv",
        MONITOR,
        "--columns score=r --supply variant=ppo game=pong seed={folder} --last-episodes 2",
        {"ppo": [-3]},
    ),
}


@pytest.fixture
def compare(command):
    return lambda *arguments: json.loads(command("compare", "--json", *arguments))


def saved(folder, form):
    name, text, flags, _ = FORMS[form]
    (folder / name).write_text(text)
    return [folder / name, *flags.split()]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_is_read(tmp_path, compare, form):
    assert compare(*saved(tmp_path, form))["scores"]["pong"] == FORMS[form][-1]


@pytest.mark.parametrize(
    ("form", "columns"),
    [
        ("records", "Iteration, Value, Agent"),
        ("other names", "GameScoreAverage"),
        ("tracker", "eval/mean"),
        ("monitor", "r, l, t"),
    ],
)
def test_the_score_is_never_guessed(tmp_path, refusal, form, columns):
    line = refusal("compare", saved(tmp_path, form)[0])
    assert columns in line and "score=COLUMN" in line and "--supply variant=NAME" in line


def test_a_step_picks_rows_and_our_own_form_may_stand_beside_them(tmp_path, compare):
    ours = write_scores(tmp_path / "ours.csv", ours={"pong": [5]})
    scores = compare(ours, *saved(tmp_path, "records"), "--step", 1)["scores"]["pong"]
    assert (scores["ours"], scores["C51"]) == ([5], [11.125, 12.125])


def test_a_supplied_variant_does_not_swallow_the_json_beside_its_table(tmp_path, compare):
    (iris,), table = saved(tmp_path, "by game"), saved(tmp_path, "other names")
    expected = {"bbf": [11.5, 7], "iris": [1.125, 2]}
    assert compare(iris, *table)["scores"]["pong"] == compare(table[0], iris, *table[1:])["scores"]["pong"] == expected
    assert set(compare(iris, *table[:-1], "variant={folder}")["variants"]) == {tmp_path.name, "iris"}
    assert set(compare(iris, *table[:-1], "variant={file}-x")["variants"]) == {"runs-x", "iris-x"}
    ours = write_scores(tmp_path / "ours.csv", ours={"pong": [5]})
    assert set(compare(iris, ours, "--supply", "variant=IRIS-2")["variants"]) == {"ours", "IRIS-2"}


def test_episodes_do_not_pass_for_runs(tmp_path, refusal):
    assert "--last-episodes" in refusal("compare", *saved(tmp_path, "monitor")[:-2])


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        ('{"Pong": [1, null]}', "", "score 2 of Pong has no score"),
        ('{"Pong": [1, NaN]}', "", "must be a finite number"),
        ('{"Pong": [[1, 2]]}', "", "not 'a list'"),
        ('{"Pong": [1], "Pong": [2]}', "", "one key twice"),
        ('{"Pong": 1}', "", "must map each game to a list"),
        ('{"Pong": [1', "", "not valid JSON"),
        ("[" * 100_000, "", "not valid JSON"),
        ('[{"a": 1}]', "--columns score=b", "no column 'b' for the score; its columns are a"),
        ('[{"a": 1}]', "--columns reward=a", "takes NAME=VALUE"),
        ('[{"a": 1}]', "--supply score=3", "takes NAME=VALUE"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_files_and_flags_are_refused(tmp_path, refusal, text, flags, cause):
    (tmp_path / "a.json").write_text(text)
    assert cause in refusal("compare", tmp_path / "a.json", *flags.split())


def test_published_means_stand_beside_ours_on_the_games_in_common(tmp_path, compare, command):
    for game in ("alien", "amidar", "space_invaders"):
        write_run(tmp_path, score=500, game=game)
    result = compare(tmp_path, "--published", "DER", "bbf")
    der = [(802.3 - 227.8) / (7127.7 - 227.8), (125.9 - 5.8) / (1719.5 - 5.8)]
    assert result["published"]["der"]["scores"] == {"alien": 802.3, "amidar": 125.9}
    assert result["published"]["der"]["mean"] == pytest.approx(sum(der) / 2)
    assert list(result["variants"]) == ["full"] and result["verdicts"] == {}
    said = command("compare", tmp_path, "--published", "bbf")
    ours = ((500 - 227.8) / (7127.7 - 227.8) + (500 - 5.8) / (1719.5 - 5.8)) / 2
    assert "BBF (Schwarzer 2023)" in said and f"mean, human-normalized    {ours:.3f}" in said


@pytest.mark.parametrize(
    ("change", "flags", "reason"),
    [
        ({"sticky_actions": 0.25}, [], "sticky-actions 0.25 against 0.0"),
        ({"steps": 50_000}, [], "steps 50000 against 100000"),
        ({"game": "space_invaders"}, [], "none of their 26 games"),
        ({}, ["--best"], "final network"),
    ],
)
def test_published_means_are_left_out_with_the_reason(tmp_path, compare, change, flags, reason):
    result = compare(write_run(tmp_path, **change), "--published", "spr", *flags)
    assert result["published"] == {} and reason in result["notes"][-1]


@pytest.mark.parametrize(("frames", "where"), [(6, "at 6M frames."), (8, "at 8M frames, interpolated linearly.")])
def test_dopamines_agents_stand_at_our_own_number_of_frames(tmp_path, compare, frames, where):
    for game in ("breakout", "defender"):  # Dopamine lacks the second
        write_run(tmp_path, game=game, steps=frames * 250_000, sticky_actions=0.25)
    result = compare(tmp_path, "--published", "iqn", "der")
    at_6, at_10 = 49.8, 102.7
    expected = at_6 + (at_10 - at_6) * (frames - 6) / 4
    assert list(result["published"]) == ["iqn"]
    assert result["published"]["iqn"]["scores"] == {"breakout": pytest.approx(expected)}
    notes = " ".join(result["notes"])
    assert where in notes and "also differs" not in notes and "der are left out" in notes


def test_a_protocol_that_is_not_dopamines_is_named(tmp_path, command):
    said = command("compare", write_run(tmp_path, steps=250_000), "--published", "dqn", "rainbow")
    assert "Rainbow (Dopamine)" in said
    assert "Our training also differs from Dopamine's: sticky-actions 0.0 against 0.25." in " ".join(said.split())


def test_dopamines_agents_need_a_length_that_they_cover(tmp_path, compare):
    assert "ours is 0.4M" in compare(write_run(tmp_path), "--published", "dqn")["notes"][-1]
    scores = write_scores(tmp_path / "scores.csv", ours={"pong": [1]})
    assert "need run folders" in compare(scores, "--published", "dqn")["notes"][-1]


def test_an_unknown_method_is_refused(tmp_path, refusal):
    assert "did you mean spr?" in refusal("compare", write_run(tmp_path), "--published", "sprr")
