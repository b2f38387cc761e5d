"""The preset auto: what it takes from the environment, how it explores, and what it says at the end."""

import json
import re
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, Dict

import rainbow
from rainbow.envs.source import EnvSource
from rainbow.envs.spaces import Spaces
from rainbow.layout import Input, Layout
from rainbow.runs.advice import what_next
from rainbow.runs.folder import RunFolder
from rainbow.runs.request import resolve
from rainbow.settings.config import SWITCHES
from rainbow.settings.resolve import to_config
from rainbow.study.sweeps.grid import Grid
from rainbow.training.exploration import Exploration
from tests.envs.brought import AUTO, Corridor, Recall
from tests.envs.cases import NUMBER, train
from tests.envs.test_reading import sampled
from tests.runs import flags, outcome
from tests.study.builders import write_run

GRID, IMAGE = Box(0, 1, (3, 5, 5), bool), Box(0, 255, (40, 40, 3), np.uint8)
BRIEF = AUTO | {"steps": 240, "eval_episodes": 2}


def fitted(factory, **settings):
    return resolve({"env": "factory/made"} | settings, factory=factory).config


def test_auto_is_a_whole_rainbow_and_the_default_for_an_env_alone():
    config = resolve({"env": "CartPole-v1"}).config
    assert config.preset == "auto" and all(getattr(config, switch) for switch in SWITCHES)
    assert resolve({"game": "pong"}).config.preset == "paper"


@pytest.mark.parametrize(
    ("space", "kind", "history"),
    [
        (NUMBER, "vector", 1),
        (GRID, "grid", 1),
        (IMAGE, "image", 4),
        (Dict(a=NUMBER, b=GRID), "grid", 1),
        (Dict(a=GRID, b=Dict(camera=IMAGE, speed=NUMBER)), "image", 4),
    ],
)
def test_it_chooses_by_the_kind_of_observation(space, kind, history):
    config = fitted(sampled(space))
    assert (config.preset_kind, config.history) == (kind, history)
    assert fitted(sampled(space), hidden_units=7).hidden_units == 7


@pytest.mark.slow
@pytest.mark.parametrize(("length", "cap"), [(0, 1000), (20, 108_000), (2300, 108_000), (52_560, 108_000)])
def test_only_an_episode_that_never_ends_gets_a_short_cap(length, cap):
    assert fitted(partial(Corridor, length), steps=3000).max_episode_frames == cap


def test_an_environment_too_slow_to_tell_asks_for_the_cap(monkeypatch):
    monkeypatch.setattr("rainbow.envs.source._PATIENCE_SECONDS", 0)
    with pytest.raises(rainbow.BadInput, match=r"ended in 300 steps.*give --max-episode-frames"):
        fitted(partial(Corridor, 2300), steps=3000)


@pytest.mark.slow
def test_autos_own_evaluations_play_fewer_episodes_if_they_are_very_long(monkeypatch, tmp_path):
    monkeypatch.setattr("rainbow.evaluation.protocol._LONG_EPISODE_FRAMES", 4)
    settings = {name: value for name, value in BRIEF.items() if name != "eval_episodes"}
    counts = [
        len(train(tmp_path / str(len(given)), partial(Corridor, 20), settings | given).evaluation["scores"])
        for given in ({}, {"eval_episodes": 30})
    ]
    assert counts == [20, 30]


def test_the_cap_is_tried_out_once_for_a_sweep_and_not_again_for_a_run_that_has_begun(tmp_path, monkeypatch):
    trials = []
    monkeypatch.setattr(EnvSource, "_play_at_random", lambda _, steps: trials.append(steps) or (108_000, False))
    monkeypatch.setitem(gymnasium.registry, "Corridor-v0", EnvSpec("Corridor-v0", Corridor))
    jobs = Grid(envs=["Corridor-v0"], variants=["full", "no-priority"], seeds=2).jobs()
    assert {job.config.max_episode_frames for job in jobs} == {1000} and trials == [15_000]
    write_run(tmp_path, env="Corridor-v0", preset="auto", max_episode_frames=1000).rename(run := tmp_path / "run")
    RunFolder(run).update_record(moved=[])
    config = resolve({"env": "Corridor-v0", "n_step": 3, "run_dir": str(run)}).config
    assert config.max_episode_frames == 1000 and trials == [15_000]


def test_a_time_limit_or_a_given_cap_is_kept():
    assert resolve({"env": "MountainCar-v0"}).config.max_episode_frames == 108_000
    assert fitted(Corridor, max_episode_frames=5000).max_episode_frames == 5000


def test_a_sweeps_job_has_the_settings_of_the_same_train_command():
    (job,) = Grid(envs=["minigrid:MiniGrid-LavaGapS5-v0"], settings=[{"keep_replay": True}]).jobs()
    assert job.config == resolve({"env": "minigrid:MiniGrid-LavaGapS5-v0"}).config


@pytest.mark.slow
def test_a_sweep_trains_as_train_does(tmp_path, command):
    settings = BRIEF | {"env": "minigrid:MiniGrid-LavaGapS5-v0"}
    command("sweep", *flags(settings), "--no-baselines", "--out", tmp_path / "study")
    (swept,) = tmp_path.glob("study/*/auto-full-seed1")
    alone = rainbow.train(**settings, run_dir=tmp_path / "alone", quiet=True).run_dir
    assert outcome(swept)["policy"] == outcome(alone)["policy"]


@pytest.mark.slow
def test_memory_uses_the_previous_action_and_reward(tmp_path):
    assert train(tmp_path / "with", Recall, AUTO, memory="gru").evaluation["mean"] > 0.99
    assert train(tmp_path / "without", Recall, AUTO, history=2).evaluation["mean"] < 0.7
    previous = np.zeros((2, 8, 3), np.float32)
    previous[:, -1] = [[1, 0, 0.01], [1, 0, 0]]  # action 0, paid and unpaid
    stacks = {"previous_action_and_reward": previous, "observation": np.zeros((2, 8, 1))}
    assert rainbow.load_policy(tmp_path / "with").act(stacks).tolist() == [0, 1]


def explored(share, epsilon, allowed=None, steps=4000):
    """The actions in one episode, where the greedy one is always 0."""
    layout = Layout((Input("vector", (1,), "float32"),), mask_size=0 if allowed is None else 1000)
    exploration = Exploration(
        to_config({"repeat_share": share, "num_envs": 1}), Spaces(layout, list(map(str, range(1000))))
    )
    exploration.start_episodes([0])
    frames = [layout.pack([np.zeros((1, 1, 1))], True if allowed is None else allowed(step)) for step in range(steps)]
    return np.concatenate([exploration.choose(np.zeros(1, int), stacks[:, -1], epsilon) for stacks in frames])


def test_repeats_have_log_uniform_lengths():
    def lengths(actions):
        return np.diff(np.flatnonzero(np.diff(actions)))

    repeated = lengths(explored(share=1, epsilon=1, steps=12_000))
    assert np.mean(repeated < 8) == pytest.approx(0.5, abs=0.06) and 55 < repeated.max() <= 64
    assert lengths(explored(share=0, epsilon=1)).mean() < 1.01


def test_a_repeat_ends_when_the_mask_rules_it_out():
    actions = explored(share=1, epsilon=1, allowed=lambda step: np.arange(1000) % 2 == step // 5 % 2, steps=200)
    assert (actions % 2 == np.arange(200) // 5 % 2).all()


@pytest.mark.parametrize(
    ("means", "spread", "is_improving"),
    [
        ([0, 30, 60, 90], 5, True),
        ([0, 90, 80, 90], 5, False),
        ([0, 30, 60, 90], 80, False),
        ([0, 99, 99, 100], 0, False),
    ],
)
def test_a_run_that_is_still_improving_says_how_to_go_on(tmp_path, means, spread, is_improving):
    folder = RunFolder(write_run(tmp_path))
    line = json.loads(folder.evaluations.read_text().splitlines()[0])
    lines = [
        line | {"step": 25_000 * (index + 1), "mean": mean, "scores": [mean - spread, mean + spread] * 2}
        for index, mean in enumerate(means)
    ]
    folder.evaluations.write_text("".join(json.dumps(each) + "\n" for each in lines))
    said = what_next(folder.read_config(), folder)
    assert bool(re.search("still improving, from 30 at step 50,000 to 90.*--steps 200000", said)) == is_improving
    assert ("still improving" in said) == is_improving
