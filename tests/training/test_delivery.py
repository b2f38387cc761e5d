"""Which policy a finished run stands for, and what it says of one that has collapsed."""

import gc
from functools import partial

import pytest
import torch
from torch import nn

import rainbow
from rainbow.replay import ReplayMemory
from rainbow.runs.collapse import describe_collapse
from rainbow.runs.folder import RunFolder
from rainbow.training.trainer import Trainer
from tests.envs.brought import AUTO
from tests.envs.cases import Cue, train
from tests.runs import TINY, VECTORS, flags
from tests.training.test_resume import stop_at

pytestmark = pytest.mark.slow
SHORT = AUTO | {"steps": 1600, "eval_every": 400, "eval_episodes": 20}


@pytest.fixture
def collapsing(monkeypatch):
    """In its last round, a run of SHORT turns its preferences round."""
    play_round = Trainer.play_round

    @torch.no_grad()
    def play_then_spoil(trainer):
        scores = play_round(trainer)
        if trainer.step == SHORT["steps"]:
            for parameter in trainer.learner.online.advantage.output.parameters():
                parameter.neg_()
        return scores

    monkeypatch.setattr(Trainer, "play_round", play_then_spoil)


def test_auto_delivers_the_better_policy_and_a_comparison_keeps_the_final(collapsing, tmp_path, command):
    result = train(tmp_path, Cue, SHORT)
    assert (result.evaluation["step"], result.evaluation["mean"]) == (1200, 1)  # of those that tie, the latest
    assert rainbow.load_policy(tmp_path).header.step == result.policy.header.step == 1200
    assert (
        rainbow.evaluate(tmp_path, env=Cue)["mean"] == 1 and rainbow.evaluate(tmp_path, env=Cue, step=1600)["mean"] == 0
    )
    assert result.evaluations[-1]["mean"] == 0 and '"full": [0.0]' in command("compare", tmp_path, "--json").replace(
        "\n", ""
    )
    said = command("status", tmp_path)
    assert "The policy of step 1,200 beat the final one" in said and "Nothing looks wrong" not in said

    assert train(tmp_path, Cue, SHORT).evaluation == result.evaluation
    stop_at(1700, tmp_path, env=Cue, **SHORT | {"steps": 2000})
    assert rainbow.load_policy(tmp_path).header.step == 1700


def test_a_lucky_evaluation_does_not_displace_the_final_policy(tmp_path, monkeypatch):
    evaluate = rainbow.evaluation.evaluator.Evaluator.evaluate

    def with_early_luck(evaluator, policy, protocol, before_step):
        is_lucky = policy.header.step == 400 and not RunFolder(tmp_path).read_evaluations()
        return evaluate(evaluator, policy, protocol, before_step) | ({"mean": 2.0} if is_lucky else {})

    monkeypatch.setattr("rainbow.evaluation.evaluator.Evaluator.evaluate", with_early_luck)
    result = train(tmp_path, Cue, SHORT)
    assert result.policy.header.step == rainbow.load_policy(tmp_path / "best.safetensors").header.step == 1600


def test_another_preset_keeps_its_final_policy_and_says_that_it_has_collapsed(collapsing, tmp_path, command, capsys):
    result = rainbow.train(env=Cue, **SHORT, preset="classic-control", run_dir=tmp_path)
    assert result.policy.header.step == 1600
    for said in (capsys.readouterr().out, command("status", tmp_path)):
        assert "The policy has collapsed: its evaluation fell from 1.0 at step" in said


@pytest.mark.parametrize(("last", "has_collapsed"), [(10, True), (290, False)])
def test_without_evaluations_a_collapse_shows_in_the_training_scores(last, has_collapsed):
    scores = [*range(0, 300, 10), *[300] * 24, *[last] * 6]
    lines = [{"step": step, "score": score + step % 3} for step, score in enumerate(scores)]
    assert bool(describe_collapse(lines, [])) == has_collapsed


def test_a_policy_whose_code_has_changed_is_refused(tmp_path):
    def torso(shape, activation=nn.ReLU):
        return nn.Sequential(nn.Flatten(), nn.Linear(shape[1], 8), activation(), nn.Dropout(0.5))

    rainbow.train(**VECTORS, torso=torso, run_dir=tmp_path, quiet=True)
    assert rainbow.load_policy(tmp_path, torso=torso).header.probe
    with pytest.raises(rainbow.BadInput, match="the code of its torso has changed"):
        rainbow.evaluate(tmp_path, torso=partial(torso, activation=nn.Tanh))


@pytest.mark.parametrize("corrected", [260, 300])
def test_a_mistyped_extension_can_be_cut_back(tmp_path, command, refusal, corrected):
    rainbow.train(**VECTORS, run_dir=tmp_path, quiet=True)
    stop_at(260, tmp_path, **VECTORS | {"steps": 3_000_000})
    assert "steps was 3" in refusal("train", "--run-dir", tmp_path, "--steps", 250)
    command("train", *flags(VECTORS | {"steps": corrected}), "--run-dir", tmp_path)
    assert RunFolder(tmp_path).final_evaluation()["step"] == corrected


@pytest.mark.parametrize(
    "settings", [TINY, VECTORS | {"preset": "auto", "reset_period_updates": 10}, TINY | {"num_envs": 2, "workers": 1}]
)
def test_a_finished_runs_replay_is_freed_at_once(tmp_path, settings):
    def replays():
        return sum(type(each) is ReplayMemory for each in gc.get_objects())

    gc.collect()
    before = replays()
    gc.disable()
    try:
        rainbow.train(**settings, run_dir=tmp_path, quiet=True)
        assert replays() == before
    finally:
        gc.enable()
