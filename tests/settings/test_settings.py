import argparse
import tomllib
from dataclasses import asdict, replace
from pathlib import Path

import pytest

from rainbow.cli import train
from rainbow.cli.flags import given_layers
from rainbow.errors import BadInput
from rainbow.runs.folder import RunFolder
from rainbow.runs.request import resolve
from rainbow.settings.config import SWITCHES, Config
from rainbow.settings.files import read_config_file, read_layer
from rainbow.settings.presets import presets
from rainbow.settings.stored import to_toml
from rainbow.settings.values import read_count
from rainbow.settings.variants import variant_name
from tests.other_values import OTHER_VALUES
from tests.runs import flags

CLEAN = 'game = "pong"\nsteps = 100000\nlearning_rate = 0.0001\npriority = false\n'


def layers(*words):
    parser = argparse.ArgumentParser(add_help=False)
    train.add_arguments(parser)
    return given_layers(parser.parse_args([str(word) for word in words]))


def config(*words):
    return resolve(*layers("--game", "pong", *words))[0]


@pytest.fixture
def file(tmp_path):
    def write(text, encoding="utf-8"):
        (path := tmp_path / "réglages 1.toml").write_bytes(text.encode(encoding))
        return path

    return write


def test_the_defaults_are_the_paper_preset():
    first = Config(game="pong")
    assert config("--preset-version", "1") == first
    assert config() == replace(first, preset_version=2, num_envs=32, tf32=True, auto_compile=True)
    assert config("--num-envs", "1", "--no-tf32", "--no-compile") == replace(first, preset_version=2)
    paper = config()
    assert (paper.steps * 4, paper.target_period_updates * paper.update_period_steps * 4) == (200_000_000, 32_000)


def test_the_data_efficient_preset():
    preset = config("--preset", "data-efficient")
    assert (preset.steps, preset.total_updates, preset.n_step, preset.final_eval_episodes) == (100_000, 98_400, 20, 100)


def test_every_setting_is_a_flag_and_a_key(file):
    values = OTHER_VALUES
    assert layers(*flags(values))[1] == values == read_config_file(file(to_toml(Config(**values))))


def test_no_default_ever_changes():
    """A stored file lacks the settings that came after it. Add a line to defaults.toml for each new setting."""
    pinned = tomllib.loads(Path(__file__).with_name("defaults.toml").read_text())
    assert asdict(Config()) == pinned


def test_every_setting_is_stored():
    assert tomllib.loads(to_toml(Config())) == asdict(Config())


@pytest.fixture
def later_preset(monkeypatch):
    monkeypatch.setitem(presets(), "later", {"noisy": False, "priority_signal": "kl", "augmentation": "a:shift"})


def test_a_default_that_undoes_its_preset_is_stored(later_preset, tmp_path):
    chosen, folder = config("--preset", "later", "--augmentation", "none"), RunFolder(tmp_path)
    folder.write_config(chosen)
    assert folder.read_config() == chosen == config("--config", folder.config)


@pytest.mark.parametrize(
    ("words", "variant"),
    [
        ("", "full"),
        ("--noisy --no-double", "no-double-with-noisy"),
        ("--priority-signal cross-entropy", "cross-entropy-priority"),
        ("--augmentation none", "augmentation-none"),
    ],
)
def test_a_variant_is_named_against_its_preset(later_preset, words, variant):
    assert variant_name(config("--preset", "later", *words.split())) == variant


def test_long_names_of_parts_still_give_folders_of_their_own():
    names = {variant_name(config("--torso", f"{'package.' * 40}module:{last}")) for last in "ab"}
    assert [len(name) for name in names] == [160, 160]


def test_every_shipped_preset_is_full():
    assert {variant_name(config("--preset", name)) for name in presets()} == {"full"}


@pytest.mark.parametrize("name", ["sticky_actions", "fire_on_reset", "preprocessing", "noop_max_frames"])
def test_an_atari_setting_is_refused_elsewhere(name):
    with pytest.raises(BadInput, match="is for Atari games, not for --env"):
        resolve({"env": "CartPole-v1", name: OTHER_VALUES[name]})
    assert name not in resolve({"env": "CartPole-v1"}).config.rules


def test_preset_then_file_then_flags_and_the_last_flag_wins(file):
    path = file('preset = "smoke"\nseed = 5\nn_step = 7\nframes = 8000\ndouble = false')
    result = config("--config", path, "--seed", 8, "--seed", 9, "--no-noisy", "--noisy")
    assert (result.seed, result.n_step, result.steps, result.hidden_units) == (9, 7, 2000, 256)
    assert (result.double, result.noisy) == (False, True)
    assert config("--config", path, "--steps", 900).steps == 900


def test_what_one_setting_implies_yields_to_what_is_said():
    assert config("--game", "ALE/Pong-v5").sticky_actions == 0.25
    assert config("--game", "ALE/Pong-v5", "--sticky-actions", 0).sticky_actions == 0
    assert config("--eval-episodes", 3).eval_frames == 0
    assert config("--preset", "fast").epsilon_decay_share > 0
    assert config("--preset", "fast", "--epsilon-decay-steps", 9).epsilon_decay_share == 0
    assert config("--preset", "data-efficient", "--eval-episodes", 3).final_eval_episodes == 0
    assert (
        config("--preset", "data-efficient", "--eval-episodes", 3, "--final-eval-episodes", 9).final_eval_episodes == 9
    )


@pytest.mark.parametrize(
    ("words", "variant"),
    [
        ([], "full"),
        (["--no-prior"], "no-priority"),
        (["--no-double", "--no-multi-step"], "no-double-no-multi-step"),
        (flags(dict.fromkeys(SWITCHES, False)), "dqn"),
        (["--priority-signal", "kl"], "kl-priority"),
        (["--pal"], "pal"),
        (["--torso", "data-efficient", "--learning-rate", 1], "full"),
        (["--torso", "ideas.small:Torso", "--no-noisy"], "no-noisy-torso-ideas.small.Torso"),
        (["--label", "../mine"], "_mine"),
    ],
)
def test_the_default_folder_names_the_variant(words, variant):
    assert resolve(*layers("--game", "Pong", *words))[1].as_posix() == f"results/runs/pong/paper-{variant}-seed1"


@pytest.mark.parametrize("text", [100000, 1e5, "100000", "100_000", "100,000", "1e5", "1E+05", "100k", "100K", "0.1M"])
def test_counts(text):
    assert read_count("steps", text) == 100_000


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8-sig"),
        (CLEAN, "utf-16"),
        ("# réglages\n" + CLEAN, "cp1252"),
        (CLEAN.replace("\n", "\r\n"), "utf-8"),
        (CLEAN.replace("\n", "\r"), "utf-8"),
        (CLEAN.replace("learning_rate", "Learning-Rate").replace("0.0001", '"1e-4"'), "utf-8"),
        (CLEAN.replace("100000", "1e5"), "utf-8"),
        (CLEAN.replace("100000", '"100k"'), "utf-8"),
        (CLEAN.replace("steps = 100000", 'frames = "400k"'), "utf-8"),
        (CLEAN.replace("priority = false", "no-prior = true"), "utf-8"),
    ],
)
def test_files_as_people_save_them(file, text, encoding):
    expected = replace(config(), steps=100_000, learning_rate=1e-4, priority=False)
    assert resolve(read_config_file(file(text, encoding)))[0] == expected


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("batchsize = 3", "unknown setting 'batchsize'; did you mean batch-size?"),
        ("seed = 100k", "straight quotes"),
        ("discount = 0,99", "not valid TOML"),
        ("discount = nan", "finite number"),
        ("seed = true", "whole number"),
        ("noisy = 2", "true or false"),
        ("learning-rate = 0.5", "set twice"),
        ("steps = 5", "not valid TOML"),
        ("[replay]", "settings are flat"),
    ],
)
def test_a_bad_line_is_named(file, refusal, line, cause):
    message = refusal("train", "--config", file(f"{CLEAN}{line}\n"))
    assert "réglages 1.toml, line 5" in message and cause in message


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--game spaceinvader", "did you mean space_invaders?"),
        ("--game combat", "cannot be played"),
        ("--env CartPole-v1", "either --game or --env"),
        ("--preset smoek", "did you mean smoke?"),
        ("--learning-rte 1", "did you mean --learning-rate?"),
        ("--out here", "did you mean --run-dir?"),
        ("--gamma=0.9", "did you mean --discount?"),
        ("--learning-rate nan", "finite"),
        ("--learning-rate -1e-4", "above 0"),
        ("--steps -5", "at least 1"),
        ("--steps 1.5", "whole number"),
        ("--steps 1e99", "too large"),
        ("--steps 100", "before its first update"),
        ("--steps 1M --frames 4M", "not both"),
        ("--frames 1000001", "multiple of 4"),
        ("--sticky-actions 1", "below 1"),
        ("--value-min 10", "below value-max"),
        ("--replay-capacity 5", "at least 14"),
        ("--learning-starts 10 --num-envs 8", "at least 32"),
        ("--pal --priority", "uniform sampling"),
        ("--device gpu", "auto, cpu, cuda"),
        ("--torso big", "one of paper, data-efficient, small"),
        ("--config nowhere.toml", "cannot read"),
        ("--seed", "expected one argument"),
    ],
)
def test_bad_input_gets_one_line_before_any_work(refusal, tmp_path, words, cause):
    assert cause in refusal("train", "--game", "pong", "--run-dir", tmp_path / "run", *words.split())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("words", ["train --logdir here", "evaluate here --gamma 0.9"])
def test_no_flag_is_offered_that_is_far_off_or_another_commands(refusal, words):
    message = refusal(*words.split())
    assert "unknown argument" in message and "--color" not in message and "--discount" not in message


def test_only_switches_can_be_negated():
    with pytest.raises(BadInput, match="unknown setting"):
        read_layer({"no_steps": 5})
