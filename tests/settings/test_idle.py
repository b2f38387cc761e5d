"""Every setting that a user gives acts as given, or is refused."""

import pytest

import rainbow
from rainbow.replay.memory import Horizon
from rainbow.runs.folder import RunFolder
from rainbow.runs.idle_settings import idle_settings
from rainbow.runs.request import resolve
from rainbow.settings.config import FIELDS
from rainbow.settings.idle import why_idle
from rainbow.settings.needs import Task
from rainbow.training.schedules import epsilon_at, horizon_at, lr_boost_at, priority_exponent_at
from tests.other_values import OTHER_VALUES
from tests.runs import TINY, VECTORS, flags, weights

EVERYTHING_OFF = {"priority": False, "multi_step": False, "distributional": False, "dueling": False}
EVERYTHING_OFF["fast_path"] = False  # as an idle setting may still rule a backend out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "need"),
    [
        ("--game pong --first-n-step 5", "--anneal-updates"),
        (
            "--game pong --anneal-updates 5",
            "--first-n-step, --first-discount, --first-learning-rate or --first-priority-exponent",
        ),
        (
            "--game pong --preset fast --no-priority --first-priority-exponent 2",
            "--priority, with a --priority-exponent above 0",
        ),
        ("--game pong --epsilon-end 0.1", "--epsilon-greedy or --no-noisy"),
        ("--game pong --spr-weight 2", "--auxiliary-loss spr"),
        ("--game pong --no-priority --beta-start 0.1", "--priority, with a --priority-exponent above 0"),
        ("--game pong --eval-episodes 0 --final-eval-episodes 5", "--eval-episodes above 0"),
        ("--game pong --preset btr --atoms 11", "a head with atoms: categorical or hl-gauss"),
        ("--game pong --preset drq --noise-sigma 0.3", "--noisy"),
        ("--env CartPole-v1 --torso-width 2", "observations that are images"),
        ("--env CartPole-v1 --no-life-loss-terminal", "an Atari game"),
        ("--game pong --head qr-dqn --no-distributional", "--distributional"),
        ("--game pong --head hl-gauss --quantiles 8", "--distributional, with iqn or qr-dqn"),
    ],
)
def test_a_setting_that_cannot_act_is_refused(refusal, tmp_path, words, need):
    for command in (["train", "--run-dir"], ["sweep", "--out"]):
        assert refusal(*command, tmp_path / "new", *words.split()).endswith(f"would do nothing, as it needs {need}")
    assert not (tmp_path / "new").exists()


@pytest.mark.slow
def test_what_is_called_idle_leaves_the_weights_alone(tmp_path):
    """All at once, each at another value, by way of a run's own config.toml, which may repeat them."""
    rainbow.train(**{k: v for k, v in VECTORS.items() if k != "n_step"}, **EVERYTHING_OFF, run_dir=tmp_path / "one")
    folder = RunFolder(tmp_path / "one")
    config, task, idle = folder.read_config(), Task({"vector"}), {}
    # These bring others to life, or need a torso or a log.
    for name in FIELDS.keys() - {"spectral_norm", "anneal_updates", "log_share"}:
        changed = type(config)(**vars(config) | {name: OTHER_VALUES[name]})
        idle |= {name: OTHER_VALUES[name]} if why_idle(name, changed, task) else {}
    assert len(idle) > 30
    folder.write_config(type(config)(**vars(config) | idle))
    rainbow.train(config=folder.config, run_dir=tmp_path / "two", quiet=True)
    assert sorted(weights(tmp_path / "two").values()) == sorted(weights(tmp_path / "one").values())  # by any name
    assert RunFolder(tmp_path / "two").read_config() == folder.read_config()


def test_a_stored_run_may_repeat_an_idle_setting(tmp_path):
    folder = RunFolder(rainbow.train(**VECTORS, run_dir=tmp_path, quiet=True).run_dir)
    folder.config.write_text(folder.config.read_text().replace("spr_weight = 5.0", "spr_weight = 2.0"))
    assert rainbow.train(**VECTORS | {"steps": 220}, spr_weight=2, run_dir=tmp_path, quiet=True).steps == 220


def test_a_flag_may_switch_off_what_a_file_tunes(tmp_path, command, refusal):
    (tmp_path / "my.toml").write_text("priority_exponent = 0.7")
    arguments = ["train", *flags(TINY), "--config", tmp_path / "my.toml", "--dry-run", "--run-dir", tmp_path / "run"]
    assert "no-priority" in command(*arguments, "--no-priority")
    (tmp_path / "my.toml").write_text("spr_weight = 2")
    assert "--spr-weight 2.0 would do nothing" in refusal(*arguments)


def test_a_sweep_compares_no_identical_runs(tmp_path, command, refusal):
    sweep = ["sweep", "--game", "pong", "--preset", "smoke", "--out", tmp_path / "out", "--dry-run"]
    assert "2 to start" in command(*sweep, "--variants", "full", "no-noisy", "--epsilon-end", 0.1)
    (tmp_path / "grid.toml").write_text('variants = ["full", "no-noisy"]\n[grid]\nnoise_sigma = [0.2, 0.3]')
    assert "no-noisy,noise-sigma=0.2 and no-noisy,noise-sigma=0.3 have the same" in refusal(
        *sweep, tmp_path / "grid.toml"
    )


@pytest.mark.parametrize("preset", ["fast", "fast-100k", "bbf"])
def test_a_value_that_is_given_holds_from_the_first_update(preset):
    request = resolve({"game": "pong", "preset": preset, "learning_rate": 1e-4, "n_step": 3, "discount": 0.9})
    assert (lr_boost_at(request.config, 0), horizon_at(request.config, 0)) == (1, Horizon(3, 0.9))
    assert request.run_dir.name == f"{preset}-full-seed1" and not idle_settings(request, Task())


@pytest.mark.parametrize("exponent", [0.0, 0.7])
def test_a_priority_exponent_that_is_given_holds_from_the_first_update(exponent):
    config = resolve({"game": "pong", "preset": "fast", "priority_exponent": exponent}).config
    assert priority_exponent_at(config, 0) == exponent


def test_a_schedule_that_is_given_stands():
    def first(**given):
        config = resolve({"game": "pong", "preset": "fast", "learning_rate": 1e-4}, given).config
        return horizon_at(config, 0).n_step, pytest.approx(config.learning_rate * lr_boost_at(config, 0))

    assert first() == (10, 1e-4)
    assert first(n_step=3, anneal_updates=100) == (10, 1.2e-3)
    assert first(n_step=3, first_n_step=7, first_learning_rate=3e-4) == (7, 3e-4)


def test_trained_weights_start_with_little_random_play(tmp_path, command):
    origin = rainbow.train(**VECTORS, run_dir=tmp_path / "origin", quiet=True).run_dir
    settings = VECTORS | {"init_from": str(origin)}
    assert [epsilon_at(resolve(settings).config, step) for step in (0, 10_000)] == pytest.approx([0.05, 0.01])
    assert epsilon_at(resolve(settings | {"epsilon_start": 0.5}).config, 5_000) == pytest.approx(0.255)
    assert "with ε at 0.05 (--epsilon-start)" in command("train", *flags(settings), "--dry-run")
