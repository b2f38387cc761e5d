import json

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rainbow
from rainbow.envs.source import EnvSource
from rainbow.evaluation import baselines, playing
from rainbow.evaluation.baselines import measure_baselines
from rainbow.settings.config import EnvSettings
from tests.runs import VECTORS
from tests.study.builders import write_run


class Levers(gymnasium.Env):
    """Twenty pulls. Lever 3 pays the most, but a mask may forbid it."""

    observation_space = spaces.Box(0, 20, (1,), np.float32)
    action_space = spaces.Discrete(5)

    def __init__(self, masked=False):
        self.info = {"action_mask": np.int8([1, 1, 1, 0, 1])} if masked else {}

    def reset(self, *, seed=None, options=None):
        self.pulls = 0
        return np.float32([0]), self.info

    def step(self, action):
        assert not self.info or action != 3
        self.pulls += 1
        return np.float32([self.pulls]), [0.0, 1.0, 2.0, 7.0, 0.0][action], self.pulls == 20, False, self.info


def levers(**changes):
    return EnvSource(EnvSettings(env="factory/Levers", **changes), Levers)


def test_the_best_held_action_and_random_play():
    measured = measure_baselines(levers(), epsilon=0, episodes=100)
    assert measured == {"episodes": 100, "random": pytest.approx(40, abs=3), "held": 140, "held_action": "3"}


@pytest.mark.slow
def test_more_processes_give_the_same_baselines(monkeypatch):
    alone = measure_baselines(levers(), epsilon=0.5)
    monkeypatch.setattr(baselines, "_SECONDS_ALONE", 0)
    monkeypatch.setattr(baselines, "play_episodes", None)  # here, but not in the other processes
    assert measure_baselines(levers(), epsilon=0.5, processes=2) == alone


def test_the_protocol_binds_the_baselines():
    assert measure_baselines(levers(max_episode_frames=5), epsilon=0)["held"] == 35
    assert measure_baselines(levers(), epsilon=0.5, episodes=100)["held"] == pytest.approx(90, abs=5)
    assert measure_baselines(levers(env_kwargs='{"masked": true}'), epsilon=0)["held"] == 40


@pytest.mark.slow
def test_random_play_is_what_a_wholly_random_evaluation_scores(tiny_run):
    evaluation = rainbow.evaluate(
        tiny_run, epsilon=1, episodes=3, max_episode_frames=900, seed=5, threads=1, quiet=True
    )
    assert evaluation["baselines"]["random"] == evaluation["mean"] > 0 and evaluation["beats_baselines"] is False


def test_evaluate_shows_them_unless_told_not_to(tmp_path, command):
    rainbow.train(**VECTORS, run_dir=tmp_path, quiet=True)
    said = command("evaluate", tmp_path, "--max-episode-frames", 5)
    assert "baselines: random play 5.0, holding 0 5.0, which this policy does not beat" in said
    assert "baselines" not in command("evaluate", tmp_path, "--no-baselines")


def test_compare_measures_them_once_and_flags_the_runs_that_do_not_beat_them(tmp_path, command):
    for seed, score in ((1, 5), (2, 6)):
        write_run(tmp_path, score=score, seed=seed, env="CartPole-v1", max_episode_frames=5)
    assert "--baselines measures" in command("compare", tmp_path)
    assert "(random play 5.0, holding 0 5.0): full seed 1." in command("compare", tmp_path, "--baselines")
    assert json.loads(command("compare", tmp_path, "--json"))["not_above_baselines"] == [["full", "CartPole-v1", "1"]]


def test_compare_imports_nothing_that_a_run_names(tmp_path, refusal):
    write_run(tmp_path, env="no_such_module:Maze-v0")
    assert "never imports" in refusal("compare", tmp_path, "--baselines")


def test_slow_baselines_take_the_cores_and_do_not_hold_the_score_back(monkeypatch, capsys):
    def measure(source, epsilon, episodes, seed, check, processes):
        check()
        return {"episodes": episodes, "random": processes, "held": None, "held_action": None}

    monkeypatch.setattr(playing, "_SECONDS_BETWEEN_LINES", 0)
    monkeypatch.setattr(playing, "measure_baselines", measure)
    evaluation = rainbow.evaluate("pong", episodes=1, max_episode_frames=60, threads=3, quiet=False)
    assert evaluation["baselines"]["random"] == 3
    assert "the policy's mean is 0.0; measuring random play" in "".join(capsys.readouterr())
