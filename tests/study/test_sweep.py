"""Real Dask clusters, on 127.0.0.1 only."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack

import psutil
import pytest

import rainbow
from rainbow.cli.main import main
from rainbow.runs.finding import find_runs
from rainbow.runs.records import read_lines
from tests.runs import contents, flags, weights

pytestmark = pytest.mark.slow

SETTINGS = {"env": "tests.games:Gated-v0", "preset": "classic-control", "steps": 300, "learning_starts": 50}
SETTINGS |= {"eval_episodes": 1, "eval_every": 0, "log_every": 50, "threads": 1, "device": "cpu"}
VARIANTS = ("full", "no-priority")


def wait_for(condition):
    deadline = time.monotonic() + 180
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return result


def folder(out, variant):
    return out / "tests.games_Gated-v0" / f"classic-control-{variant}-seed1"


def both_are_learning(out):
    return all(len(read_lines(folder(out, variant) / "metrics.jsonl")) >= 2 for variant in VARIANTS)


def sweep_arguments(out):
    return ["sweep", *flags(SETTINGS), "--variants", *VARIANTS, "--out", str(out)]


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    runs = {name: tmp_path_factory.mktemp(name) for name in VARIANTS}
    for name, run_dir in runs.items():
        rainbow.train(**SETTINGS, priority=name == "full", run_dir=run_dir, quiet=True)
    return {name: weights(run_dir) for name, run_dir in runs.items()}


@pytest.fixture
def gate(tmp_path):
    """While this file exists, the games of the processes from `start` crawl, so their jobs cannot end."""
    (tmp_path / "gate").touch()
    return tmp_path / "gate"


@pytest.fixture
def start(gate):
    with ExitStack() as processes:

        def python(*arguments):
            process = psutil.Popen(
                [sys.executable, "-m", *map(str, arguments)],
                env=os.environ | {"GATE": str(gate)},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                start_new_session=True,
            )
            processes.enter_context(process)
            processes.callback(lambda: is_alive(process) and process.kill())
            return process

        yield python


def test_a_killed_workers_job_is_taken_up_again(start, gate, tmp_path, undisturbed):
    out, address_file = tmp_path / "étude 1", tmp_path / "scheduler.json"
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    start("distributed.cli.dask_scheduler", *loopback, "--port", 0, "--scheduler-file", address_file)
    address = json.loads(wait_for(lambda: address_file.exists() and address_file.read_text()))["address"]
    workers = [start("distributed.cli.dask_worker", address, *loopback, "--nthreads", 1, "--no-nanny") for _ in "ab"]
    sweep = start("rainbow", *sweep_arguments(out), "--scheduler", address)
    wait_for(lambda: both_are_learning(out))
    (orphan,) = [child for child in workers[0].children() if "train" in child.cmdline()]
    workers[0].kill()
    wait_for(lambda: not is_alive(orphan))
    assert sorted(run.state for run in find_runs(out)) == ["interrupted", "running"]
    gate.unlink()
    assert "2 run(s): 2 done" in sweep.communicate(timeout=180)[0] and sweep.returncode == 0
    assert {name: weights(folder(out, name)) for name in VARIANTS} == undisturbed


def test_ctrl_c_saves_every_job_and_the_same_command_finishes(start, gate, tmp_path, undisturbed, command):
    out = tmp_path / "out"
    sweep = start("rainbow", *sweep_arguments(out), "--jobs", 2)
    wait_for(lambda: both_are_learning(out))
    family = [sweep, *sweep.children(recursive=True)]
    assert {each.laddr.ip for process in family for each in process.net_connections()} == {"127.0.0.1"}
    jobs = [process for process in family if "train" in process.cmdline()]
    assert ["MALLOC_TRIM_THRESHOLD_" in job.environ() for job in jobs] == [False, False]
    os.killpg(sweep.pid, signal.SIGINT)  # as a terminal does
    said = sweep.communicate(timeout=180)[0]
    assert sweep.returncode == 130 and "every job saved" in said and "Traceback" not in said
    assert [(run.state, run.step >= 100) for run in find_runs(out)] == [("interrupted", True)] * 2
    wait_for(lambda: not any(map(is_alive, family)))

    assert "2 to continue" in command(*sweep_arguments(out), "--jobs", 2)
    assert {name: weights(folder(out, name)) for name in VARIANTS} == undisturbed
    for name in VARIANTS:
        shutil.rmtree(folder(out, name) / "resume")
        (folder(out, name) / "policy.safetensors").unlink()
    before = contents(out)
    assert "2 finished" in command(*sweep_arguments(out)) and contents(out) == before
    assert "one seed" in command("compare", out)


def test_a_failed_job_does_not_stop_the_others(tmp_path, refusal, command):
    (tmp_path / "sweep.toml").write_text('variants = ["wild", "full"]\n[overrides.wild]\nlearning_rate = 1e30\n')
    arguments = ["sweep", tmp_path / "sweep.toml", *flags(SETTINGS), "--jobs", 1, "--out", tmp_path / "out"]
    assert "1 job(s) failed" in refusal(*arguments, code=1)
    done, failed, _, _ = command("status", tmp_path / "out").splitlines()
    assert "done" in done and "failed" in failed and "training diverged at step" in failed
    assert "other settings (batch-size was 64, now 3)" in refusal(*arguments, "--batch-size", 3)


def test_a_sweep_shows_its_jobs_warnings_and_extends_only_when_told_to(tmp_path, capsys, refusal):
    settings = {name: value for name, value in SETTINGS.items() if name != "steps"}
    arguments = ["sweep", *flags(settings | {"env": "tests.games:Unrepeatable-v0"}), "--out", str(tmp_path)]
    assert main([*arguments, "--steps", "100"]) == 0
    assert "classic-control-full-seed1: tests.games:Unrepeatable-v0 uses a global" in capsys.readouterr().err
    assert not list(tmp_path.rglob("frames-*"))
    assert main([*arguments, "--eval-episodes", "3"]) == 0
    said = capsys.readouterr()
    assert "1 finished" in said.out and f"use rainbow evaluate {tmp_path} " in said.err
    line = refusal(*arguments, "--discount", 0.5)
    assert "choose another --out" in line and "--run-dir" not in line
    assert main([*arguments, "--steps", "120"]) == 0
    assert read_lines(next(tmp_path.rglob("metrics.jsonl")))[-1]["updates"] == 120 // 4 - 50 // 4


@pytest.mark.parametrize(("seeds", "is_enough"), [(4, False), (5, True)])
def test_a_dry_run_gives_the_time_and_says_if_no_verdict_can_come(tmp_path, command, seeds, is_enough):
    variants = ["--variants", "full", "no-priority", "no-double"]
    said = command("sweep", "--envs", "CartPole-v1", *variants, "--seeds", seeds, "--out", tmp_path, "--dry-run")
    assert "\ntime       about " in said and ("it needs --seeds 5 or more" in said) != is_enough
