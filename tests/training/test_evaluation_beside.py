"""Evaluation beside training. Most tests have a stand-in for the processes, which fixes when each result comes."""

import pickle
import shutil
import signal
import threading
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import psutil
import pytest
import torch

import rainbow
from rainbow import archive
from rainbow.envs.process import Child
from rainbow.evaluation.evaluator import Evaluator
from rainbow.evaluation.snapshots import to_policy
from rainbow.runs.checkpoints import Checkpoints
from rainbow.runs.folder import RunFolder
from rainbow.runs.logs import Logs
from rainbow.runs.records import read_lines
from rainbow.training import backlog, run
from tests.games import Catch
from tests.parts import NoisyTorso
from tests.runs import TINY, VECTORS, by_series, flags
from tests.training.sabotage import sabotaged
from tests.training.test_resume import stop_at

OFTEN = VECTORS | {"eval_every": 30}
DUE = [30, 60, 90, 120, 150, 180, 200]
ENDLESS = {"eval_episodes": 1_000_000}


def train(run_dir, processes, *callbacks, **changes):
    settings = OFTEN | changes
    return rainbow.train(**settings, eval_processes=processes, run_dir=run_dir, callbacks=callbacks, quiet=True)


def saved_backlog(run_dir):
    state = archive.read_state(Checkpoints(run_dir / "resume", has_wrappers=False).paths()[-1], "checkpoint")
    return state["step"], [snapshot["step"] for snapshot in state["backlog"]]


def evaluation_processes():
    living = [child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE]
    return [child for child in living if "an evaluation process" in child.cmdline()]


def before(monkeypatch, owner, name, action):
    original = getattr(owner, name)

    def with_action(*arguments):
        action(*arguments)
        return original(*arguments)

    monkeypatch.setattr(owner, name, with_action)


@pytest.fixture(scope="module")
def in_line(tmp_path_factory):
    return by_series(train(tmp_path_factory.mktemp("in-line"), 0).run_dir)


@pytest.fixture
def laggards(monkeypatch):
    """Processes that finish nothing until training waits, and then the newest snapshot first."""
    waits = []

    class Laggards:
        def __init__(self, name, most, worker):
            self.source, self.device, self.unplayed = pickle.loads(worker.args[0])[0], worker.args[1], []

        def hand_out(self, snapshots):
            self.unplayed = list(snapshots.values())

        def collect(self):
            if not (waits and self.unplayed):
                return {}
            waits.clear()
            snapshot, protocol = self.unplayed.pop()
            with closing(Evaluator(self.source, print)) as evaluator:
                return {snapshot.header.step: evaluator.evaluate(to_policy(snapshot, self.device, None), protocol)}

        def close(self):
            waits.clear()

    monkeypatch.setattr(backlog, "ProcessPool", Laggards)
    monkeypatch.setattr(backlog, "time", SimpleNamespace(sleep=waits.append, monotonic=lambda: 0))
    monkeypatch.setattr(backlog, "_SECONDS_BETWEEN_LOOKS", 0)


@pytest.mark.slow
def test_results_come_in_order_and_the_backlog_is_bounded(laggards, in_line, tmp_path):
    events = []
    train(tmp_path, 2, events.append)
    assert [(event.kind[0], event.step) for event in events] == [
        *(("m", step) for step in range(20, 141, 20)),
        *(("e", step) for step in (30, 60, 90, 120)),  # training waited at step 150, with four snapshots
        *(("m", step) for step in (160, 180, 200)),
        *(("e", step) for step in (150, 180, 200)),
        ("c", 200),
    ]
    assert by_series(tmp_path) == in_line and saved_backlog(tmp_path) == (200, [])
    best = max(in_line["evaluations"], key=lambda line: line["mean"])
    assert rainbow.load_policy(tmp_path / "best.safetensors").header.step == best["step"]


@pytest.mark.slow
def test_what_a_kill_leaves_at_any_write_resumes_to_the_same_end(laggards, in_line, tmp_path, monkeypatch):
    copies = []

    def copy(*_):
        copies.append(shutil.copytree(tmp_path / "run", tmp_path / str(len(copies))))

    def copy_if_best_or_checkpoint(_, target):
        if target.name.startswith(("best", "checkpoint")):
            copy()

    with monkeypatch.context() as patch:
        patch.setattr(run, "MOST_UNSAVED_STEPS", 70)
        before(patch, Path, "replace", copy_if_best_or_checkpoint)  # snapshots that no checkpoint has yet
        before(patch, Logs, "write_evaluation", copy)  # best written; the backlog full; the result before it logged
        train(tmp_path / "run", 1)
    backlogs = [saved_backlog(folder) for folder in copies if any((folder / "resume").glob("checkpoint-*"))]
    assert (70, [30, 60]) in backlogs and (140, [90, 120]) in backlogs
    for number, folder in enumerate(copies):
        train(folder, processes=number % 3)
        assert by_series(folder) == in_line, number


@pytest.mark.slow
@pytest.mark.parametrize("processes_after", [0, 1])
def test_false_stops_before_the_next_result_and_no_event_is_lost(laggards, in_line, tmp_path, processes_after):
    seen = []

    def stop_at_the_first_two(event):
        seen.extend([event.step] * (event.kind == "evaluation"))
        return (event.kind, event.step) not in (("evaluation", 30), ("evaluation", 60))

    assert train(tmp_path, 2, stop_at_the_first_two).steps == 150
    assert seen == [30] and saved_backlog(tmp_path) == (150, [60, 90, 120])
    assert train(tmp_path, processes_after, stop_at_the_first_two).steps == 150
    train(tmp_path, processes_after, stop_at_the_first_two)
    assert seen == DUE and by_series(tmp_path) == in_line


@pytest.mark.slow
@pytest.mark.parametrize("ending", [ValueError, rainbow.Interrupted])
def test_a_stop_among_the_last_results_loses_and_repeats_none(laggards, in_line, tmp_path, monkeypatch, ending):
    seen = []

    def stop(event):
        seen.extend([event.step] * (event.kind == "evaluation"))
        if (event.kind, event.step) == ("evaluation", 150):
            if ending is ValueError:
                raise ValueError
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(run, "MOST_UNSAVED_STEPS", 100)  # so that the last step has a checkpoint before the stop
    with pytest.raises(ending):
        train(tmp_path, 2, stop)
    assert saved_backlog(tmp_path) == (200, [180]) and RunFolder(tmp_path).final_evaluation() is None
    assert train(tmp_path, 2, stop).evaluation["step"] == 200
    assert seen == DUE and by_series(tmp_path) == in_line


def test_turning_evaluation_off_drops_the_backlog(laggards, tmp_path):
    stop_at(70, tmp_path, **OFTEN, eval_processes=1)
    assert saved_backlog(tmp_path) == (70, [30, 60])
    train(tmp_path, 1, eval_episodes=0)
    assert read_lines(tmp_path / "evaluations.jsonl") == [] and saved_backlog(tmp_path) == (200, [])


def test_in_line_the_network_runs_on_one_thread_as_in_a_process(tmp_path, monkeypatch):
    playing, training = set(), set()
    before(monkeypatch, Evaluator, "evaluate", lambda *_: playing.add(torch.get_num_threads()))
    train(tmp_path, 0, lambda _: training.add(torch.get_num_threads()), threads=2, steps=44, fast_path=False)
    assert (playing, training) == ({1}, {2})


def test_code_that_cannot_be_sent_is_evaluated_in_line(tmp_path, capsys):
    lock = threading.Lock()
    settings = OFTEN | {"env": lambda: lock and gymnasium.make("CartPole-v1"), "steps": 44}
    rainbow.train(**settings, eval_processes=1, run_dir=tmp_path)
    assert "evaluation in line, as your code cannot be sent" in capsys.readouterr().out
    assert [line["step"] for line in read_lines(tmp_path / "evaluations.jsonl")] == [30, 44]


@pytest.mark.slow
def test_a_process_scores_an_atari_game_as_in_line_and_ignores_signals(tiny_run, tmp_path, monkeypatch):
    signalled = []

    def signal_it(*_):
        for process in evaluation_processes():
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
                process.send_signal(number)
            signalled.append(process)

    before(monkeypatch, Child, "send", signal_it)
    rainbow.train(**TINY, eval_processes=4, run_dir=tmp_path, quiet=True)
    assert by_series(tmp_path) == by_series(tiny_run)
    assert len(signalled) == 1 and not signalled[0].is_running()  # one snapshot needs one process


@pytest.mark.slow
def test_processes_take_over_a_run_with_a_scripts_own_torso_and_environment(tmp_path, monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("OnlyHere-v0", lambda: Catch())
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    own = {"env": spec.id, "torso": lambda shape: NoisyTorso(shape), "steps": 100, "eval_every": 20}
    own |= {"eval_frames": 40, "eval_episodes": 1, "max_episode_frames": 10, "eval_noise": True}
    train(tmp_path / "whole", 0, **own)
    train(tmp_path / "parts", 0, lambda event: event.step < 20, **own)
    counts = []
    train(tmp_path / "parts", 2, lambda _: counts.append(len(evaluation_processes())), **own)
    assert by_series(tmp_path / "parts") == by_series(tmp_path / "whole") and max(counts) == 2


@pytest.mark.slow
def test_a_process_at_work_ends_with_a_killed_run(in_line, tmp_path):
    arguments = ["train", *flags(OFTEN | ENDLESS), "--eval-processes", "1", "--run-dir", tmp_path]
    # This returns once the process, which shares the run's output, is gone too.
    killed = sabotaged("SIGKILL", "backlog-full", 1, arguments)
    assert (killed.returncode, killed.stderr) == (-signal.SIGKILL, "") and saved_backlog(tmp_path) == (70, [30, 60])
    train(tmp_path, 0)
    assert by_series(tmp_path) == in_line


def test_a_signal_does_not_wait_for_evaluations(in_line, tmp_path):
    stop_at(85, tmp_path, **OFTEN | ENDLESS, eval_processes=1)
    assert saved_backlog(tmp_path) == (85, [30, 60]) and not evaluation_processes()
    train(tmp_path, 0)
    assert by_series(tmp_path) == in_line


def test_a_dead_process_is_one_error_and_loses_nothing(in_line, tmp_path, monkeypatch, refusal):
    def kill(_):
        for process in evaluation_processes():
            process.kill()

    with monkeypatch.context() as patch:
        before(patch, backlog.ProcessPool, "collect", kill)
        line = refusal("train", *flags(OFTEN), "--eval-processes", 1, "--run-dir", tmp_path, code=1)
    step, snapshots = saved_backlog(tmp_path)
    assert "an evaluation process (process " in line and "died with code -9" in line and snapshots[0] == 30
    assert f"the checkpoint at step {step} is intact" in line
    train(tmp_path, 0)
    assert by_series(tmp_path) == in_line


def test_a_child_that_cannot_start_says_why():
    with closing(Child("a child", lambda connection: 1 / 0)) as child, pytest.raises(rainbow.RunFailure) as raised:
        child.connection.poll(None)
        child.send("work")
        child.receive()
    assert str(raised.value) == "a child failed: ZeroDivisionError: division by zero"
