"""Each example's own `main`, on a shorter run."""

import runpy
from pathlib import Path

import gymnasium
import optuna
import pytest
from gymnasium.utils.env_checker import check_env

from examples import battery_rule
from rainbow.runs.finding import find_runs
from rainbow.runs.records import read_lines

EXAMPLES = Path(__file__).parents[1] / "examples"

pytestmark = pytest.mark.slow


@pytest.fixture
def run(tmp_path, monkeypatch):
    def main(name, **arguments):
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name=name)["main"](**arguments)
        return find_runs(tmp_path / "results")

    monkeypatch.chdir(tmp_path)
    return main


def test_every_example_is_short_and_has_a_test():
    for path in EXAMPLES.glob("*.py"):
        assert f"test_{path.stem}" in globals() and len(path.read_text(encoding="utf-8").splitlines()) <= 40


def test_own_torso(run, capsys):
    (trained,) = run("own_torso", steps=510)
    assert trained.path.name == "smoke-torso-own_torso.torso-seed1" and "scores: [-" in capsys.readouterr().out


def test_own_head(run, capsys):
    (trained,) = run("own_head", steps=2400)
    assert "head-own_head.Gaussian" in trained.path.name and "mean score" in capsys.readouterr().out


def test_own_bonus(run):
    (trained,) = run("own_bonus", steps=2400)
    assert read_lines(trained.path / "metrics.jsonl")[-1]["reward_bonus"] > 0


def test_own_auxiliary_loss(run):
    (trained,) = run("own_auxiliary_loss", steps=3000)
    first, second = (line["auxiliary_loss"] for line in read_lines(trained.path / "metrics.jsonl")[1:])
    assert 0 < second < first


def test_own_environment(run):
    (trained,) = run("own_environment")
    assert read_lines(trained.path / "evaluations.jsonl")[-1]["mean"] >= 0.9


def test_optuna_search(run, monkeypatch, capsys):
    monkeypatch.setattr(optuna.Trial, "should_prune", lambda trial: trial.number == 1)
    runs = run("optuna_search", trials=2, steps=1200)
    assert [(each.state, each.step) for each in runs] == [("done", 1200), ("interrupted", 300)]
    assert "best: {'learning_rate'" in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore:.*infinity")
def test_battery():
    check_env(gymnasium.make("examples.battery:Battery-v0").unwrapped, skip_render_check=True)


def test_battery_rule(tmp_path, command):
    battery_rule.main(tmp_path / "log.csv", weeks=2)
    assert "334 steps in 2 episode(s)" in command("train", "--data", tmp_path / "log.csv", "--dry-run")


def test_one_seat(run):
    (trained,) = run("one_seat", steps=8000)
    assert read_lines(trained.path / "evaluations.jsonl")[-1]["mean"] > 0.6  # random play has 0.3
