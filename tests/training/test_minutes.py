"""The plan's time and --minutes, under a clock that moves only as environments step and learners update."""

import re

import gymnasium
import pytest
from gymnasium.envs.registration import EnvSpec

import rainbow
from rainbow.agent.learner import Learner
from rainbow.backends.plain import PlainBackend
from rainbow.envs.pool import EnvPool
from rainbow.runs.folder import RunFolder
from rainbow.settings.parts import load_parts
from rainbow.training.planning import timing
from rainbow.training.trainer import Trainer
from tests.envs.brought import Corridor
from tests.runs import flags, outcome

pytestmark = pytest.mark.slow

STEP_SECONDS, UPDATE_SECONDS = 0.02, 0.16
SMALL = {"env": "Timed-v0", "learning_starts": 200, "hidden_units": 8, "batch_size": 4, "device": "cpu", "threads": 1}
SMALL |= {"eval_every": 1000, "eval_episodes": 4, "max_episode_frames": 50}


@pytest.fixture
def clock(monkeypatch):
    now, update = [0.0], Learner.update

    class Timed(Corridor):
        def step(self, action):
            now[0] += STEP_SECONDS
            return super().step(action)

    def timed_update(*arguments):
        now[0] += UPDATE_SECONDS
        return update(*arguments)

    monkeypatch.setitem(gymnasium.registry, "Timed-v0", EnvSpec("Timed-v0", Timed))
    monkeypatch.setattr(Learner, "update", timed_update)
    monkeypatch.setattr(timing, "perf_counter", lambda: now[0])
    monkeypatch.setattr("rainbow.training.launch.perf_counter", lambda: now[0])
    monkeypatch.setattr(timing, "_STEPS_WORTH_TIMING", 0)
    return now


def test_the_plan_gives_the_time_of_steps_updates_and_evaluations(clock, command):
    seconds = (100_000 + 100 * 4 * 50) * STEP_SECONDS + (100_000 - 200) / 4 * UPDATE_SECONDS
    assert f"time       about {seconds / 3600:.1f} h" in command("train", *flags(SMALL), "--steps", "100k", "--dry-run")


def test_a_hiccup_in_the_rehearsals_warm_up_does_not_set_the_pace(clock, command, monkeypatch):
    play_round = Trainer.play_round

    def with_a_hiccup(trainer):
        clock[0] += 100 * (0 < trainer.step < trainer.config.learning_starts)
        return play_round(trainer)

    monkeypatch.setattr(Trainer, "play_round", with_a_hiccup)
    said = command("train", *flags(SMALL), "--steps", "100k", "--dry-run")
    hours = (100_000 * (STEP_SECONDS + UPDATE_SECONDS / 4) + 100 * 4 * 50 * STEP_SECONDS) / 3600
    assert f"time       about {hours:.1f} h" in said


def test_a_run_ends_in_its_minutes_and_repeats_under_its_steps(clock, command, tmp_path):
    run = tmp_path / "timed"
    assert "about 3 min, as --minutes asks" in command("train", *flags(SMALL), "--minutes", 3, "--run-dir", run)
    assert clock[0] == pytest.approx(180, rel=0.06)
    steps = RunFolder(run).read_config().steps
    assert outcome(rainbow.train(**SMALL, steps=steps, run_dir=tmp_path / "again", quiet=True).run_dir) == outcome(run)
    said = command("train", *flags(SMALL), "--minutes", 30, "--run-dir", run)
    assert f"stays at {steps:,} steps" in said and "already finished" in said


def test_start_up_counts_toward_the_minutes(clock, tmp_path, monkeypatch):
    def taking(seconds, function):
        def slowed(*arguments, **keywords):
            clock[0] += seconds
            return function(*arguments, **keywords)

        return slowed

    monkeypatch.setattr(EnvPool, "__init__", taking(10, EnvPool.__init__))
    monkeypatch.setattr("rainbow.training.launch.load_parts", taking(10, load_parts))  # for the imports beside it
    rainbow.train(**SMALL, minutes=3, run_dir=tmp_path, quiet=True)
    assert clock[0] == pytest.approx(180, rel=0.03)


def test_a_first_run_that_compiles_for_long_still_learns_for_half_its_minutes(clock, tmp_path, monkeypatch):
    play_round, compile_seconds = Trainer.play_round, [200]

    def compiling_once(trainer):
        clock[0] += compile_seconds.pop() if compile_seconds else 0
        return play_round(trainer)

    monkeypatch.setattr(Trainer, "play_round", compiling_once)
    steps = rainbow.train(**SMALL, minutes=3, run_dir=tmp_path, quiet=True).steps
    assert steps == pytest.approx(90 / (1.2 * STEP_SECONDS + UPDATE_SECONDS / 4), rel=0.1)


def test_long_episodes_do_not_overrun_the_minutes(clock, tmp_path, monkeypatch):
    monkeypatch.setattr(Corridor, "step", lambda self, action: (self.observation_space.sample(), 0.0, False, False, {}))
    settings = {name: value for name, value in SMALL.items() if not name.startswith("eval_")}
    settings |= {"max_episode_frames": 1000, "minutes": 10, "run_dir": tmp_path, "quiet": True, "log_every": 500}
    assert rainbow.train(**settings, callbacks=[lambda event: False]).steps == 500
    assert rainbow.train(**settings).evaluation["protocol"]["frame_budget"] == pytest.approx(60 / STEP_SECONDS, rel=0.1)
    assert clock[0] == pytest.approx(600, rel=0.1)  # the preset's 100 episodes alone would take 2,000


def test_a_stopped_run_keeps_its_length_on_a_quicker_machine(clock, tmp_path, monkeypatch):
    settings = SMALL | {"minutes": 2, "log_every": 500, "run_dir": tmp_path, "quiet": True}
    assert rainbow.train(**settings, callbacks=[lambda event: False]).steps == 500
    steps = RunFolder(tmp_path).read_config().steps
    monkeypatch.setattr(f"{__name__}.UPDATE_SECONDS", 0.01)
    assert rainbow.train(**settings).steps == steps > 500


def test_a_sweeps_runs_share_the_length_of_its_slowest_variant(clock, command, tmp_path):
    def steps(*overrides):
        (tmp_path / "sweep.toml").write_text("\n".join(["minutes = 60", *overrides]))
        said = command("sweep", tmp_path / "sweep.toml", *flags(SMALL), "--out", tmp_path / "out", "--dry-run")
        return int(re.search(r"preset auto, ([\d,]+) steps", said)[1].replace(",", ""))

    cost = 1.2 * STEP_SECONDS  # with the evaluations
    assert steps() == pytest.approx(3600 / (cost + UPDATE_SECONDS / 4), rel=0.02)
    slowest = steps("[overrides.busy]", "update_period_steps = 1")
    assert slowest == pytest.approx(3600 / (cost + UPDATE_SECONDS), rel=0.02)


def test_a_sweep_that_has_begun_gives_its_length_and_its_frames_of_evaluation_to_all_its_runs(
    clock, command, tmp_path, monkeypatch
):
    monkeypatch.setattr(Corridor, "step", lambda self, action: (self.observation_space.sample(), 0.0, False, False, {}))
    settings = {name: value for name, value in SMALL.items() if not name.startswith("eval_")}
    settings |= {"max_episode_frames": 1000, "minutes": 10, "log_every": 500}
    begun = tmp_path / "Timed-v0" / "auto-full-seed1"
    rainbow.train(**settings, run_dir=begun, quiet=True, callbacks=[lambda event: False])
    monkeypatch.setattr(f"{__name__}.UPDATE_SECONDS", 0.01)
    jobs = []
    monkeypatch.setattr("rainbow.study.sweeps.sweep.sweep", lambda planned, *_: jobs.extend(planned))
    command("sweep", *flags(settings), "--seeds", 2, "--out", tmp_path)
    stored = RunFolder(begun).read_config()
    assert 0 < stored.eval_frames < 100 * 1000
    assert [(job.config.steps, job.config.eval_frames) for job in jobs] == [(stored.steps, stored.eval_frames)] * 2


@pytest.mark.parametrize(
    ("words", "cause"),
    [("--minutes 0.1", "no time to learn"), ("--minutes 1 --steps 5k", "not both"), ("--minutes 0", "above 0")],
)
def test_minutes_that_cannot_be_kept_are_refused(clock, refusal, tmp_path, words, cause):
    assert cause in refusal("train", *flags(SMALL), *words.split(), "--run-dir", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_slow_updates_are_timed_on_small_batches(clock, command, monkeypatch):
    sizes = []

    def pretend_update(self, batch, future):
        sizes.append(len(batch.actions))
        clock[0] += 0.5 + 0.25 * sizes[-1]

    monkeypatch.setattr(PlainBackend, "update", pretend_update)
    said = command("train", "--game", "pong", "--preset", "spr", "--device", "cpu", "--eval-episodes", 0, "--dry-run")
    assert f"about {196_000 * (0.5 + 0.25 * 32) / 86_400:.1f} days" in said and max(sizes) == 8
