"""What each format version stored must always open. Never change these folders: add one for a new version."""

import json
import shutil
from pathlib import Path

import ale_py
import numpy as np
import pytest

import rainbow
from rainbow.replay import ReplayMemory
from rainbow.runs.records import read_lines

STACKS = (np.arange(2 * 4 * 84 * 84) % 251).astype(np.uint8).reshape(2, 4, 84, 84)


@pytest.fixture(params=sorted(Path(__file__).parent.glob("v*")), ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


@pytest.fixture
def expected(stored):
    return json.loads((stored / "expected.json").read_text())


def test_a_policy_gives_its_q_values(stored, expected):
    assert rainbow.load_policy(stored / "run").q_values(STACKS) == pytest.approx(
        np.array(expected["q_values"]), abs=1e-5
    )


def test_the_policy_that_the_first_release_shipped_gives_its_q_values():
    stored = Path(__file__).with_name("trained")
    expected = json.loads((stored / "expected.json").read_text())
    policy = rainbow.load_policy(stored / "space_invaders.safetensors")
    assert policy.q_values(STACKS) == pytest.approx(np.array(expected["q_values"]), abs=1e-4)


@pytest.mark.slow
def test_an_interrupted_run_goes_on_as_it_would_have(stored, expected, command):
    run = stored / "run"
    saved_by = json.loads((run / "run.json").read_text())["versions"]["ale-py"]
    assert "interrupted, step 62 of 100" in command("status", run)
    said = command("train", "--config", run / "config.toml", "--run-dir", run)
    assert "Continuing from step 62" in said
    assert [line["step"] for line in read_lines(run / "metrics.jsonl")] == [20, 40, 60, 80, 100]
    if saved_by == ale_py.__version__:
        final = rainbow.load_policy(run).q_values(STACKS)
        assert final == pytest.approx(np.array(expected["final_q_values"]), abs=1e-3)  # another CPU rounds otherwise
    else:
        assert "episodes in play restart" in said


def test_a_run_with_a_users_parts_goes_on_as_it_would_have(tmp_path, monkeypatch, command):
    stored = shutil.copytree(Path(__file__).with_name("own-parts"), tmp_path / "stored")
    monkeypatch.syspath_prepend(stored)
    run, expected = stored / "run", json.loads((stored / "expected.json").read_text())

    def q_values():
        return rainbow.load_policy(run, torso="stored_parts:torso").q_values(np.ones((1, 1, 4)))

    assert q_values() == pytest.approx(np.array(expected["q_values"]), abs=1e-4)
    assert "Continuing from step 60" in command("train", "--config", stored / "mine.toml", "--run-dir", run)
    assert q_values() == pytest.approx(np.array(expected["final_q_values"]), abs=1e-2)


def test_a_replay_gives_its_next_batch(stored, expected):
    batch = ReplayMemory.load(stored / "replay").sample(16, beta=0.5)
    for name, values in expected["batch"].items():
        assert getattr(batch, name) == pytest.approx(np.array(values))


@pytest.mark.slow
def test_a_finished_sweep_is_read_and_its_run_extended(stored, command):
    (run,) = (stored / "sweep").glob("*/*seed1")
    score = read_lines(run / "evaluations.jsonl")[-1]["mean"]
    assert json.loads(command("compare", stored / "sweep", "--json"))["scores"] == {"CartPole-v1": {"full": [score]}}
    arguments = ["train", "--config", run / "config.toml", "--run-dir", run]
    assert "already finished" in command(*arguments)
    assert "Continuing from step 100" in command(*arguments, "--steps", 160)


@pytest.mark.slow
@pytest.mark.parametrize("again", ["the same command", "the folder alone", "without run.json"])
@pytest.mark.parametrize("name", ["board-28302a8", "board-3019f7e", "iqn-3019f7e"])
def test_a_run_on_a_users_task_goes_on_as_it_would_have(tmp_path, monkeypatch, command, name, again):
    """The first read its board as an image. The second was clipped and annealed, and has an idle setting."""
    stored = Path(__file__).with_name("own-tasks")
    monkeypatch.syspath_prepend(stored)
    run = shutil.copytree(stored / name / "run", tmp_path / "run")
    expected = json.loads((stored / name / "expected.json").read_text())
    stacks, words = np.full(expected["stacks"], 7, np.uint8), expected["command"].split()
    code = ["--env", "stored_tasks:Board-v0", *(["--wrappers", "stored_tasks:Tip"] if "--wrappers" in words else [])]
    assert rainbow.load_policy(run).q_values(stacks) == pytest.approx(np.array(expected["q_values"]), abs=1e-4)
    assert "after 62 steps" in command("evaluate", run, *code)

    if again == "without run.json":
        (run / "run.json").unlink()
    said = command("train", *(code if again == "the folder alone" else words), "--run-dir", run)
    assert "Continuing from step 62" in said and "restart" not in said
    final = rainbow.load_policy(run).q_values(stacks)
    assert final == pytest.approx(np.array(expected["final_q_values"]), abs=1e-3)
    assert final != pytest.approx(np.array(expected["q_values"]), abs=1e-3)
    if "--wrappers" in words:  # whose tips had counted toward the best score
        assert rainbow.load_policy(run / "best.safetensors").header.step == 100
    assert "hilly" not in (run / "run.json").read_text()
    command("train", *code, "--init-from", run, "--run-dir", tmp_path / "warm", "--dry-run")
    assert "step 110" in command("train", *code, "--run-dir", run, "--steps", 110)


def test_saved_evaluations_and_baselines_of_version_1_are_found_again(tmp_path, command):
    sweep = shutil.copytree(Path(__file__).with_name("v1-3019f7e") / "sweep", tmp_path / "sweep")
    assert "random play" in command("evaluate", sweep, "--save", "again", "--episodes", 2)
    assert len(read_lines(next(sweep.rglob("again.jsonl")))) == 1
    assert len(json.loads(next(sweep.rglob("baselines.json")).read_text())["entries"]) == 1


def test_a_run_of_version_2_with_units_memory_and_masks_goes_on_as_it_would_have(tmp_path, monkeypatch, command):
    stored = Path(__file__).with_name("auto")
    monkeypatch.syspath_prepend(stored)
    run, expected = (
        shutil.copytree(stored / "run", tmp_path / "run"),
        json.loads((stored / "expected.json").read_text()),
    )
    stacks = {"previous_action_and_reward": np.ones((1, 2, 7)), "observation": np.full((1, 2, 2), 5200)}
    assert rainbow.load_policy(run).q_values(stacks) == pytest.approx(np.array(expected["q_values"]), abs=0.01)
    said = command("train", "--env", "stored_auto:Dials-v0", "--run-dir", run)
    assert "Continuing from step 120" in said and "restart" not in said
    assert rainbow.load_policy(run).q_values(stacks) == pytest.approx(np.array(expected["final_q_values"]), abs=0.1)


@pytest.mark.parametrize("version", ["version-2", "version-3"])
def test_a_run_keeps_its_reading_and_goes_on_with_a_new_password(tmp_path, monkeypatch, command, version):
    """Version 2 read this table as a grid, and stored a digest of the password. Version 3 has origins and loops."""
    stored = Path(__file__).with_name("readings")
    monkeypatch.syspath_prepend(stored)
    run = shutil.copytree(stored / version / "run", tmp_path / "run")
    expected, code = json.loads((stored / version / "expected.json").read_text()), ["--env", "stored_readings:Vault-v0"]

    def q_values():
        return rainbow.load_policy(run / "policy.safetensors").q_values(expected["stacks"])

    assert q_values() == pytest.approx(np.array(expected["q_values"]), abs=1e-3)
    assert "sha256" not in command("evaluate", run, *code)
    said = command(
        "train",
        "--run-dir",
        run,
        "--config",
        run / "config.toml",
        *code,
        "--env-kwargs",
        '{"password": "just-as-unreal"}',
    )
    assert "Continuing from step 120" in said and "restart" not in said
    assert q_values() == pytest.approx(np.array(expected["final_q_values"]), abs=0.05)
    assert "is the only variant" in command("compare", run, "--out", tmp_path / "report")
