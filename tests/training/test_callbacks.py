import sys

import numpy as np
import pytest

import rainbow
from rainbow.runs.folder import RunFolder
from rainbow.runs.records import read_lines
from tests.runs import VECTORS, outcome


def train(run_dir, *callbacks, **changes):
    return rainbow.train(**VECTORS | changes, run_dir=run_dir, callbacks=callbacks, quiet=True)


def saved(run_dir):
    record = RunFolder(run_dir).read_record()
    return record["status"], record["step"]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    return outcome(train(tmp_path_factory.mktemp("undisturbed")).run_dir)


def test_events_are_what_the_logs_hold(tmp_path):
    events = []
    train(tmp_path, lambda event: event.values.clear(), events.append)
    for kind, log in (("metrics", "metrics.jsonl"), ("evaluation", "evaluations.jsonl")):
        sent = [(event.step, event.values) for event in events if event.kind == kind]
        assert sent == [(line["step"], line) for line in read_lines(tmp_path / log)]
    assert [(event.kind, event.step) for event in events[-3:]] == [
        ("metrics", 200),
        ("evaluation", 200),
        ("checkpoint", 200),
    ]
    assert events[-1].values == {"run_dir": tmp_path, "policy": tmp_path / "policy.safetensors"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "stops"), [("metrics", [20, 40, 60, 80, 100, 120, 140, 160, 180, 200]), ("evaluation", [100, 200])]
)
def test_false_saves_and_stops_and_the_same_call_continues(undisturbed, tmp_path, kind, stops):
    for step in stops:
        result = train(tmp_path, lambda event: event.kind != kind, lambda event: True)
        assert (result.steps, result.evaluation is None) == (step, step < 200)
        assert saved(tmp_path) == ("interrupted" if step < 200 else "done", step)
    assert outcome(tmp_path) == undisturbed


def test_a_stop_is_saved_even_if_its_step_has_a_checkpoint(tmp_path):
    def stop(event):
        return event.kind != "evaluation"

    short = {"steps": 60, "eval_every": 10, "eval_episodes": 1, "checkpoint_every": 0}
    assert [train(tmp_path, stop, **short).steps for _ in range(2)] == [10, 20]


def test_false_at_a_checkpoint_stops_there(tmp_path):
    assert [train(tmp_path, lambda event: False, checkpoint_every=0).steps for _ in range(2)] == [1, 2]


@pytest.mark.parametrize(("answer", "steps"), [(np.float64(1) < 0, 20), (None, 200), (0, 200), (True, 200)])
def test_only_false_stops(tmp_path, answer, steps):
    assert train(tmp_path, lambda event: answer).steps == steps


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "step", "error", "status"),
    [
        ("metrics", 100, OSError("mine"), "interrupted"),
        ("evaluation", 100, rainbow.RunFailure("mine"), "interrupted"),
        ("metrics", 200, KeyboardInterrupt("mine"), "interrupted"),
        ("checkpoint", 200, ValueError("mine"), "done"),
    ],
)
def test_an_exception_saves_and_then_reaches_the_caller(undisturbed, tmp_path, kind, step, error, status):
    events = []

    def fail(event):
        events.append((event.kind, event.step))
        if events[-1] == (kind, step):
            raise error

    with pytest.raises(type(error)) as raised:
        train(tmp_path, fail)
    assert raised.value is error and error.args == ("mine",) and raised.traceback[-1].name == "fail"
    assert saved(tmp_path) == (status, step) and events[-1] == (kind, step)
    train(tmp_path)
    assert outcome(tmp_path) == undisturbed


def test_a_callback_may_evaluate_without_changing_training(undisturbed, tmp_path):
    seen = []

    def evaluate(event):
        if event.kind == "evaluation":
            seen.append((rainbow.evaluate(tmp_path, episodes=1)["step"], sys.float_info.min / 2))

    train(tmp_path, evaluate)
    assert [step for step, _ in seen] == [100, 200] and outcome(tmp_path) == undisturbed
    assert [denormal for _, denormal in seen] == [0, 0] and sys.float_info.min / 2 > 0


@pytest.mark.parametrize("callbacks", [print, [3], "print"], ids=repr)
def test_callbacks_must_be_a_list_of_functions(tmp_path, callbacks):
    with pytest.raises(rainbow.BadInput, match="list of functions"):
        rainbow.train(**VECTORS, run_dir=tmp_path, callbacks=callbacks)
