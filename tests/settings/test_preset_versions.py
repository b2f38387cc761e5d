"""What began with an earlier version of a preset stays with that version."""

import shutil
from pathlib import Path

import pytest

import rainbow
from rainbow.runs.config_files import with_config_file
from rainbow.runs.folder import RunFolder
from rainbow.runs.request import resolve
from rainbow.settings.presets import earlier_presets, latest_version, preset_settings, presets
from rainbow.settings.variants import variant_name
from rainbow.study.sweeps.grid import Grid
from tests.runs import VECTORS, outcome
from tests.training.test_resume import stop_at

UNVERSIONED_RUN = Path(__file__).with_name("unversioned")
SHORT = VECTORS | {"preset": "fast", "num_envs": 2, "update_period_steps": 2}


def forget_the_version(run_dir):
    folder = RunFolder(run_dir)
    folder.config.write_text(folder.config.read_text().replace("preset_version = 1\n", ""))
    folder.update_record(moved=[name for name in folder.read_record()["moved"] if name != "preset_version"])


def test_every_earlier_version_is_kept():
    expected = {f"{name}-{version}" for name in presets() for version in range(1, latest_version(name))}
    assert earlier_presets().keys() == expected


@pytest.mark.parametrize(
    ("given", "version", "head"),
    [({}, 3, "qr-dqn"), ({"preset_version": 2}, 2, "qr-dqn"), ({"preset_version": 1}, 1, "auto")],
)
def test_a_new_run_takes_the_latest_version_or_the_one_asked_for(given, version, head, tmp_path):
    config = resolve({"game": "pong", "preset": "fast", "run_dir": tmp_path} | given).config
    assert (config.preset_version, config.head, variant_name(config)) == (version, head, "full")


@pytest.mark.parametrize(("preset", "latest"), [("fast", 3), ("paper", 2), ("auto", 1)])
def test_a_version_that_does_not_exist_is_refused(refusal, preset, latest):
    said = refusal("train", "--game", "pong", "--preset", preset, "--preset-version", latest + 1, "--dry-run")
    assert said.endswith(f"the preset {preset} has no version {latest + 1}; its latest is {latest}")


def test_a_run_that_records_no_version_is_of_the_first():
    config, first = RunFolder(UNVERSIONED_RUN).read_config(), preset_settings("fast", {"preset_version": 1})
    assert "preset_version" not in (UNVERSIONED_RUN / "config.toml").read_text()
    assert variant_name(config) == "full"
    assert (
        (config.target_period_updates, config.n_step) == (first["target_period_updates"], first["n_step"]) == (100, 5)
    )


def test_a_copy_of_its_config_repeats_it(tmp_path):
    copy = shutil.copy(UNVERSIONED_RUN / "config.toml", tmp_path / "mine.toml")
    config = resolve(*with_config_file(copy, {"run_dir": tmp_path / "run"})).config
    assert config == RunFolder(UNVERSIONED_RUN).read_config()


@pytest.mark.slow
def test_the_same_command_continues_it_with_its_own_settings(tmp_path):
    rainbow.train(**SHORT, preset_version=1, run_dir=tmp_path / "whole", quiet=True)
    stop_at(100, tmp_path / "stopped", **SHORT, preset_version=1)
    forget_the_version(tmp_path / "stopped")
    rainbow.train(**SHORT, run_dir=tmp_path / "stopped", quiet=True)
    rainbow.train(**SHORT, run_dir=tmp_path / "new", quiet=True)
    assert outcome(tmp_path / "stopped") == outcome(tmp_path / "whole") != outcome(tmp_path / "new")


@pytest.mark.slow
def test_the_same_command_finds_it_in_its_default_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stop_at(100, begun := Path("results/runs/CartPole-v1/fast-full-seed1"), **SHORT, preset_version=1)
    forget_the_version(begun)
    request = resolve(SHORT)
    assert (request.run_dir, request.config) == (begun, RunFolder(begun).read_config())
    assert resolve(SHORT | {"seed": 2}).config.preset_version == 3


def test_a_run_from_a_policy_with_another_head_is_named_for_that_head():
    with_atoms = Path(__file__).parents[1] / "formats" / "trained" / "space_invaders.safetensors"
    request = resolve({"game": "space_invaders", "preset": "fast", "init_from": str(with_atoms)})
    assert request.run_dir.name == "fast-head-categorical-seed1"


@pytest.mark.slow
def test_a_sweep_that_has_begun_gives_its_version_to_all_its_runs(tmp_path):
    settings = {name: value for name, value in SHORT.items() if name != "env"}
    grid = Grid(envs=["Acrobot-v1", "CartPole-v1"], variants=["full", "no-priority"], seeds=2, settings=[settings])
    assert {job.config.preset_version for job in grid.jobs(tmp_path)} == {3}
    begun = tmp_path / "CartPole-v1" / "fast-full-seed1"
    stop_at(100, begun, **SHORT, preset_version=1)
    forget_the_version(begun)
    assert {(job.config.preset_version, job.config.head) for job in grid.jobs(tmp_path)} == {(1, "auto")}
