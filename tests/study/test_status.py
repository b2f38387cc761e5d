from pathlib import Path

import pytest

from rainbow.runs.finding import RunStatus
from rainbow.runs.folder import RunFolder
from rainbow.study.status import summary
from rainbow.study.sweeps.folders import write_manifest
from rainbow.study.sweeps.grid import Grid
from tests.study.builders import write_run


def test_a_sweep_shows_every_state_and_the_time_left(tmp_path, command):
    write_manifest(tmp_path, Grid(["pong"], ["full"], 6, settings=[{"preset": "data-efficient"}]).jobs())
    write_run(tmp_path, seed=1)
    running = write_run(tmp_path, seed=2, status="running", step=40_000)
    write_run(tmp_path, seed=3, status="running", step=40_000)  # nothing holds its lock, so it was killed
    write_run(tmp_path, seed=4, status="failed", step=20_000, error="training diverged at step 20,001")
    (write_run(tmp_path, seed=5) / "run.json").write_text("{}")
    with RunFolder(running).locked():
        *rows, _, total = command("status", tmp_path).splitlines()
    assert [row.split(maxsplit=1)[1] for row in rows[:4] + rows[5:]] == [
        "done, step 100,000 of 100,000 (100%)",
        "running, step 40,000 of 100,000 (40%), 10 min left",
        "interrupted, step 40,000 of 100,000 (40%), 10 min left",
        "failed, step 20,000 of 100,000 (20%): training diverged at step 20,001",
        "missing",
    ]
    assert "run.json is damaged" in rows[4]
    assert (
        total == "6 run(s): 1 done, 1 running, 1 interrupted, 2 failed, 1 missing; 33% of the steps; about 37 min left"
    )


@pytest.mark.parametrize(
    "second",
    [("missing", 0, None), ("running", 0, None), ("running", 60, 1000)],
    ids=["not begun", "starting", "just after its warm-up"],
)
def test_the_time_left_does_not_jump_as_one_job_follows_another(second):
    def run(name, state, step, speed):
        return RunStatus(Path(name), state, step, 60_000, speed)

    runs = [run("slow/1", "done", 60_000, 50), run("slow/2", *second)]
    runs += [run("quick/1", "running", 30_000, 100), run("quick/2", "missing", 0, None)]
    # One place takes 20 minutes for slow/2, and the other 5 and then 10.
    assert summary(runs, at_once=2).endswith("about 20 min left")


@pytest.mark.parametrize(("step", "minutes"), [(0, 10), (3_000, 14), (5_999, 18), (6_000, 18), (30_000, 10)])
def test_the_time_left_moves_by_degrees_to_the_speed_of_a_slower_game(step, minutes):
    done = RunStatus(Path("quick/1"), "done", 60_000, 60_000, 100)
    assert summary([done, RunStatus(Path("slow/1"), "running", step, 60_000, 50)]).endswith(f" {minutes} min left")


@pytest.mark.parametrize(
    ("line", "settings", "finding"),
    [
        ({}, {}, "Nothing looks wrong"),
        ({"reward_share": 0}, {}, "No reward seen yet"),
        ({"action_share/NOOP": 0.03, "action_share/FIRE": 0.97}, {}, "One action nearly always: FIRE is 97%"),
        ({"end_atom_mass": 0.6}, {}, "Values are pinned at an end atom"),
        ({"end_atom_mass": 0.4}, {"atoms": 5}, "Nothing looks wrong"),
        ({"truncated_share": 1}, {}, "Episodes are idling to the cap"),
        ({"truncated_share": 1}, {"env": "CartPole-v1"}, "Nothing looks wrong"),
        ({"priority_ess": 0.98}, {}, "Priorities are nearly uniform"),
        ({"priority_ess": 1}, {"priority": False}, "Nothing looks wrong"),
    ],
)
def test_a_run_gets_exactly_its_finding(tmp_path, command, line, settings, finding):
    (said,) = command("status", write_run(tmp_path, line=line, **settings)).splitlines()[3:]
    assert said.startswith(finding)


def test_a_real_run(tiny_run, command):
    said = command("status", tiny_run)
    assert "done, step 400 of 400" in said and "Evaluation at step 400" in said and "cut at 500 frames" in said


def test_a_folder_without_runs_is_refused(tmp_path, refusal):
    assert "holds no run" in refusal("status", tmp_path)
    assert "is not a folder" in refusal("status", tmp_path / "absent")


@pytest.mark.parametrize(("rewards", "is_said"), [([-1, 0], False), ([0, 1], False), ([-2, 0], True), ([0, 1.1], True)])
def test_returns_are_said_to_pass_the_atoms_only_where_they_can(tmp_path, command, rewards, is_said):
    run = write_run(tmp_path, line={"end_atom_mass": 0.6}, value_min=-100.0, value_max=100.0)
    RunFolder(run).update_record(reward_range=rewards)
    assert ("returns reach beyond" in command("status", run)) == is_said


def test_a_small_score_and_an_environments_own_time_limit_are_told_as_they_are(tmp_path, command):
    said = command("status", write_run(tmp_path, env="CartPole-v1", score=0.01))
    assert "mean 0.01" in said and "cut by a time limit" in said
