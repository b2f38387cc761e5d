"""The presets `drq`, `spr`, `bbf`, `btr` and `fast-100k`, scaled down, through the real loop."""

import copy

import numpy as np
import pytest

import rainbow
from rainbow.replay import ReplayMemory
from rainbow.runs.records import read_lines
from rainbow.runs.request import resolve
from rainbow.settings.ingredients import WITHOUT, ingredients
from rainbow.settings.variants import variant_name
from rainbow.study.sweeps.grid import Grid
from rainbow.training import build
from rainbow.training.schedules import beta_at, epsilon_at, horizon_at, is_reset_due, priority_exponent_at
from tests.runs import VECTORS, outcome

CATCH = {
    "env": "tests.games:Catch-v0",
    "device": "cpu",
    "threads": 1,
    "workers": 0,
    "history": 1,
    "image_size": 36,
    "hidden_units": 64,
    "num_envs": 4,
    "update_period_steps": 4,
    "learning_starts": 400,
    "epsilon_hold_steps": 400,
    "epsilon_decay_steps": 1200,
    "batch_size": 32,
    "learning_rate": 1e-3,
    "learning_rate_decay": 0.9,
    "eval_every": 0,
    "eval_episodes": 50,
}
ATOMS = {"atoms": 11, "value_min": -2, "value_max": 2}
# A shift needs a screen of 36 pixels. There `paper`'s torso leaves a map of 1×1, and `impala` is too slow for a test.
PREDICTING = {"torso": "padded", "torso_width": 1, "spr_steps": 1, "spr_weight": 0.5, "update_period_steps": 8}
SCALED_DOWN = {
    "drq": {"steps": 2400},
    "fast-100k": {"steps": 2400, "anneal_updates": 100, "first_n_step": 4, "target_rate": 0.2},
    "spr": PREDICTING | {"steps": 3200, "initial_weights": "he", "noise_sigma": 0.1, "n_step": 3},
    "bbf": PREDICTING | {
        "steps": 4400, "reset_period_updates": 350, "anneal_updates": 100, "first_n_step": 4, "target_rate": 0.1,
    },
    "btr": {
        "steps": 3600, "sticky_actions": 0, "image_size": 12, "torso_width": 1, "pooled_size": 2, "quantiles": 4,
        "initial_weights": "he", "target_period_updates": 20, "learning_rate": 5e-4, "epsilon_decay_steps": 800,
    },
}  # fmt: skip
BRIEF = {"steps": 72, "learning_starts": 48, "batch_size": 3, "log_every": 4, "eval_every": 24, "eval_episodes": 1}
BRIEF |= {"reset_period_updates": 3, "eval_processes": 0, "update_period_steps": 4}


def settings_of(preset):
    return CATCH | (ATOMS if config(preset).is_categorical else {}) | SCALED_DOWN[preset] | {"preset": preset}


def config(preset, **changes):
    return resolve({"game": "pong", "preset": preset} | changes).config


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("preset", SCALED_DOWN)
def test_each_preset_solves_a_pixel_game(tmp_path, preset, device):
    assert rainbow.train(**settings_of(preset) | {"device": device}, run_dir=tmp_path).evaluation["mean"] >= 0.95


def assert_resumes_bit_for_bit(folder, settings):
    settings = settings | BRIEF | {"quiet": True}
    rainbow.train(**settings, run_dir=folder / "whole")
    for stop in (56, 64, 72):
        callback = lambda event, stop=stop: event.step < stop  # noqa: E731
        assert rainbow.train(**settings, run_dir=folder / "stopped", callbacks=[callback]).steps == stop
    assert outcome(folder / "stopped") == outcome(folder / "whole")


@pytest.mark.slow
@pytest.mark.parametrize("preset", SCALED_DOWN)
def test_each_preset_resumes_bit_for_bit_across_resets(tmp_path, preset):
    assert_resumes_bit_for_bit(tmp_path, settings_of(preset))


@pytest.mark.slow
def test_the_fast_path_resumes_with_shifts_resets_and_a_target_that_acts(tmp_path):
    small = {"game": "pong", "device": "cpu", "threads": 1, "workers": 0, "num_envs": 4, "max_episode_frames": 100}
    network = {"torso": "small", "hidden_units": 8, "replay_capacity": 1000, "eval_frames": 0}
    ingredients = {"augmentation": "shift", "act_with_target": True, "target_period_updates": 1, "target_rate": 0.1}
    assert_resumes_bit_for_bit(tmp_path, small | network | ingredients)


@pytest.mark.slow
def test_a_run_resumes_while_its_priority_exponent_falls(tmp_path):
    falling = {"first_priority_exponent": 2.0, "priority_exponent": 0.5, "anneal_updates": 20}
    assert_resumes_bit_for_bit(tmp_path, VECTORS | falling)
    assert '"fast-cpu"' in (tmp_path / "whole" / "run.json").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["bbf", "btr"])  # which between them have every new kind of layer
def test_a_presets_policy_is_played_filmed_and_exported(tmp_path, preset, command):
    smaller = {"torso_width": 1, "hidden_units": 8, "num_envs": 1, "update_period_steps": 20, "max_episode_frames": 100}
    run_dir = tmp_path / "run"
    rainbow.train(game="pong", preset=preset, **BRIEF | smaller, layer_norm=True, threads=1, run_dir=run_dir)
    command("evaluate", run_dir, "--episodes", 1, "--threads", 1, "--no-baselines", "--video", tmp_path / "game.gif")
    command("export", run_dir, "--out", tmp_path / "policy.onnx")  # which compares its Q-values with the policy's
    assert (tmp_path / "game.gif").exists() and (tmp_path / "policy.onnx").exists()
    assert "pong" in command("compare", run_dir)


def test_the_worked_schedule_of_n_and_the_discount():
    bbf = config("bbf")
    n_steps, discounts = zip(*(horizon_at(bbf, u) for u in (0, 1000, 2500, 5000, 7500, 10_000, 30_000)), strict=True)
    assert n_steps == (10, 9, 7, 5, 4, 3, 3)
    assert discounts == pytest.approx([0.97, 0.976170, 0.983130, 0.990513, 0.994665, 0.997, 0.997], abs=1e-6)
    every = [horizon_at(bbf, updates).n_step for updates in range(10_000)]
    assert [every.index(n) for n in range(9, 2, -1)] == [427, 1350, 2390, 3579, 4966, 6633, 8720]
    assert horizon_at(config("bbf", multi_step=False), 0) == (1, pytest.approx(0.97))


def test_the_worked_schedule_of_the_priority_exponent():
    schedule = {"first_priority_exponent": 2.0, "priority_exponent": 0.125, "anneal_updates": 100}
    exponents = [priority_exponent_at(config("fast", **schedule), updates) for updates in (0, 10, 25, 50, 99, 100)]
    assert exponents == [2, 1.5, 1, 0.5, 0.13, 0.125]
    assert priority_exponent_at(config("fast", priority=False), 0) == 0


def test_bbf_resets_three_times_and_keeps_beta_at_a_half():
    bbf, resets = config("bbf"), [0]
    for updates in range(bbf.total_updates + 1):
        resets += [updates] * is_reset_due(bbf, updates, updates - resets[-1])
    assert (bbf.total_updates, resets[1:]) == (196_000, [40_000, 80_000, 120_000])
    assert beta_at(bbf, 3000) == beta_at(bbf, bbf.steps) == 0.5


@pytest.mark.parametrize(
    ("preset", "expected"),
    [
        ("drq", {0: 1, 1600: 1, 4100: 0.505, 6600: 0.01, 10**5: 0.01}),
        ("spr", {2000: 1, 2001: 0}),
        ("bbf", {2000: 1, 3000: 0.5, 4001: 0}),
        ("btr", {0: 1, 2_000_000: 0.374, 24_999_999: 0.01, 25_000_000: 0}),
    ],
)
def test_each_presets_epsilon(preset, expected):
    assert {step: epsilon_at(config(preset), step) for step in expected} == pytest.approx(expected, abs=5e-4)


def test_a_reset_draws_each_network_afresh_and_restarts_adam_and_the_annealing(tmp_path, monkeypatch):
    states, horizons, reset, sample = [], [], build.reset_learner, ReplayMemory.sample_into

    def watched_reset(*arguments):
        states.append(copy.deepcopy(arguments[-1].learner.state_dict()))
        reset(*arguments)
        states.append(copy.deepcopy(arguments[-1].learner.state_dict()))

    monkeypatch.setattr(build, "reset_learner", watched_reset)
    monkeypatch.setattr(ReplayMemory, "sample_into", lambda *given: horizons.append(given[4].n_step) or sample(*given))
    schedule = {"update_period_steps": 32, "updates_per_period": 2, "learning_starts": 64, "steps": 224, "num_envs": 1}
    schedule |= {"reset_period_updates": 3, "anneal_updates": 2, "first_n_step": 12, "initial_weights": "he"}
    rainbow.train(**VECTORS | schedule, run_dir=tmp_path, quiet=True)
    assert horizons == [12, 6, 3, 12, 6, 3, 12, 6, 3, 3] and read_lines(tmp_path / "metrics.jsonl")[-1]["updates"] == 10
    drawn = []
    for before, after in zip(states[::2], states[1::2], strict=True):
        assert np.array_equal(after["online"]["torso.layers.0.bias"], before["online"]["torso.layers.0.bias"] / 2)
        assert before["online"]["value.hidden.bias"].any() and not after["online"]["value.hidden.bias"].any()
        for group in ("first_moments", "second_moments", "adam_steps"):
            assert not any(each.any() for each in after[group].values())
        drawn += [after[network]["value.hidden.weight"].tobytes() for network in ("online", "target")]
    assert len(set(drawn)) == 4


def test_every_ingredient_of_a_preset_has_an_ablation():
    tried = set()
    for preset in SCALED_DOWN:
        names = ingredients(config(preset))
        jobs = Grid(["pong"], ["full", *(f"no-{name}" for name in names)], settings=[{"preset": preset}]).jobs()
        assert [variant_name(job.config) for job in jobs] == ["full", *(f"no-{name}" for name in names)]
        assert all(name not in ingredients(job.config) for name, job in zip(names, jobs[1:], strict=True))
        tried.update(names)
    assert WITHOUT.keys() - tried == {"layer-norm", "memory"}


@pytest.mark.parametrize(
    ("preset", "changes", "name"),
    [
        ("bbf", {"reset_period_updates": 0, "auxiliary_loss": "none"}, "no-spr-no-resets"),
        ("bbf", {"reset_period_updates": 20_000}, "full"),
        ("drq", {"augmentation": "shift"}, "augmentation-shift"),
        ("paper", {"auxiliary_loss": "spr", "layer_norm": True}, "with-spr-with-layer-norm"),
    ],
)
def test_a_variant_is_named_by_its_ingredients(preset, changes, name):
    assert variant_name(config(preset, **changes)) == name


def test_a_sweeps_own_variant_may_have_an_ablations_name():
    (job,) = Grid(["pong"], ["no-resets"], overrides={"no-resets": {"n_step": 9}}).jobs()
    assert job.config.n_step == 9


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("--game pong --spectral-norm", "only impala has; use --no-spectral-norm"),
        ("--game pong --preset bbf --torso tests.parts:flat_torso", "use --torso-width 1"),
        ("--game pong --preset bbf --optimizer torch.optim:SGD", "use --weight-decay 0"),
        ("--game pong --anneal-updates 5", "needs --first-n-step"),
        ("--game pong --preset bbf --discount 1 --first-discount 0.9", "discount below 1"),
        ("--game pong --pooled-size 8", "larger than the 7×7 map"),
        ("--env CartPole-v1 --preset drq", "is for images"),
        ("--env CartPole-v1 --auxiliary-loss spr", "a map of features"),
    ],
)
def test_a_combination_that_makes_no_sense_is_refused(refusal, words, reason):
    assert reason in refusal("train", *words.split(), "--dry-run")
