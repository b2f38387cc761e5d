import json
from functools import partial

import gymnasium
import numpy as np
import pettingzoo
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import rainbow
from rainbow.envs import vector_pool
from rainbow.runs.folder import RunFolder
from rainbow.runs.request import resolve
from rainbow.settings.files import read_layer
from tests.envs.vectors import LIMIT, Masked, Steps, assert_are_windows, copies_of
from tests.runs import outcome
from tests.training.test_resume import stop_at

SMALL = {
    "device": "cpu", "threads": 1, "steps": 600, "num_envs": 5, "learning_starts": 100, "hidden_units": 8,
    "batch_size": 16, "n_step": 3, "discount": 0.5, "value_min": 0, "value_max": 12, "replay_capacity": 200,
    "eval_every": 300, "eval_episodes": 6, "log_every": 100,
}  # fmt: skip
every_mode = pytest.mark.parametrize("mode", AutoresetMode, ids=lambda mode: mode.name)


def train(env, folder, **changes):
    settings = {name: value for name, value in (SMALL | changes).items() if value is not None}
    return rainbow.train(env=env, **settings, run_dir=folder, quiet=True)


@every_mode
@pytest.mark.parametrize("kind", [SyncVectorEnv, pytest.param(AsyncVectorEnv, marks=pytest.mark.slow)])
def test_no_transition_crosses_a_reset_and_a_cut_keeps_its_last_observation(tmp_path, batches, mode, kind):
    result = train(copies_of(Steps, mode, kind), tmp_path, log_info="time")
    assert assert_are_windows(batches, 3, 0.5).all()
    whole_scores = {sum(range(length + 1)) for length in range(1, LIMIT + 1)}
    assert set(result.evaluation["scores"]) <= whole_scores and len(result.evaluation["scores"]) == 6
    assert all(line["reward_share"] == 1 and line["final_info/time"] > line["info/time"] for line in result.history)


@every_mode
def test_restarts_of_all_copies_leave_true_transitions_and_whole_scores(tmp_path, monkeypatch, batches, mode):
    monkeypatch.setattr(vector_pool, "_LEAST_ROUNDS", 7)
    monkeypatch.setattr(vector_pool, "_LEAST_EPISODES", 1)
    train(copies_of(Steps, mode), tmp_path, n_step=1)
    assert assert_are_windows(batches, 1, 0.5).all()


@every_mode
@pytest.mark.parametrize("where", ["info", "observation", "method"])
def test_a_mask_binds_wherever_it_is_given(tmp_path, mode, where):
    make = copies_of(partial(Masked, where), mode)  # which asserts that each action is allowed
    result = train(make, tmp_path)
    assert result.policy.header.layout.mask_size == 3
    assert rainbow.evaluate(tmp_path, env=make, episodes=5, quiet=True)["baselines"]["held"] > 0


@every_mode
@pytest.mark.parametrize("changes", [{}, {"memory": "gru", "history": 3}], ids=["plain", "memory"])
def test_a_stopped_run_ends_like_an_undisturbed_one(tmp_path, monkeypatch, mode, changes):
    monkeypatch.setattr(vector_pool, "_LEAST_ROUNDS", 40)
    make = copies_of(Steps, mode)
    train(make, tmp_path / "whole", **changes)
    stop_at(330, tmp_path / "stopped", env=make, **SMALL | changes)
    train(make, tmp_path / "stopped", **changes)
    assert outcome(tmp_path / "stopped") == outcome(tmp_path / "whole")


@every_mode
def test_evaluation_does_not_favour_short_episodes(mode):
    scores = rainbow.evaluate(lambda _: 1, env=copies_of(Steps, mode), episodes=900, baselines=False)["scores"]
    mean = np.mean([sum(range(min(length, LIMIT) + 1)) for length in range(1, LIMIT + 4)])
    assert len(scores) == 900 and np.mean(scores) == pytest.approx(mean, abs=0.8)  # 3 standard errors


def test_the_overlapped_engine_learns_from_true_transitions(tmp_path, as_on_a_gpu, batches):
    result = train(copies_of(Steps), tmp_path)
    assert "cuda-graphs" in (tmp_path / "run.json").read_text()
    assert result.steps == 600 and all((batch.returns >= 1).all() for batch in batches)


def test_a_factory_of_a_fixed_size_sets_the_number_of_copies(tmp_path):
    def seven():
        return SyncVectorEnv([Steps] * 7)

    train(seven, tmp_path / "a", num_envs=None, steps=210)
    assert RunFolder(tmp_path / "a").read_config().num_envs == 7
    with pytest.raises(rainbow.BadInput, match="has 7 copies, and num-envs is 5"):
        train(seven, tmp_path / "b")


def test_an_id_with_only_a_vector_form_trains_and_is_evaluated(tmp_path, command):
    env = "tests.envs.vectors:OnlyVector-v0"
    train(env, tmp_path)
    assert len(json.loads(command("evaluate", tmp_path, "--env", env, "--episodes", 20, "--json"))["scores"]) == 20


@pytest.mark.parametrize(("copies", "says"), [(8, "8 environment(s)"), (64, "one vector environment of 64 copies")])
def test_an_id_with_both_forms_takes_the_vector_one_for_many_copies(command, tmp_path, copies, says):
    assert says in command("train", "--env", "CartPole-v1", "--num-envs", copies, "--run-dir", tmp_path, "--dry-run")


@pytest.mark.parametrize(
    ("env", "given", "expected"),
    [
        ("CartPole-v1", {}, (0.99, 10, 128)),
        ("results.auto.own_tasks:Shops-v0", {}, (0.95, 2, 64)),
        ("MountainCar-v0", {}, (0.985, 7, 128)),
        ("tests.envs.vectors:Steps-v0", {}, (0.99, 10, 128)),  # its episodes differ in length
        ("CartPole-v1", {"env_kwargs": {"max_episode_steps": 30}}, (0.95, 2, 128)),
        ("MountainCar-v0", {"discount": 0.9, "multi_step": False}, (0.9, 7, 128)),
        ("MountainCar-v0", {"steps": 100_000}, (0.99, 3, 4)),  # too few for rare updates
        ("MountainCar-v0", {"preset_kind": "vector"}, (0.99, 3, 4)),
    ],
)
def test_many_copies_get_rarer_updates_and_a_horizon_that_fits_the_time_limit(tmp_path, env, given, expected):
    config = resolve(read_layer({"env": env, "num_envs": 64, "run_dir": tmp_path} | given)).config
    assert (config.discount, config.n_step, config.update_period_steps) == expected


@pytest.mark.slow
def test_the_vector_form_of_cartpole_is_learned(tmp_path):
    result = rainbow.train(env="CartPole-v1", num_envs=256, steps=300_000, run_dir=tmp_path, threads=1, quiet=True)
    assert result.evaluation["mean"] > 300 and RunFolder(tmp_path).read_config().vector


@pytest.mark.slow
def test_the_vector_environment_of_ale_trains(tmp_path):
    def pong(num_envs):
        from ale_py.vector_env import AtariVectorEnv

        return AtariVectorEnv("pong", num_envs, num_threads=1, max_num_frames_per_episode=400)

    changes = {"num_envs": 2, "steps": 260, "eval_episodes": 2, "value_min": -5, "batch_size": 4}
    result = train(pong, tmp_path, **changes)
    assert result.policy.header.layout.stacked and -4 <= result.evaluation["mean"] <= 0
    assert result.history[-1]["games"] == 2


class Undeclared(gymnasium.vector.VectorWrapper):
    metadata = property(lambda self: {})
    unwrapped = property(lambda self: self)


class Misdeclared(Undeclared):
    metadata = property(lambda self: {"autoreset_mode": AutoresetMode.NEXT_STEP})


@pytest.mark.parametrize(
    ("make", "changes", "says"),
    [
        (lambda num_envs: Undeclared(copies_of(Steps)(num_envs)), {}, "does not say when it resets"),
        (lambda num_envs: Misdeclared(copies_of(Steps, AutoresetMode.SAME_STEP)(num_envs)), {}, "same-step mode"),
        (copies_of(Steps), {"wrappers": "gymnasium.wrappers:FlattenObservation"}, "for a scalar environment"),
        (copies_of(Steps), {"workers": 2}, "workers"),
        (Steps, {"vector": True}, "no vector form"),
        (lambda num_envs: gymnasium.wrappers.vector.NormalizeObservation(copies_of(Steps)(num_envs)), {}, "running"),
        (copies_of(lambda: gymnasium.wrappers.NormalizeObservation(Steps())), {}, "running statistics"),
    ],
)
def test_what_cannot_be_read_rightly_is_refused(tmp_path, make, changes, says):
    with pytest.raises(rainbow.BadInput, match=says):
        train(make, tmp_path, **changes)


@pytest.mark.parametrize("form", ["aec", "parallel"])
def test_pettingzoo_is_refused_by_name(tmp_path, form):
    with pytest.raises(rainbow.BadInput, match=r"PettingZoo.*one_seat\.py"):
        train(lambda: pettingzoo.make(form, "classic/rps-v2"), tmp_path)
