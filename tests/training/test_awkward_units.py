"""Outliers, wide ranges, coarse floats and offsets do not stand in the way of learning."""

from functools import partial

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box
from gymnasium.wrappers import FrameStackObservation
from torch import nn

import rainbow
from rainbow.envs import reading
from rainbow.envs.source import EnvSource
from rainbow.settings.config import EnvSettings
from rainbow.training import input_statistics
from tests.envs.awkward import Shift, Signs
from tests.envs.brought import AUTO
from tests.envs.cases import Cue, train
from tests.runs import outcome
from tests.training.test_resume import stop_at

NORMALS = np.random.default_rng(0).normal(size=2000)


def fitted(values, sampled=slice(1, None, 2)):
    statistics, column = input_statistics.new_statistics(1), np.float32(values)[:, None]
    input_statistics.add_rows(statistics, column)
    return [each.item() for each in input_statistics.fit(statistics, column[sampled])]


@pytest.mark.parametrize("values", [NORMALS, np.exp(NORMALS), NORMALS.round(), np.where(NORMALS > 1, NORMALS, 0)])
def test_a_feature_without_outliers_has_its_mean_and_deviation(values):
    assert fitted(values) == pytest.approx([values.mean(), values.std(), 0], rel=1e-5)


@pytest.mark.parametrize("spoilt", [slice(0, 1), slice(1, 2), slice(0, 1200)], ids=["not sampled", "once", "mostly"])
@pytest.mark.parametrize("outlier", [9999, -3e38])
def test_outliers_are_left_out(spoilt, outlier):
    for values, expected in ((NORMALS.copy(), [0, 1, 0]), (1.0 * (NORMALS > 0), [0.5, 1, 0])):
        values[spoilt] = outlier
        assert fitted(values) == pytest.approx(expected, abs=0.1)


READINGS = {
    "a glitch": lambda sign, generator: 1e6 if generator.random() < 0.002 else sign + generator.normal(0, 0.1),
    "orders of magnitude": lambda sign, generator: sign * 10 ** generator.uniform(0, 6),
}


@pytest.mark.slow
@pytest.mark.parametrize("fast_path", [True, False])
@pytest.mark.parametrize("name", READINGS)
def test_an_odd_reading_is_learned_from(tmp_path, name, fast_path):
    assert train(tmp_path, partial(Signs, READINGS[name]), AUTO, fast_path=fast_path).evaluation["mean"] > 9.3


@pytest.mark.slow
@pytest.mark.parametrize("ends", [True, False])
def test_a_wage_on_every_step_changes_nothing_that_is_learned(tmp_path, ends):
    results = {
        wage: train(tmp_path / str(wage), partial(Signs, wage=wage, ends=ends), AUTO) for wage in (0, 1000, -1e5)
    }
    assert min(each.evaluation["mean"] - 10 * wage for wage, each in results.items()) > 8  # chance is 5
    assert len({str(outcome(each.run_dir)["policy"]) for each in results.values()}) == 1


@pytest.mark.slow
@pytest.mark.parametrize(("wage", "best"), [(10, 21), (-10, -9)])
def test_where_episodes_can_end_early_the_wage_counts(tmp_path, wage, best):
    assert train(tmp_path, partial(Shift, wage), AUTO).evaluation["mean"] == best


class Tip(nn.Module):
    def __init__(self, shape, size):
        super().__init__()
        self.size = size

    def forward(self, inputs):
        return torch.full((len(inputs),), self.size), torch.zeros(len(inputs))


@pytest.mark.slow
@pytest.mark.parametrize("size", [0.5, 5.0, -1000.0])
@pytest.mark.parametrize("changes", [{"head": "examples.own_head:Gaussian"}, {"preset": "classic-control"}], ids=str)
def test_the_range_follows_a_reward_bonus(tmp_path, size, changes):
    result = train(tmp_path, Cue, AUTO, reward_bonus=partial(Tip, size=size), **changes)
    (wrong, right), *_ = np.sort(result.policy.q_values([[[0]]]))
    assert result.evaluation["mean"] == 1 and 0.5 < right - wrong < 1.5


@pytest.mark.slow
def test_offsets_and_bends_resume_bit_for_bit(tmp_path):
    env = partial(Signs, READINGS["orders of magnitude"], wage=50)
    settings = AUTO | {"env": env, "steps": 1200, "eval_episodes": 2, "reward_bonus": partial(Tip, size=9.0)}
    stop_at(800, tmp_path / "stopped", **settings)
    for name in ("stopped", "whole"):
        rainbow.train(**settings, run_dir=tmp_path / name, quiet=True)
    assert outcome(tmp_path / "stopped") == outcome(tmp_path / "whole")


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float64, np.int64])
def test_a_reading_too_fine_for_float32_is_learned_and_deployed(tmp_path, command, dtype):
    meter = partial(Signs, lambda sign, _: 10**12 + sign, dtype=dtype)
    result = train(tmp_path, meter, AUTO)
    stacks = np.array([[[10**12 - 1, 0]], [[10**12 + 1, 0]]], dtype)
    assert result.evaluation["mean"] == 10 and result.policy.act(stacks).tolist() == [0, 1]
    assert [result.policy.player().act(each[0]) for each in stacks] == [0, 1]
    command("export", tmp_path, "--out", tmp_path / "meter.onnx")
    (q_values, _) = onnxruntime.InferenceSession(tmp_path / "meter.onnx").run(None, {"stacks": np.float64(stacks)})
    assert q_values.argmax(1).tolist() == [0, 1]


def ledger(shape=(1, 8), high=100_000, dtype=np.int64):
    """Large numbers, and the cue among them."""

    def show(cue):
        table = np.full(shape, 40_000, dtype)
        table.flat[3] = cue
        return table

    return Cue(Box(0, high, shape, dtype), show)


def kind_of(factory):
    (only,) = EnvSource(EnvSettings(env="own"), factory).spaces.layout.inputs
    return only.kind, only.shape


@pytest.mark.parametrize("changes", [{}, {"high": 2**62}, {"shape": (2, 2, 2), "high": np.inf, "dtype": np.float32}])
def test_an_array_of_large_numbers_is_a_vector(changes):
    assert kind_of(partial(ledger, **changes)) == ("vector", (8,))


def test_stacked_frames_of_floats_are_the_image_that_their_bytes_are():
    picture = np.random.default_rng(0).integers(256, size=(84, 84), dtype=np.uint8)

    def frames(scale):
        env = Cue(Box(0, 255 / scale, (84, 84), np.float32), lambda _: np.float32(picture / scale))
        return FrameStackObservation(env, 4)

    for scale in (255, 1):
        frame, _ = EnvSource(EnvSettings(env="own"), partial(frames, scale)).make().reset(seed=0)
        assert frame.dtype == np.uint8 and np.array_equal(frame, [picture] * 4)


@pytest.mark.slow
def test_a_run_keeps_the_reading_that_it_began_with(tmp_path, monkeypatch):
    settings = AUTO | {"env": ledger, "steps": 400, "eval_episodes": 2}
    with monkeypatch.context() as earlier:
        earlier.setattr(reading, "_needs_no_scaling", lambda *_: True)
        rainbow.train(**settings, run_dir=tmp_path / "whole", quiet=True)
        stop_at(300, tmp_path / "stopped", **settings)
    result = rainbow.train(**settings, run_dir=tmp_path / "stopped", quiet=True)
    assert result.policy.header.layout.kinds == {"grid"} and outcome(result.run_dir) == outcome(tmp_path / "whole")
    assert len(rainbow.evaluate(result.run_dir, env=ledger, episodes=3, save="again")["evaluations"]) == 1
    warm = rainbow.train(**settings, init_from=result.run_dir, run_dir=tmp_path / "warm", quiet=True)
    assert warm.policy.header.layout.kinds == {"grid"}
