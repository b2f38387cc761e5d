import itertools
import json
import re
import shutil
from statistics import fmean, stdev

import pytest
import safetensors.numpy
import torch

import rainbow
from rainbow.cli.main import main
from rainbow.runs.records import read_lines
from tests.games import Countdown
from tests.runs import TINY, VECTORS, flags, flip_a_bit

COUNTDOWN = "tests.games:Countdown-v0"


@pytest.fixture(scope="module")
def countdown(tmp_path_factory):
    settings = {"preset": "smoke", "steps": 20, "learning_starts": 10, "eval_every": 10, "max_episode_frames": 50}
    run_dir = tmp_path_factory.mktemp("countdown")
    return rainbow.train(env=COUNTDOWN, **settings, eval_frames=200, final_eval_episodes=7, run_dir=run_dir).run_dir


@pytest.fixture
def evaluate(command):
    return lambda *arguments: json.loads(command("evaluate", "--json", "--threads", 1, *arguments))


@pytest.mark.slow
def test_needs_only_the_policy_file(tiny_run, tmp_path, evaluate):
    result = evaluate(shutil.copy(tiny_run / "policy.safetensors", tmp_path), "--episodes", 3, "--epsilon", 1)
    scores = result["scores"]
    assert (result["game"], len(scores), result["truncated"], result["frames_played"]) == ("space_invaders", 3, 3, 1500)
    assert (result["mean"], result["std"], result["random_score"]) == (fmean(scores), stdev(scores), 148)
    assert result["human_normalized"] == pytest.approx((fmean(scores) - 148) / (1668.7 - 148))
    assert result["protocol"].items() >= {"epsilon": 1, "noise": False, "sticky_actions": 0.25}.items()


def test_repeats_the_evaluation_made_in_training(tiny_run, evaluate):
    logged = read_lines(tiny_run / "evaluations.jsonl")[-1]
    again = evaluate(tiny_run, "--episodes", 1, "--seed", logged["protocol"]["seed"], "--no-baselines")
    assert again | {"frames": 1600} == logged | {"baselines": None, "beats_baselines": None}


@pytest.mark.slow
def test_games_are_whole_unless_the_cap_cuts_them(tiny_run, evaluate):
    result = evaluate(tiny_run, "--episodes", 2, "--epsilon", 1, "--max-episode-frames", "108k", "--no-baselines")
    assert result["truncated"] == 0 and result["frames_played"] > 2000 and min(result["scores"]) >= 5


@pytest.mark.slow
@pytest.mark.parametrize("option", [["--seed", 1], ["--epsilon", 0.5], ["--sticky-actions", 0.9]], ids=str)
def test_each_option_changes_the_games(tiny_run, evaluate, option):
    base = [tiny_run, "--episodes", 3, "--epsilon", 0.2, "--max-episode-frames", 1200, "--no-baselines"]
    assert evaluate(*base)["scores"] != evaluate(*base, *option)["scores"]


@pytest.mark.slow
def test_noise_changes_the_games(tmp_path, evaluate):
    rainbow.train(**TINY | {"noise_sigma": 3, "steps": 104, "eval_episodes": 0}, run_dir=tmp_path, quiet=True)
    base = [tmp_path, "--episodes", 3, "--epsilon", 0, "--max-episode-frames", 1200, "--no-baselines"]
    assert evaluate(*base)["scores"] != evaluate(*base, "--noise")["scores"]


@pytest.mark.slow
def test_workers_change_no_score(tiny_run, evaluate):
    base = [tiny_run, "--episodes", 3, "--epsilon", 0.5]
    assert evaluate(*base) == evaluate(*base, "--threads", 2)


def test_a_batch_gives_the_games_that_one_at_a_time_gives(countdown, evaluate, monkeypatch):
    batched = evaluate(countdown, "--env", COUNTDOWN, "--episodes", 40)
    monkeypatch.setattr("rainbow.evaluation.evaluator._MOST_EPISODES_AT_ONCE", 1)
    assert evaluate(countdown, "--env", COUNTDOWN, "--episodes", 40) == batched
    assert set(batched["scores"]) == {5, 200} and batched["human_normalized"] is None


def test_a_frame_budget_finishes_every_game_that_it_starts(countdown, evaluate):
    result = evaluate(countdown, "--env", COUNTDOWN, "--frames", 500)
    assert 500 <= result["frames_played"] == sum(result["scores"]) / 5 <= 1000
    assert result["scores"] == evaluate(countdown, "--env", COUNTDOWN, "--episodes", len(result["scores"]))["scores"]


def test_training_uses_the_budget_along_the_way_and_the_final_count(countdown):
    along, final = read_lines(countdown / "evaluations.jsonl")
    assert along["frames_played"] >= along["protocol"]["frame_budget"] == 200 and len(final["scores"]) == 7


@pytest.mark.slow
def test_python_gives_what_the_command_gives(tiny_run, evaluate):
    keywords = {"episodes": 2, "seed": 3, "epsilon": 0.5, "noise": True, "sticky_actions": 0, "max_episode_frames": 600}
    assert rainbow.evaluate(str(tiny_run), **keywords, threads=1) == evaluate(tiny_run, *flags(keywords))
    with pytest.raises(rainbow.BadInput, match="not both"):
        rainbow.evaluate(tiny_run, episodes=1, frames=100)


def test_a_factory_is_given_again(countdown, tmp_path):
    settings = {"preset": "smoke", "steps": 20, "learning_starts": 10, "eval_episodes": 0}
    rainbow.train(env=Countdown, **settings, run_dir=tmp_path, quiet=True)
    with pytest.raises(rainbow.BadInput, match="env="):
        rainbow.evaluate(tmp_path)
    assert rainbow.evaluate(tmp_path, env=Countdown)["scores"] == rainbow.evaluate(countdown, env=COUNTDOWN)["scores"]


def test_a_step_picks_among_the_policies_that_were_kept(tmp_path, monkeypatch, evaluate, refusal):
    falling = itertools.count(0, -1)
    monkeypatch.setattr("rainbow.evaluation.protocol.fmean", lambda scores: next(falling))  # the first stays the best
    rainbow.train(**VECTORS, run_dir=tmp_path, quiet=True)
    assert [evaluate(tmp_path, "--step", step)["step"] for step in (100, 200)] == [100, 200]
    assert "the steps that it has are: 100, 200" in refusal("evaluate", tmp_path, "--step", 150)


@pytest.mark.slow
def test_the_text_report(tiny_run, command):
    said = command("evaluate", tiny_run, "--episodes", 2, "--threads", 1)
    assert all(part in said for part in ("±", "human-normalized", "random play 148", "2 cut by", "epsilon 0.001"))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (flip_a_bit, "fails its checksum"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b"0.25", b"0.35", 1)), "fails its checksum"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "is damaged"),
        (lambda path: path.write_bytes(b""), "not a rainbow policy"),
        (lambda path: path.write_bytes(safetensors.numpy.save({})), "not a rainbow policy"),
        (lambda path: path.unlink(), "is missing"),
    ],
)
def test_a_bad_policy_file_is_refused(tiny_run, tmp_path, refusal, spoil, cause):
    shutil.copy(tiny_run / "policy.safetensors", tmp_path)
    spoil(tmp_path / "policy.safetensors")
    assert cause in refusal("evaluate", tmp_path)


def test_a_checkpoint_is_no_policy(tiny_run, refusal):
    assert "checkpoint file, not a policy" in refusal("evaluate", next(tiny_run.glob("resume/checkpoint-*")))


@pytest.mark.parametrize(
    "option",
    [
        ["--episodes", 0],
        ["--epsilon", 2],
        ["--seed", -1],
        ["--max-episode-frames", 5],
        ["--frames", "many"],
        ["--distributions"],
    ],
    ids=str,
)
def test_bad_options_are_refused(tiny_run, refusal, option):
    assert option[0].lstrip("-") in refusal("evaluate", tiny_run, *option)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "last_line"),
    [  # two games of 500 frames, which their no-op starts stagger: the second is within a step of its end
        (["--episodes", "2"], r"evaluating: 1 of 2 episode\(s\) finished, 99[6-9] frames played"),
        (["--frames", "700"], r"evaluating: 1 episode\(s\) finished, 99[6-9] of 700 frames played"),
        (["--episodes", "2", "--json"], ""),
    ],
    ids=["episodes", "frames", "json"],
)
def test_a_long_evaluation_says_how_far_it_is(tiny_run, capsys, monkeypatch, options, last_line):
    monkeypatch.setattr("rainbow.evaluation.evaluator._SECONDS_BETWEEN_LINES", 0)
    capsys.readouterr()
    assert main(["evaluate", str(tiny_run), "--threads", "1", *options]) == 0
    printed = capsys.readouterr()
    assert re.fullmatch(last_line, "".join(printed.err.splitlines()[-1:])) and "evaluating" not in printed.out


@pytest.mark.slow
def test_a_gpu_plays_all_games_at_once_through_a_graph_with_the_same_scores(fake_cuda, monkeypatch):
    keywords = {"episodes": 20, "max_episode_frames": 400, "baselines": False, "threads": 1, "epsilon": 0.2}
    expected, replays, replay = rainbow.evaluate("space_invaders", **keywords), [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr("rainbow.evaluation.evaluator.acts_on_a_gpu", lambda _: True)
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(1) or replay(graph))
    assert rainbow.evaluate("space_invaders", **keywords) == expected and len(set(expected["scores"])) > 2
    assert 90 < len(replays) <= 100  # the steps of one game
