import json
import pickle
import random
import signal
import sys

import gymnasium
import numpy as np
import pytest
import torch

import rainbow
from tests import parts
from tests.runs import TINY, VECTORS, flags, weights

BRIEF = {"preset": "classic-control", "steps": 60, "learning_starts": 50, "eval_episodes": 2, "threads": 1}


def process_state():
    generators = random.getstate(), pickle.dumps(np.random.get_state()), torch.get_rng_state().tolist()
    return generators, torch.get_num_threads(), signal.getsignal(signal.SIGINT)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [TINY, VECTORS, VECTORS | parts.ALL], ids=["atari", "vector", "own-parts"])
def test_no_global_generator_or_setting_is_touched(tmp_path, settings):
    before = process_state()
    rainbow.train(**settings, run_dir=tmp_path, quiet=True)
    rainbow.evaluate(tmp_path, episodes=1, threads=1, torso=settings.get("torso"))
    policy = rainbow.load_policy(tmp_path, torso=settings.get("torso"))
    policy.act(np.zeros((1, *policy.network.input_shape), np.uint8))
    assert process_state() == before


@pytest.mark.slow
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


def test_a_policy_file_imports_its_module_only_on_request(tmp_path, command, refusal, monkeypatch):
    module = "import gymnasium, tests.games\ngymnasium.register('Theirs-v0', tests.games.Countdown)\n"
    (tmp_path / "their_games.py").write_text(module)
    monkeypatch.syspath_prepend(tmp_path)
    env, run = "their_games:Theirs-v0", tmp_path / "run"
    rainbow.train(env=env, **BRIEF, run_dir=run, quiet=True)
    del sys.modules["their_games"], gymnasium.registry["Theirs-v0"]

    assert "add --env their_games:Theirs-v0" in refusal("evaluate", run)
    rainbow.load_policy(run)
    command("status", run), command("compare", run)
    rainbow.train(env="tests.games:Countdown-v0", **BRIEF, init_from=run, run_dir=tmp_path / "warm", quiet=True)
    assert "their_games" not in sys.modules
    assert json.loads(command("evaluate", run, "--env", env, "--json"))["game"] == env
