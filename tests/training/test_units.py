"""Learning does not depend on the units of rewards or of observations."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box
from gymnasium.wrappers import TransformReward

import rainbow
from rainbow.replay import ReplayMemory
from rainbow.runs.folder import RunFolder
from rainbow.settings.presets import presets
from rainbow.settings.resolve import to_config
from rainbow.training.input_statistics import add_rows
from tests.envs.brought import AUTO, Lottery
from tests.envs.cases import Cue, train
from tests.runs import outcome, weights
from tests.training.test_resume import stop_at

SHORT = AUTO | {"steps": 700, "eval_episodes": 2, "log_every": 100}


def paying(factor):
    return lambda: TransformReward(gymnasium.make("CartPole-v1"), lambda reward: factor * reward)


@pytest.mark.slow
@pytest.mark.parametrize("head", ["categorical", "hl-gauss", "qr-dqn", "scalar"])
def test_rewards_times_a_power_of_two_give_the_same_weights(tmp_path, head):
    def learned(factor):
        found = weights(train(tmp_path / str(factor), paying(factor), SHORT, head=head, steps=300).run_dir)
        return {name: each for name, each in found.items() if not name.startswith("value_scale.")}

    assert learned(2.0**20) == learned(2.0**-20)


@pytest.mark.slow
@pytest.mark.parametrize("fast_path", [True, False])
@pytest.mark.parametrize("pay", [1e6, 1e-6])
def test_q_values_come_in_the_units_of_the_rewards(tmp_path, pay, fast_path):
    result = train(tmp_path, partial(Cue, pay=pay), AUTO, fast_path=fast_path)
    assert result.evaluation["mean"] == pytest.approx(pay)
    assert rainbow.load_policy(tmp_path).q_values([[[0]], [[1]]]) / pay == pytest.approx(np.eye(2), abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(("gain", "offset"), [(1000, 5000), (1e-4, 0), (1, 1e5)])
def test_an_input_is_learned_from_in_any_units(tmp_path, gain, offset):
    space = Box(-np.inf, np.inf, (1,), np.float32)
    env = partial(Cue, space, lambda cue: np.float32([gain * cue + offset]), actions=3)
    assert train(tmp_path, env, AUTO).evaluation["mean"] == 1


@pytest.mark.slow
def test_a_rare_prize_keeps_its_true_mean(tmp_path):
    train(tmp_path, Lottery, AUTO, steps=8000, batch_size=64)
    assert rainbow.load_policy(tmp_path).q_values([[[0]]])[0] == pytest.approx([30, 100], abs=24)  # one atom


@pytest.mark.parametrize("preset", presets())
def test_every_preset_adapts_with_an_env_unless_a_range_is_given(preset):
    own = {"env": "CartPole-v1", "preset": preset}
    assert to_config(own).adaptive_range and to_config(own).standardise
    assert not to_config(own, {"value_max": 50}).adaptive_range
    assert not to_config({"game": "pong", "preset": preset}).adaptive_range


@pytest.mark.slow
@pytest.mark.parametrize("changes", [{}, {"fast_path": False}, {"memory": "gru", "history": 3}])
def test_a_run_resumes_bit_for_bit(tmp_path, changes):
    settings = SHORT | changes | {"env": "CartPole-v1", "batch_size": 8}
    rainbow.train(**settings, run_dir=tmp_path / "whole", quiet=True)
    for step in (100, 450):  # before the first fit, and between two
        stop_at(step, tmp_path / "stopped", **settings)
    rainbow.train(**settings, run_dir=tmp_path / "stopped", quiet=True)
    assert outcome(tmp_path / "stopped") == outcome(tmp_path / "whole")


def test_a_trained_start_keeps_the_units_of_its_inputs(tmp_path):
    origin = train(tmp_path / "origin", "CartPole-v1", SHORT, steps=300).run_dir
    before, after = weights(origin), weights(train(tmp_path / "next", "CartPole-v1", SHORT, init_from=origin).run_dir)
    statistics = [name for name in before if name.endswith((".mean", ".gain"))]
    assert len(statistics) == 2 and all(before[name] == after[name] for name in statistics)
    assert RunFolder(tmp_path / "next").read_config().adaptive_range


def replay_of(rewards, ends, cuts, capacity=10_000):
    """Each argument is [steps, environments]."""
    memory = ReplayMemory(capacity, (1,), history=1, num_envs=rewards.shape[1], frame_dtype=np.float32)
    frames, actions = np.zeros((rewards.shape[1], 1), np.float32), np.zeros(rewards.shape[1], int)
    for reward, end, cut in zip(rewards, ends, cuts, strict=True):
        memory.add(frames, actions, reward, end, cut & ~end, frames)
    return memory


@pytest.mark.parametrize("seed", range(5))
def test_the_range_is_that_of_returns_summed_one_by_one(seed):
    generator, discount = np.random.default_rng(seed), 0.9
    rewards = generator.integers(-2, 4, (300, 3)).astype(float)  # each recurs, so none is left out
    ends, cuts = generator.random((2, 300, 3)) < 0.05
    rest = rewards.mean() / (1 - discount * (1 - ends.mean()))

    def return_from(step, env):
        if step == len(rewards):
            return rest
        ahead = 0 if ends[step, env] else rest if cuts[step, env] else return_from(step + 1, env)
        return rewards[step, env] + discount * ahead

    returns = [-2, 3, *(return_from(*place) for place in np.ndindex(rewards.shape))]
    assert replay_of(rewards, ends, cuts).return_range(discount) == pytest.approx((min(returns), max(returns)))


def test_one_disaster_does_not_stretch_the_range_and_a_prize_that_recurs_does():
    rewards, ends = np.resize([0.0, 1.0], (3000, 1)), np.ones((3000, 1), bool)
    rewards[1500] = -1e6
    assert replay_of(rewards, ends, ~ends).return_range(0.99) == (0, 1)
    rewards[[7, 2900]] = 500
    assert replay_of(rewards, ends, ~ends).return_range(0.99) == (0, 500)


def test_running_statistics_are_those_of_all_rows():
    generator, statistics = np.random.default_rng(0), np.zeros((6, 3))
    rows = np.stack([generator.normal(5000, 3, 200), generator.integers(2, size=200), np.ones(200)], 1)
    for part in np.split(rows.astype(np.float32), 10):
        add_rows(statistics, part)
    expected = [[200] * 3, rows.mean(0), 200 * rows.var(0), rows.min(0), rows.max(0), [1, 0, 0]]
    assert statistics == pytest.approx(np.array(expected), rel=1e-4)
