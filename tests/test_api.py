import json
import pickle
import random
import signal
import sys

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import rainbow
from rainbow.envs.adapter import GymnasiumAdapter
from tests import parts
from tests.games import Countdown
from tests.runs import TINY, VECTORS, flags, weights

BRIEF = {"preset": "classic-control", "steps": 60, "learning_starts": 50, "eval_episodes": 2, "threads": 1}


def process_state():
    generators = random.getstate(), pickle.dumps(np.random.get_state()), torch.get_rng_state().tolist()
    return generators, torch.get_num_threads(), signal.getsignal(signal.SIGINT)


def with_spaces(observation_space, action_space=Countdown.action_space):
    class Sampled(gymnasium.Env):
        def reset(self, *, seed=None, options=None):
            return self.observation_space.sample(), {}

        def step(self, action):
            assert self.action_space.contains(action)
            return self.observation_space.sample(), 1.0, True, False, {}

    Sampled.observation_space, Sampled.action_space = observation_space, action_space
    return Sampled


@pytest.mark.parametrize("settings", [TINY, VECTORS, VECTORS | parts.ALL], ids=["atari", "vector", "own-parts"])
def test_no_global_generator_or_setting_is_touched(tmp_path, settings):
    before = process_state()
    rainbow.train(**settings, run_dir=tmp_path, quiet=True)
    rainbow.evaluate(tmp_path, episodes=1, threads=1, torso=settings.get("torso"))
    policy = rainbow.load_policy(tmp_path, torso=settings.get("torso"))
    policy.act(np.zeros((1, *policy.network.input_shape), np.uint8))
    assert process_state() == before


def test_keywords_mirror_the_flags(tiny_run, tmp_path, command):
    command("train", *flags(TINY), "--run-dir", tmp_path)
    result = rainbow.train(**TINY, run_dir=tmp_path, quiet=True)
    assert weights(tmp_path) == weights(tiny_run)
    assert (result.run_dir, result.steps, result.evaluation["step"]) == (tmp_path, 400, 400)
    with pytest.raises(rainbow.BadInput, match="did you mean learning-rate"):
        rainbow.train(game="pong", learning_rat=0.1)


def test_a_policy_gives_q_values_and_actions(tiny_run):
    policy = rainbow.load_policy(str(tiny_run))
    stacks = np.random.default_rng(0).integers(256, size=(5, 4, 84, 84), dtype=np.uint8)
    q_values, actions = policy.q_values(stacks), policy.act(stacks)
    assert (q_values.shape, q_values.dtype, actions.dtype) == ((5, 6), np.float32, np.int64)
    assert np.array_equal(actions, q_values.argmax(1)) and np.array_equal(q_values, policy.q_values(stacks))
    for bad, cause in ((stacks[0], "shape"), (stacks / 255, "uint8")):
        with pytest.raises(ValueError, match=cause):
            policy.act(bad)


def test_a_factory_trains_like_its_id(tmp_path):
    rainbow.train(env="CartPole-v1", **BRIEF, run_dir=tmp_path / "id", quiet=True)
    rainbow.train(env=lambda: gymnasium.make("CartPole-v1"), **BRIEF, run_dir=tmp_path / "factory", quiet=True)
    assert weights(tmp_path / "id") == weights(tmp_path / "factory")


@pytest.mark.parametrize(
    ("space", "shape"),
    [
        (spaces.Discrete(7, start=2), (7,)),
        (spaces.Box(-1, 1, (2, 3), np.float64), (6,)),
        (spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 1, (2,))]), (5,)),
        (spaces.Box(0, 255, (40, 50, 3), np.uint8), (84, 84)),
        (spaces.Box(0, 255, (3, 100, 100), np.uint8), (84, 84)),
    ],
    ids=str,
)
def test_vectors_get_an_mlp_and_images_convolutions(tmp_path, space, shape):
    env = with_spaces(space, spaces.Discrete(3, start=-1))
    rainbow.train(env=env, **BRIEF | {"steps": 52, "batch_size": 2}, run_dir=tmp_path, quiet=True)
    network = rainbow.load_policy(tmp_path).network
    assert network.input_shape[1:] == shape and network.torso[0].weight.ndim == 2 * len(shape)


def test_a_colour_image_becomes_its_luminance():
    env = with_spaces(spaces.Box(0, 255, (30, 30, 3), np.uint8))()
    env.reset = lambda seed: (np.full((30, 30, 3), (255, 0, 0), np.uint8), {})
    assert set(GymnasiumAdapter(env, 10).reset(seed=0)[0].flat) == {round(0.299 * 255)}


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ("Pendulum-v1", "needs Discrete actions"),
        ("CartPol-v1", "CartPole"),
        ("no_such_package:Game-v0", "no_such_package"),
        (with_spaces(spaces.Dict({"a": spaces.Discrete(2)})), "has Dict"),
        (with_spaces(spaces.Box(0, 1, (84, 84, 3))), "float32"),
        (lambda: 3, "must return a gymnasium.Env"),
    ],
)
def test_an_unsupported_environment_is_refused(tmp_path, env, cause):
    with pytest.raises(rainbow.BadInput, match=cause):
        rainbow.train(env=env, **BRIEF, run_dir=tmp_path / "run", quiet=True)
    assert not (tmp_path / "run").exists()


def test_a_policy_file_imports_its_module_only_on_request(tmp_path, command, refusal, monkeypatch):
    module = "import gymnasium, tests.games\ngymnasium.register('Theirs-v0', tests.games.Countdown)\n"
    (tmp_path / "their_games.py").write_text(module)
    monkeypatch.syspath_prepend(tmp_path)
    env, run = "their_games:Theirs-v0", tmp_path / "run"
    rainbow.train(env=env, **BRIEF, run_dir=run, quiet=True)
    del sys.modules["their_games"], gymnasium.registry["Theirs-v0"]

    assert "pass it as --env" in refusal("evaluate", run)
    rainbow.load_policy(run)
    command("status", run), command("compare", run)
    rainbow.train(env="tests.games:Countdown-v0", **BRIEF, init_from=run, run_dir=tmp_path / "warm", quiet=True)
    assert "their_games" not in sys.modules
    assert json.loads(command("evaluate", run, "--env", env, "--json"))["game"] == env
