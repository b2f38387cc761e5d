"""Closed terminals, closed pipes, and environments that hang."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from rainbow.runs.folder import RunFolder
from rainbow.runs.signals import catching_signals
from tests.runs import VECTORS, contents, flags
from tests.study.test_sweep import is_alive, wait_for


def start(run_dir, variables, **changes):
    arguments = [sys.executable, "-m", "rainbow", "train", *flags(VECTORS | changes), "--run-dir", run_dir]
    # Unbuffered output would hide a failure of Python's last flush.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"} | variables
    return psutil.Popen(arguments, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


@pytest.mark.parametrize(("inherited", "caught"), [(signal.SIG_DFL, signal.SIGHUP), (signal.SIG_IGN, 0)])
def test_a_hang_up_is_caught_unless_it_is_ignored(inherited, caught):
    before = signal.signal(signal.SIGHUP, inherited)
    try:
        with catching_signals() as stop:
            stop.deferred = True
            signal.raise_signal(signal.SIGHUP)
    finally:
        signal.signal(signal.SIGHUP, before)
    assert stop.signal_number == caught


def test_neither_an_echo_of_ctrl_c_nor_a_repeated_sigterm_cuts_the_save_short():
    with catching_signals() as stop:
        stop.deferred = True
        stop.handle(signal.SIGINT, None)
        stop.handle(signal.SIGINT, None)
        time.sleep(0.4)
        stop.handle(signal.SIGTERM, None)
        with pytest.raises(KeyboardInterrupt, match="second Ctrl-C"):
            stop.handle(signal.SIGINT, None)


@pytest.mark.slow
def test_a_run_outlives_the_reader_of_its_output(tmp_path):
    with start(tmp_path, {}) as run:
        run.stdout.close()
        assert (run.stderr.read(), run.wait()) == ("", 0)
    assert RunFolder(tmp_path).read_record()["status"] == "done"


@pytest.mark.slow
@pytest.mark.parametrize(("hang", "workers"), [("asleep", 2), ("swallowing", 0), ("in C", 0)])
def test_a_second_ctrl_c_ends_a_run_that_hangs(tmp_path, command, hang, workers):
    settings = {"env": "tests.games:Hanging-v0", "num_envs": 2, "workers": workers, "eval_episodes": 0}
    settings |= {"checkpoint_every": 0, "steps": 130}
    run_dir, sign = tmp_path / "run", tmp_path / "hanging"
    with start(run_dir, {"HANG": hang, "HANG_SIGN": str(sign), "HANG_RUN": str(run_dir)}, **settings) as run:
        try:
            wait_for(sign.exists)
            family, before = run.children(), contents(run_dir / "resume")
            run.send_signal(signal.SIGINT)
            if hang != "in C":
                assert run.stderr.readline() + run.stderr.readline() == "\nrainbow: saving; Ctrl-C again ends at once\n"
            time.sleep(0.5)
            run.send_signal(signal.SIGINT)
            assert run.wait(timeout=60) == 130 and "second Ctrl-C" in run.stderr.read()
        finally:
            if is_alive(run):
                run.kill()
    assert not any(map(is_alive, family)) and contents(run_dir / "resume") == before
    assert "Continuing from step" in command("train", *flags(VECTORS | settings), "--run-dir", run_dir)
