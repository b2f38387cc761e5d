"""The real libraries, offline and with their telemetry off: conftest.py sets that for every test."""

import json
import sys
from unittest.mock import MagicMock, call

import pytest

import rainbow
from rainbow.interop import trackers
from rainbow.runs.folder import RunFolder
from rainbow.runs.locks import is_held
from rainbow.runs.records import read_lines
from tests.runs import VECTORS, flags, outcome


def stop_and_extend(run_dir, track):
    """Stops between the metrics and the evaluation of step 100, and goes on with more steps."""
    rainbow.train(**VECTORS, track=track, run_dir=run_dir, callbacks=[lambda event: event.step < 100], quiet=True)
    rainbow.train(**VECTORS | {"steps": 220}, track=track, run_dir=run_dir, quiet=True)
    return RunFolder(run_dir).read_record()["tracker_ids"][track]


def logged(run_dir, log, name):
    return [(line["step"], line[name]) for line in read_lines(run_dir / log) if name in line]


@pytest.mark.slow
def test_mlflow_gets_one_run_with_everything(tmp_path, monkeypatch, capsys):
    from mlflow import MlflowClient

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/tracked.db")
    run_dir = tmp_path / "run"
    run_id, client = stop_and_extend(run_dir, "mlflow"), MlflowClient()
    (run,) = client.search_runs([client.get_experiment_by_name("rainbow").experiment_id])
    assert (run.info.run_id, run.info.status) == (run_id, "FINISHED")
    assert (run.data.params["learning_rate"], run.data.params["steps"], run.data.tags["steps"]) == (
        "0.001",
        "200",
        "220",
    )

    def history(name):
        return sorted((each.step, each.value) for each in client.get_metric_history(run_id, name))

    assert history("loss") == logged(run_dir, "metrics.jsonl", "loss")
    assert history("evaluation/mean") == logged(run_dir, "evaluations.jsonl", "mean")
    rainbow.train(**VECTORS, track="mlflow", run_dir=tmp_path / "second", quiet=True)
    assert len(client.search_runs([run.info.experiment_id])) == 2 and "rainbow: warning" not in capsys.readouterr().err


def test_a_sqlite_store_is_opened_by_one_job_at_a_time(tmp_path, monkeypatch, capsys):
    def client():
        raise RuntimeError(f"locked: {is_held(tmp_path / 'tracked.db.lock')}")

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/tracked.db")
    monkeypatch.setattr("mlflow.MlflowClient", client)
    rainbow.train(**VECTORS, track="mlflow", run_dir=tmp_path / "run", quiet=True)
    assert "locked: True" in capsys.readouterr().err


@pytest.mark.slow
def test_wandb_gets_one_run_with_everything(tmp_path, monkeypatch, capsys):
    import wandb
    from wandb.sdk.wandb_run import Run

    lines, log = [], Run.log

    def watched_log(run, line):
        lines.append(line | {"id": run.id, "steps": run.config["steps"]})
        log(run, line)

    monkeypatch.setattr(Run, "log", watched_log)
    run_id = stop_and_extend(tmp_path, "wandb")
    wandb.teardown()
    stored = list((tmp_path / "wandb").glob("offline-run-*/*.wandb"))
    assert {path.name for path in stored} == {f"run-{run_id}.wandb"}
    assert all(b"evaluation/mean" in path.read_bytes() for path in sorted(stored)[-1:])
    assert {(line["id"], line["steps"]) for line in lines} == {(run_id, 200), (run_id, 220)}
    for name, expected in (("loss", ("metrics.jsonl", "loss")), ("evaluation/mean", ("evaluations.jsonl", "mean"))):
        assert [(line["step"], line[name]) for line in lines if name in line] == logged(tmp_path, *expected)
    assert "rainbow: warning" not in capsys.readouterr().err


def test_wandb_is_told_to_take_an_evaluation_that_comes_after_later_metrics(tmp_path, monkeypatch):
    wandb = MagicMock()
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    service = trackers._Wandb(None, "name", {}, RunFolder(tmp_path))
    service.log(30, {"evaluation/mean": 1.0})
    # With `step=`, W&B would drop the line.
    assert wandb.init.return_value.method_calls == [
        call.define_metric("*", step_metric="step"),
        call.log({"step": 30, "evaluation/mean": 1.0}),
    ]


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("failing", ["__init__", "log", "finish"])
def test_a_tracker_that_fails_costs_one_warning(tmp_path, monkeypatch, capsys, failing):
    def fail(*arguments):
        raise ConnectionError("no answer\nand a long explanation")

    methods = dict.fromkeys(["__init__", "log", "finish"], lambda *arguments: None) | {failing: fail}
    monkeypatch.setattr(trackers, "_Mlflow", type("Service", (), methods | {"id": "1"}))
    for name, track in (("tracked", "mlflow"), ("alone", "none")):
        rainbow.train(**VECTORS, track=track, run_dir=tmp_path / name, quiet=True)
    (warning,) = capsys.readouterr().err.splitlines()
    assert warning.startswith("rainbow: warning: mlflow failed (ConnectionError: no answer)")
    assert outcome(tmp_path / "tracked") == outcome(tmp_path / "alone")
    assert json.loads((tmp_path / "tracked" / "run.json").read_text())["status"] == "done"


def test_a_tracker_is_tried_again_after_a_pause(tmp_path, monkeypatch):
    steps = []

    class Flaky:
        id = "1"

        def __init__(self, *arguments):
            pass

        def log(self, step, scalars):
            if step == 40:
                raise ConnectionError
            steps.append(step)

        def finish(self, status):
            steps.append(status)

    monkeypatch.setattr(trackers, "_Mlflow", Flaky)
    monkeypatch.setattr(trackers, "_PAUSE_SECONDS", 0)
    rainbow.train(**VECTORS | {"steps": 80, "eval_episodes": 0}, track="mlflow", run_dir=tmp_path, quiet=True)
    assert steps == [20, 60, 80, "done"]


def test_a_missing_extra_is_named_before_any_work(tmp_path, monkeypatch, refusal):
    monkeypatch.setattr(trackers, "find_spec", lambda name: None)
    for command in (["train", "--run-dir"], ["sweep", "--out"]):
        assert 'pip install ".[wandb]"' in refusal(*command, tmp_path / "out", *flags(VECTORS), "--track", "wandb")
    assert not list(tmp_path.iterdir())
