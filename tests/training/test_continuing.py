"""A stored run keeps its own settings and length, and an extension goes on from where it stands."""

import gc
import os
import signal
import weakref
from dataclasses import replace

import pytest
import torch

import rainbow
from rainbow.runs.folder import RunFolder
from rainbow.runs.records import read_lines
from rainbow.settings.presets import presets
from rainbow.training.schedules import beta_at, epsilon_at, lr_scale_at
from rainbow.training.trainer import Trainer
from tests.envs.tasks import Walk, id_of
from tests.runs import TINY, VECTORS, contents, flags, outcome, weights
from tests.training.test_resume import stop_at

SCHEDULED = VECTORS | {"learning_rate_decay": 0.9, "epsilon_decay_share": 0.5}
NO_LENGTH = {name: value for name, value in VECTORS.items() if name != "steps"}


def train(run_dir, settings=VECTORS, **changes):
    return rainbow.train(**settings | changes, run_dir=run_dir, quiet=True)


def last_metrics(run_dir):
    return read_lines(run_dir / "metrics.jsonl")[-1]


@pytest.mark.slow
def test_the_folder_alone_continues_a_run(tiny_run, tmp_path, command):
    stop_at(130, tmp_path)
    command("train", "--run-dir", tmp_path)
    assert outcome(tmp_path) == outcome(tiny_run)
    assert "from 400 to 410 steps" in command("train", "--run-dir", tmp_path, "--frames", 1640)


def test_a_command_with_no_length_extends_nothing(tmp_path, command):
    train(tmp_path)
    before = contents(tmp_path)
    for arguments in ([], flags(NO_LENGTH)):
        assert "already finished, at step 200" in command("train", *arguments, "--run-dir", tmp_path)
    assert contents(tmp_path) == before


def test_one_refusal_lists_all_the_code_to_name_again(tmp_path, command, refusal):
    code = {"env": id_of(Walk), "wrappers": "tests.envs.tasks:Bonus", "optimizer": "torch.optim:SGD"}
    stop_at(60, tmp_path, **VECTORS | code)
    assert f"add {' '.join(flags(code))} " in refusal("train", "--run-dir", tmp_path)
    assert "step 200 of 200" in command("train", "--run-dir", tmp_path, *flags(code))


def test_a_run_outlives_a_change_of_its_preset(tmp_path, monkeypatch):
    train(tmp_path / "whole")
    stop_at(60, tmp_path / "stopped", **VECTORS)
    changed = presets()["classic-control"] | {"learning_rate": 0.1, "weight_decay": 0.5, "eval_epsilon": 0.5}
    monkeypatch.setitem(presets(), "classic-control", changed)
    train(tmp_path / "stopped")
    rainbow.train(config=tmp_path / "whole/config.toml", run_dir=tmp_path / "repeated", quiet=True)
    assert outcome(tmp_path / "stopped") == outcome(tmp_path / "whole") == outcome(tmp_path / "repeated")


def test_a_run_that_does_not_list_its_choices_keeps_the_earlier_defaults(tmp_path):
    given = VECTORS | {"preset": "fast", "preset_version": 1, "learning_rate": 1e-4, "num_envs": 2}
    stop_at(60, tmp_path, **given, clip_rewards=True, anneal_updates=25_000)
    folder = RunFolder(tmp_path)
    folder.update_record(moved=None)
    train(tmp_path, given)
    config = folder.read_config()
    assert (config.clip_rewards, config.first_learning_rate, config.first_n_step) == (True, 1.2e-3, 10)


@pytest.mark.parametrize("choice", [{"discount": 0.5}, {"preset": "paper", "clip_rewards": True}], ids=str)
def test_leaving_a_choice_out_is_asking_for_another_run(tmp_path, choice):
    train(tmp_path, **choice)
    with pytest.raises(rainbow.BadInput, match="holds a run with other settings"):
        train(tmp_path, preset=choice.get("preset", VECTORS["preset"]))


@pytest.mark.slow
def test_closures_of_one_name_are_two_runs(tmp_path, refusal):
    def with_momentum(momentum):
        return lambda parameters, rate: torch.optim.SGD(parameters, rate, momentum=momentum)

    train(tmp_path / "1", optimizer=with_momentum(0))
    assert train(tmp_path / "1", optimizer=with_momentum(0), steps=220).steps == 220
    with pytest.raises(rainbow.BadInput, match=r"optimizer.momentum: 0 against 0.9"):
        train(tmp_path / "1", optimizer=with_momentum(0.9), steps=220)
    train(tmp_path / "2", optimizer=with_momentum(0.9), seed=2)
    assert "optimizer.momentum" in refusal("compare", tmp_path, "--step", 200)


def test_new_evaluation_settings_for_a_finished_run_name_a_command_that_works(tmp_path, command, capsys):
    train(tmp_path)
    train(tmp_path)
    assert not capsys.readouterr().err
    train(tmp_path, eval_episodes=3, eval_epsilon=0.5)
    command(*capsys.readouterr().err.partition("use rainbow ")[2].split(), "--threads", 1)
    (evaluation,) = RunFolder(tmp_path).read_evaluations("name")
    assert (len(evaluation["scores"]), evaluation["protocol"]["epsilon"]) == (3, 0.5)


def test_an_extension_learns_at_once_and_no_schedule_jumps(tmp_path, command):
    assert "--no-keep-replay" in command("train", *flags(SCHEDULED), "--run-dir", tmp_path / "run")
    folder = RunFolder(tmp_path / "run")
    finished, before = weights(folder.policy), folder.read_config()
    command("train", "--run-dir", folder.path, "--steps", 232)
    after = folder.read_config()
    assert last_metrics(folder.path)["updates"] == (232 - 40) // 4
    for schedule in (beta_at, epsilon_at, lr_scale_at):
        assert [schedule(after, step) for step in (80, 200, 232)] == [schedule(before, step) for step in (80, 200, 200)]
    assert weights(folder.snapshot(200)) == finished != weights(folder.policy)
    assert "after 200 steps" in command("evaluate", folder.path, "--step", 200)
    rainbow.train(config=folder.config, run_dir=tmp_path / "repeated", quiet=True)
    assert weights(tmp_path / "repeated") == weights(folder.policy)


def test_a_dropped_replay_refills_on_steps_that_do_not_count(tmp_path, command, monkeypatch):
    for name in ("whole", "stopped"):
        train(tmp_path / name)
        assert "Its replay is dropped" in command("train", "--run-dir", tmp_path / name, "--no-keep-replay")
        assert len(list((tmp_path / name / "resume").iterdir())) == 1
    train(tmp_path / "whole", steps=220)
    line = last_metrics(tmp_path / "whole")
    assert (line["step"], line["updates"], round(line["replay_fill"] * 100_000)) == (220, 45, 40 + 20)

    refill = Trainer.play_refill_round
    with monkeypatch.context() as patch, pytest.raises(rainbow.Interrupted):
        patch.setattr(Trainer, "play_refill_round", lambda each: refill(each) or signal.raise_signal(signal.SIGTERM))
        train(tmp_path / "stopped", steps=220)
    command("train", "--run-dir", tmp_path / "stopped")
    assert outcome(tmp_path / "stopped") == outcome(tmp_path / "whole")


def test_the_replay_never_holds_more_than_was_planned_for(tmp_path):
    for steps in (201, 202, 203):
        train(tmp_path, num_envs=8, steps=steps)
    held = round(last_metrics(tmp_path)["replay_fill"] * 100_000)
    assert 203 + 8 < held <= RunFolder(tmp_path).read_config().most_transitions


def test_a_step_size_that_has_fallen_to_nothing_cannot_be_extended(tmp_path):
    train(tmp_path, learning_rate_decay=1)
    with pytest.raises(rainbow.BadInput, match="falls to 0 at step 200"):
        rainbow.train(run_dir=tmp_path, steps=300)


def test_an_extended_run_is_not_compared_with_a_whole_one(tmp_path, command, refusal):
    train(tmp_path / "1")
    train(tmp_path / "1", steps=300)
    train(tmp_path / "2", steps=300, seed=2)
    assert "extended-from 200 against null" in refusal("compare", tmp_path)
    command("compare", tmp_path, "--step", 200)
    folder = RunFolder(tmp_path / "2")
    folder.write_config(replace(folder.read_config(), schedule_steps=200))
    folder.update_record(refilled_at=[200])
    assert "replay-refilled-at" in refusal("compare", tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["play_round", "state_dict"])
def test_a_killed_emulator_worker_loses_no_step(tmp_path, monkeypatch, moment):
    settings, method = TINY | {"num_envs": 2, "workers": 2, "eval_episodes": 0}, getattr(Trainer, moment)

    def kill_a_worker_first(trainer):
        if trainer.step >= 150 and (process := trainer.envs._workers[0]._process).poll() is None:
            os.kill(process.pid, signal.SIGKILL)
            process.wait()
        return method(trainer)

    step = 152 if moment == "play_round" else 400
    with monkeypatch.context() as patch, pytest.raises(rainbow.RunFailure, match=f"died.*checkpoint at step {step} "):
        patch.setattr(Trainer, moment, kill_a_worker_first)
        train(tmp_path, settings)
    assert train(tmp_path, settings, workers=0).steps == 400


@pytest.mark.slow
@pytest.mark.parametrize("settings", [VECTORS | {"fast_path": False}, TINY], ids=["plain", "fast-cpu"])
def test_a_finished_run_frees_its_replay_and_learner_at_once(tmp_path, monkeypatch, settings):
    held, start = [], Trainer._start_episodes
    monkeypatch.setattr(
        Trainer,
        "_start_episodes",
        lambda each: held.extend(map(weakref.ref, (each.replay, each.learner))) or start(each),
    )
    train(tmp_path / "first", settings)  # torch keeps the frames that first load some of its modules
    held.clear()
    gc.disable()
    try:
        train(tmp_path / "second", settings)
        assert [each() for each in held] == [None, None]
    finally:
        gc.enable()


def test_a_label_too_long_for_a_folder_is_refused_by_a_dry_run(refusal, tmp_path):
    assert "255 bytes" in refusal("train", *flags(VECTORS), "--label", "é" * 130, "--dry-run")
    (tmp_path / "sweep.toml").write_text(f"[overrides.{'a' * 260}]\nn_step = 2")
    assert "255 bytes" in refusal("sweep", tmp_path / "sweep.toml", "--game", "pong", "--out", tmp_path, "--dry-run")
