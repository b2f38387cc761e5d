import json
import math
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch

import rainbow
from rainbow.backends.plain import PlainBackend
from rainbow.envs.atari import AtariEnv
from rainbow.evaluation.evaluator import Evaluator
from rainbow.replay import ReplayMemory
from rainbow.runs.records import read_lines
from rainbow.runs.request import resolve
from rainbow.settings.config import FIELDS, SWITCHES, Config
from rainbow.training.metrics import effective_sample_share
from rainbow.training.schedules import beta_at, epsilon_at, lr_boost_at, lr_scale_at
from tests.data.logs import ENV
from tests.games import Catch
from tests.other_values import OTHER_VALUES
from tests.runs import TINY, flags, outcome, tensorboard_scalars, weights

BRIEF = TINY | {"steps": 260, "eval_episodes": 0, "max_episode_frames": 2000, "game": "breakout", "fire_on_reset": True}
CATCH = {
    "env": "tests.games:Catch-v0",
    "preset": "smoke",
    "threads": 1,
    "steps": 2000,
    "learning_starts": 200,
    "target_period_updates": 50,
    "hidden_units": 64,
    "learning_rate": 1e-3,
    "value_min": -2,
    "value_max": 2,
    "atoms": 11,
    "noise_sigma": 0.5,
    "epsilon_greedy": True,
    "eval_every": 0,
    "eval_episodes": 50,
}


def trained(run_dir, **settings):
    return weights(rainbow.train(**settings, run_dir=run_dir, quiet=True).run_dir)


def means(weights):
    return weights.get("advantage.hidden.weight") or weights["shared.weight"]


@pytest.fixture(scope="module")
def brief(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("brief"), **BRIEF)


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("changes", [{}, {"num_envs": 4, "workers": 2}], ids=str)
def test_solves_a_pixel_game(tmp_path, device, changes):
    result = rainbow.train(**CATCH, **changes, device=device, run_dir=tmp_path, quiet=True)
    assert result.evaluation["mean"] >= 0.95
    starts = np.zeros((20, 4, 84, 84), np.uint8)
    starts[:, -1] = [Catch().reset(seed=seed)[0] for seed in range(20)]
    # The reward comes with the fourth step. Exploration inside the 3-step windows costs a little of it.
    assert rainbow.load_policy(tmp_path).q_values(starts).max(1) == pytest.approx(0.99**3, abs=0.2)


def test_evaluation_pools_screens_even_if_training_never_does(tmp_path, monkeypatch):
    shares, reset = [], AtariEnv.reset
    monkeypatch.setattr(AtariEnv, "reset", lambda env, **kw: shares.append(env._unpooled_share) or reset(env, **kw))
    rainbow.train(**TINY | {"steps": 120}, unpooled_share=1, run_dir=tmp_path, quiet=True)
    assert set(shares) == {0, 1}


TEN_UPDATES = BRIEF | {"steps": 140}
NO_GAME = {"game": None, "sticky_actions": 0, "fire_on_reset": False}
# What a setting needs before it can matter.
LOG = Path(__file__).parents[1] / "data" / "steps.csv"
CONTEXTS = {
    "sticky_actions": {"epsilon_greedy": True},  # an untrained agent holds one action anyway
    "epsilon_start": {"epsilon_greedy": True},
    "repeat_share": {"epsilon_greedy": True, "epsilon_decay_steps": 100},
    "adaptive_range": {"game": "space_invaders", "learning_starts": 200, "steps": 240, "epsilon_greedy": True},
    "standardise": NO_GAME | {"env": "CartPole-v1"},
    "all_masks": NO_GAME | {"env": "tests.envs.brought:Legal-v0", "epsilon_greedy": True},
    "epsilon_end": {"epsilon_greedy": True, "epsilon_decay_steps": 100},
    "epsilon_decay_steps": {"epsilon_greedy": True},
    "epsilon_decay_share": {"epsilon_greedy": True},
    "epsilon_schedule": {"epsilon_greedy": True, "epsilon_decay_steps": 100},
    "epsilon_hold_steps": {"epsilon_greedy": True, "epsilon_decay_steps": 100},
    "epsilon_stop_steps": {"epsilon_greedy": True},
    "target_rate": {"target_period_updates": 5},
    "reset_period_updates": {"steps": 220},
    "reset_kept_share": {"reset_period_updates": 3},
    "anneal_updates": {"first_n_step": 7, "anneal_updates": 30},
    "first_n_step": {"anneal_updates": 15, "first_discount": 0.9},
    "first_discount": {"anneal_updates": 15, "first_n_step": 7},
    "first_learning_rate": {"anneal_updates": 15, "first_n_step": 7},
    "first_priority_exponent": {"anneal_updates": 15, "first_n_step": 7},
    "shift_pixels": {"augmentation": "shift"},
    "spectral_norm": {"torso": "impala", "steps": 120},
    **{name: {"munchausen": True} for name in ("munchausen_scale", "munchausen_temperature")},
    **{name: {"auxiliary_loss": "spr", "steps": 120} for name in ("spr_steps", "spr_weight", "spr_batch_norm")},
    "pal": {"distributional": False, "priority": False},
    "pal_exponent": {"pal": True},
    "pal_threshold": {"pal": True},
    "clip_rewards": NO_GAME | {"env": "tests.games:Countdown-v0"},
    **{name: NO_GAME | {"env": "CartPole-v1"} for name in ("env", "env_kwargs", "wrappers", "vector")},
    **{name: NO_GAME | {"env": ENV, "data": LOG} for name in ("log_share", "cql_weight")},
    **{name: NO_GAME | {"env": "tests.games:ColourCatch-v0"} for name in ("observation", "image_size", "colour")},
}


@pytest.fixture(scope="module")
def unchanged(tmp_path_factory):
    """The weights in a context, which is trained once for all the settings that need it."""
    return cache(lambda **context: trained(tmp_path_factory.mktemp("unchanged"), **TEN_UPDATES | context))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.gpu] if name == "tf32" else [])
        for name, field in FIELDS.items()
        if not field.metadata["resumable"] and not name.startswith("preset_")  # those only choose other settings
    ],
)
def test_each_setting_changes_the_weights(unchanged, tmp_path, name, monkeypatch):
    monkeypatch.setattr("rainbow.backends.devices.multiplies_bfloat16", lambda _: True)
    context = CONTEXTS.get(name, {"device": "cuda", "deterministic": True} if name == "tf32" else {})
    value = OTHER_VALUES[name]
    if name == "init_from":
        value = rainbow.train(**BRIEF | {"steps": 110}, run_dir=tmp_path / "origin", quiet=True).run_dir
    elif value == getattr(resolve(BRIEF).config, name) or name in ("clip_rewards", "standardise", "all_masks"):
        value = FIELDS[name].default
    assert means(trained(tmp_path / "after", **TEN_UPDATES | context | {name: value})) != means(unchanged(**context))


@pytest.mark.slow
def test_plain_dqn_trains(brief, tmp_path):
    assert means(trained(tmp_path, **BRIEF | dict.fromkeys(SWITCHES, False))) != means(brief)


@pytest.mark.slow
@pytest.mark.parametrize(
    "change", [{}, {"eval_episodes": 1, "eval_noise": True}, {"replay_storage": "compressed"}], ids=str
)
def test_the_same_seed_gives_the_same_weights(brief, tmp_path, change):
    assert trained(tmp_path, **BRIEF | change) == brief


@pytest.mark.gpu
def test_deterministic_cuda_repeats(tmp_path):
    settings = BRIEF | {"device": "cuda", "deterministic": True, "num_envs": 8}
    assert trained(tmp_path / "one", **settings) == trained(tmp_path / "two", **settings)


@pytest.mark.slow
@pytest.mark.parametrize("num_envs", [1, 3, 7])
def test_the_budget_does_not_depend_on_the_environments(tmp_path, monkeypatch, num_envs):
    betas, sample = [], ReplayMemory.sample_into
    monkeypatch.setattr(
        ReplayMemory, "sample_into", lambda *arguments: betas.append(arguments[3]) or sample(*arguments)
    )
    trained(tmp_path, **CATCH | {"steps": 250, "update_period_steps": 2, "eval_episodes": 0}, num_envs=num_envs)
    assert betas == pytest.approx(np.linspace(0.4, 1, 25))
    last = read_lines(tmp_path / "metrics.jsonl")[-1]
    assert (last["step"], last["updates"]) == (250, 25)


def test_noise_is_redrawn_once_an_update_period_in_warm_up_too(tmp_path, monkeypatch):
    draws, act = [], PlainBackend.act
    monkeypatch.setattr(
        PlainBackend,
        "act",
        lambda self, stacks: draws.append(self.learner.noise.normals[0, 0].item()) or act(self, stacks),
    )
    trained(tmp_path, **BRIEF | {"steps": 120, "fast_path": False})
    assert [draws.count(draw) for draw in dict.fromkeys(draws)] == [4] * 30


@pytest.mark.slow
@pytest.mark.parametrize(("clip_rewards", "stored"), [(True, 1), (False, 5)])
def test_rewards_are_clipped_for_learning_only(tmp_path, monkeypatch, clip_rewards, stored):
    rewards, add = set(), ReplayMemory.add
    monkeypatch.setattr(ReplayMemory, "add", lambda *arguments: rewards.update(arguments[3]) or add(*arguments))
    settings = CATCH | {"env": "tests.games:Countdown-v0", "steps": 210, "clip_rewards": clip_rewards}
    result = rainbow.train(**settings, run_dir=tmp_path, quiet=True)
    assert rewards == {stored} and set(result.evaluation["scores"]) == {5, 200}
    assert read_lines(tmp_path / "metrics.jsonl")[-1]["score"] > 40


def test_schedules():
    paper = Config()
    assert [beta_at(paper, step) for step in (0, 20_004, 25_010_002, 50_000_000)] == pytest.approx([0.4, 0.4, 0.7, 1])
    assert epsilon_at(paper, 0) == 0 and lr_scale_at(paper, paper.steps) == 1
    decaying = Config(learning_rate_decay=0.8)
    assert [lr_scale_at(decaying, step) for step in (20_004, 25_010_002, 50_000_000)] == pytest.approx([1, 0.6, 0.2])
    boosted = Config(learning_rate=1e-4, first_learning_rate=9e-4, anneal_updates=100)
    assert [lr_boost_at(boosted, updates) for updates in (0, 50, 100, 500)] == pytest.approx([9, 3, 1, 1])
    assert lr_boost_at(Config(first_learning_rate=9e-4), 0) == lr_boost_at(Config(anneal_updates=100), 0) == 1
    assert [epsilon_at(Config(noisy=False), step) for step in (0, 31_250, 10**6)] == pytest.approx([1, 0.505, 0.01])
    for steps in (100_000, 3_000_000):
        scaled = Config(noisy=False, steps=steps, epsilon_decay_share=0.1)
        assert [epsilon_at(scaled, steps // each) for each in (20, 10, 1)] == pytest.approx([0.505, 0.01, 0.01])


def test_effective_sample_share():
    assert effective_sample_share(np.array([1.0, 2, 3, 4])) == pytest.approx(100 / 120)


def test_metrics_are_plain_numbers_in_both_logs(tiny_run):
    lines = read_lines(tiny_run / "metrics.jsonl")
    assert [(line["step"], line["frames"]) for line in lines] == [(step, 4 * step) for step in range(50, 401, 50)]
    names = {"loss", "gradient_norm", "q_mean", "score", "beta", "noise_size", "end_atom_mass", "priority_ess"}
    assert names | {"replay_fill", "memory_gb", "steps_per_second"} <= {name for line in lines for name in line}
    assert all(type(value) in (int, float) and math.isfinite(value) for line in lines for value in line.values())
    assert sum(share for name, share in lines[-1].items() if name.startswith("action_share/")) == pytest.approx(1)
    assert lines[-1]["end_atom_mass"] == pytest.approx(2 / 51, rel=0.3) and lines[0]["replay_fill"] == 50 / 150
    logged = {(step, tag): value for step, tag, value in tensorboard_scalars(tiny_run) if "evaluation" not in tag}
    assert logged == pytest.approx(
        {(line["step"], name): line[name] for line in lines for name in line if name != "step"}
    )


@pytest.mark.slow
def test_the_run_folder_repeats_the_run(tiny_run, tmp_path, command):
    command("train", "--config", tiny_run / "config.toml", "--run-dir", tmp_path)
    assert outcome(tmp_path) == outcome(tiny_run)
    record = json.loads((tmp_path / "run.json").read_text())
    assert (record["status"], record["step"], record["versions"]["torch"]) == ("done", 400, torch.__version__)


def test_best_is_the_policy_with_the_best_evaluation(tmp_path, monkeypatch):
    scores = iter([1.0, 3.0, 2.0])
    evaluate = Evaluator.evaluate
    monkeypatch.setattr(
        "rainbow.evaluation.evaluator.Evaluator.evaluate",
        lambda *arguments: evaluate(*arguments) | {"mean": next(scores)},
    )
    trained(tmp_path, **CATCH | {"steps": 230, "eval_every": 110, "eval_episodes": 1})
    assert [rainbow.load_policy(tmp_path / name).header.step for name in ("best.safetensors", "")] == [220, 230]


@pytest.mark.slow
def test_output_that_is_no_terminal_gets_plain_lines(tmp_path, command, monkeypatch):
    monkeypatch.setattr("rainbow.runs.progress._SECONDS_BETWEEN_LINES", 0)
    monkeypatch.setattr("rainbow.evaluation.evaluator._SECONDS_BETWEEN_LINES", 0)
    said = command("train", *flags(TINY), "--run-dir", tmp_path)
    assert "\r" not in said and "step 300 of 400 (75%)" in said and "left, recent score" in said
    assert "evaluating: 0 of 1 episode(s) finished, 0 frames played" in said
