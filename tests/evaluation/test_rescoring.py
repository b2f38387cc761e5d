"""Snapshots, and scoring many policies again."""

import json
import shutil

import pytest

import rainbow
from rainbow.evaluation import rescoring
from rainbow.runs.folder import RunFolder
from tests.runs import TINY, VECTORS, contents, outcome, weights
from tests.training.test_resume import stop_at

KEEPING = VECTORS | {"snapshots": 4}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    root = tmp_path_factory.mktemp("study")
    for name, priority in (("a", True), ("b", False)):
        rainbow.train(**KEEPING, priority=priority, run_dir=root / name, quiet=True)
    stop_at(120, root / "unfinished", **KEEPING, seed=2)
    return root


@pytest.fixture
def study(original, tmp_path):
    return shutil.copytree(original, tmp_path / "study")


def snapshots(run_dir):
    return {step: weights(path) for step, path in RunFolder(run_dir).snapshot_files().items()}


@pytest.mark.slow
def test_snapshots_are_the_policies_of_their_steps_and_change_nothing(original, tmp_path):
    stop_at(50, tmp_path, **VECTORS)
    kept = snapshots(original / "a")
    assert list(kept) == [50, 100, 150, 200] and kept[50] == weights(tmp_path) != kept[100]
    rainbow.train(**VECTORS, run_dir=tmp_path, quiet=True)
    assert outcome(tmp_path) == outcome(original / "a") and not snapshots(tmp_path)


def test_snapshots_fall_at_the_end_of_a_round(tmp_path):
    rainbow.train(**VECTORS, num_envs=8, snapshots=3, run_dir=tmp_path, quiet=True)
    assert list(snapshots(tmp_path)) == [72, 136, 200]


def test_snapshots_go_back_with_the_checkpoint(original, tmp_path):
    stop_at(160, tmp_path, **KEEPING)
    max(RunFolder(tmp_path).checkpoints()).unlink()  # which leaves that of step 140
    rainbow.train(**KEEPING | {"snapshots": 5}, run_dir=tmp_path, quiet=True)
    assert list(snapshots(tmp_path)) == [50, 100, 160, 200]
    assert snapshots(tmp_path)[200] == weights(original / "a")


def test_any_kept_step_is_played_and_another_gets_the_list(original, refusal):
    every = rainbow.evaluate(original / "a", step="all", threads=1, quiet=True)["evaluations"]
    assert [each["step"] for each in every] == [50, 100, 150, 200]
    alone = rainbow.evaluate(original / "a", step=150, quiet=True)
    assert alone.pop("simulator_steps") and alone.items() <= every[2].items()
    for path in (original / "a", original):
        assert "the steps that it has are: 50, 100, 150, 200" in refusal("evaluate", path, "--step", 75)


@pytest.mark.slow
def test_a_study_is_scored_again_beside_its_own_scores(study, command):
    before = contents(study)
    said = command("evaluate", study, "--epsilon", 0.5, "--episodes", 3, "--save", "Shaky", "--threads", 1)
    assert "left out: unfinished: interrupted" in said and "--evaluation Shaky" in said
    assert before.items() < contents(study).items()
    alone = rainbow.evaluate(study / "b", epsilon=0.5, episodes=3, quiet=True)
    compared = json.loads(command("compare", study, "--evaluation", "shaky", "--json"))
    assert compared["scores"]["CartPole-v1"]["no-priority"] == [alone["mean"]]
    assert compared["baselines"] == {"CartPole-v1": alone["baselines"]}
    assert json.loads(command("compare", study, "--json"))["baselines"] == {}
    assert "epsilon 0.5" in command("compare", study, "--evaluation", "shaky", "--out", study / "out")
    assert (study / "out" / "curves.csv").read_text().count("evaluation,CartPole-v1,full,") == 4


@pytest.mark.slow
def test_scoring_continues_where_it_was_stopped(study, tmp_path, monkeypatch):
    whole = shutil.copytree(study, tmp_path / "whole")
    rainbow.evaluate(whole, save="again", threads=1, quiet=True)
    played, play = [], rescoring.play

    def play_but_for_the_fourth(file, *arguments, **keywords):
        played.append(file)
        if len(played) == 4:
            raise KeyboardInterrupt
        return play(file, *arguments, **keywords)

    monkeypatch.setattr(rescoring, "play", play_but_for_the_fourth)
    with pytest.raises(KeyboardInterrupt):
        rainbow.evaluate(study, save="again", threads=1, quiet=True)
    rainbow.evaluate(study, save="again", threads=1, quiet=True)
    assert len(played) == 9 and sorted(contents(study).values()) == sorted(contents(whole).values())


@pytest.mark.slow
def test_processes_give_the_same_scores_and_refusals(original):
    assert rainbow.evaluate(original, threads=2, quiet=True) == rainbow.evaluate(original, threads=1, quiet=True)
    with pytest.raises(rainbow.BadInput, match="cannot make the environment"):
        rainbow.evaluate(original, threads=2, env_kwargs={"no_such": 1}, quiet=True)


@pytest.mark.parametrize("change", [["--epsilon", 0.2], ["--episodes", 2], ["--seed", 1], ["--max-episode-frames", 9]])
def test_a_saved_evaluation_is_never_overwritten_under_another_protocol(study, command, refusal, change):
    command("evaluate", study / "b", "--save", "kept", "--step", 200, "--threads", 1)
    before = contents(study)
    assert "another protocol" in refusal("evaluate", study, "--save", "kept", *change)
    assert contents(study) == before


def test_a_users_file_of_that_name_is_left_alone(study, refusal):
    log = RunFolder(study / "a").evaluation_log("mine")
    log.parent.mkdir()
    log.write_text("my notes")
    assert "no evaluation of ours" in refusal("evaluate", study, "--save", "mine") and log.read_text() == "my notes"


def test_bad_input_is_refused(original, tmp_path, refusal):
    assert "evaluation's name" in refusal("evaluate", original, "--save", "../elsewhere")
    assert "records one policy" in refusal("evaluate", original, "--video", tmp_path / "a.gif")
    assert "no run to evaluate" in refusal("evaluate", original / "unfinished", "--save", "a")
    assert "is not a folder" in refusal("evaluate", original / "a" / "policy.safetensors", "--step", "all")
    assert "no evaluation called absent" in refusal("compare", original, "--evaluation", "absent")
    assert "for Atari games" in refusal("train", "--env", "CartPole-v1", "--eval-sticky-actions", 0.25)


@pytest.mark.slow
def test_evaluations_in_training_may_have_their_own_sticky_actions(tiny_run, tmp_path):
    run = rainbow.train(**TINY, eval_sticky_actions=0.9, run_dir=tmp_path, quiet=True)
    protocol = run.evaluation["protocol"]
    assert weights(tmp_path) == weights(tiny_run) and protocol["sticky_actions"] == 0.9
    again = rainbow.evaluate(tmp_path, sticky_actions=0.9, episodes=1, seed=protocol["seed"], baselines=False)
    assert (again["scores"], again["protocol"]) == (run.evaluation["scores"], protocol)
