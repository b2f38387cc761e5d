import json
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import rainbow
from rainbow.agent.policy_file import read_policy_file
from rainbow.runs.folder import RunFolder
from rainbow.runs.records import read_lines
from rainbow.settings.parts import name_of
from tests import parts
from tests.parts import ALL, ALL_BY_NAME
from tests.runs import TINY, VECTORS, contents, flags, outcome, weights

TORSO = "tests.parts:noisy_torso"


def train(run_dir, **settings):
    return rainbow.train(**settings, run_dir=run_dir, quiet=True)


def stop_at(step):
    return [lambda event: event.step < step]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """A finished Atari run with all four parts."""
    return train(tmp_path_factory.mktemp("parts") / "run", **TINY, **ALL).run_dir


@pytest.fixture
def stopped(tmp_path):
    return train(tmp_path / "stopped", **VECTORS, **ALL, callbacks=stop_at(100)).run_dir


@pytest.mark.slow
def test_a_run_with_all_four_resumes_bit_for_bit_from_the_command_line(whole, tmp_path, command):
    for step in (150, 200, 350):
        train(tmp_path, **TINY, **ALL, callbacks=stop_at(step))
        torch.rand(1), np.random.rand()
    said = command("train", *flags(TINY | ALL_BY_NAME), "--run-dir", tmp_path)
    assert outcome(tmp_path) == outcome(whole)
    assert f"plain, as fast-cpu does not implement --torso {TORSO}, --auxiliary-loss" in said
    assert f"rainbow evaluate {tmp_path} --torso {TORSO}\n" in said


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    "own",
    [{setting: function} for setting, function in ALL.items()] + [{"optimizer": "torch.optim:RMSprop"}],
    ids=[*ALL, "RMSprop"],
)
def test_each_part_alone_has_an_effect_and_resumes(tmp_path, own, device):
    settings = VECTORS | {"device": device, "deterministic": True}
    train(tmp_path / "parts", **settings, **own, callbacks=stop_at(120))
    resumed = outcome(train(tmp_path / "parts", **settings, **own).run_dir)
    assert resumed == outcome(train(tmp_path / "whole", **settings, **own).run_dir)
    assert resumed["policy"] != weights(train(tmp_path / "without", **settings).run_dir)


@pytest.mark.slow
def test_a_fused_optimizer_resumes_on_channels_last_weights(tmp_path):
    settings = TINY | {"steps": 200, "optimizer": partial(torch.optim.Adam, fused=True)}
    train(tmp_path / "parts", **settings, callbacks=stop_at(150))
    assert weights(train(tmp_path / "parts", **settings).run_dir) == weights(
        train(tmp_path / "whole", **settings).run_dir
    )


@pytest.mark.slow
def test_evaluating_changes_no_weight_and_no_statistic(whole, tmp_path):
    assert weights(train(tmp_path, **TINY | {"eval_episodes": 0}, **ALL).run_dir) == weights(whole)


def test_statistics_move_once_for_each_pass_that_is_learned_from(tmp_path):
    train(tmp_path, **VECTORS, torso=parts.noisy_torso)
    updates = read_lines(tmp_path / "metrics.jsonl")[-1]["updates"]
    assert read_policy_file(tmp_path).weights["torso.rest.1.num_batches_tracked"] == updates > 0


def test_a_module_that_is_handed_out_every_time_stays_as_it_was(tmp_path):
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(4, 8))
    before = module[1].weight.clone()
    train(tmp_path, **VECTORS, torso=lambda shape: module)
    assert torch.equal(module[1].weight, before)
    assert not np.array_equal(read_policy_file(tmp_path).weights["torso.1.weight"], before.detach())


@pytest.mark.slow
def test_the_policy_plays_in_eval_mode_as_it_did_in_training(whole, command):
    logged = read_lines(whole / "evaluations.jsonl")[-1]
    seed = logged["protocol"]["seed"]
    played = rainbow.evaluate(whole, episodes=1, seed=seed, threads=1, torso=parts.noisy_torso)
    assert {name: played[name] for name in logged if name != "frames"} | {"frames": logged["frames"]} == logged
    options = ["--episodes", 1, "--seed", seed, "--threads", 1, "--json"]
    assert json.loads(command("evaluate", whole, "--torso", TORSO, *options)) == played
    policy = rainbow.load_policy(whole, torso=TORSO)
    stacks = np.random.default_rng(0).integers(256, size=(3, 4, 84, 84), dtype=np.uint8)
    assert np.array_equal(policy.q_values(stacks[[0, 1]])[0], policy.q_values(stacks[[0, 2]])[0])


@pytest.mark.slow
def test_video_export_and_compare(whole, tiny_run, tmp_path, command):
    import onnxruntime  # here, as the tests for a GPU must run without it

    command("evaluate", whole, "--torso", TORSO, "--video", tmp_path / "game.gif", "--distributions")
    assert (tmp_path / "game.gif").read_bytes().startswith(b"GIF")
    command("export", whole, "--torso", TORSO, "--out", tmp_path / "model.onnx")
    stacks = np.random.default_rng(0).integers(256, size=(9, 4, 84, 84), dtype=np.uint8)
    q_values, _ = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"stacks": stacks})
    assert q_values == pytest.approx(rainbow.load_policy(whole, torso=TORSO).q_values(stacks), abs=1e-5)
    full, own = sorted(json.loads(command("compare", whole, tiny_run, "--json"))["scores"]["space_invaders"])
    assert full == "full" and own.startswith("torso-tests.parts.noisy_torso-auxiliary-loss-")


@pytest.mark.slow
def test_a_stored_file_never_imports_the_code_that_it_names(tmp_path, monkeypatch, command, refusal):
    monkeypatch.chdir(tmp_path)
    Path("their_idea.py").write_text("from tests.parts import flat_torso as torso\n")
    settings = VECTORS | {"torso": "their_idea:torso"}
    train("run", **settings, callbacks=stop_at(100))
    del sys.modules["their_idea"]
    for arguments in (
        ["evaluate", "run"],
        ["export", "run", "--out", "model.onnx"],
        ["train", *flags(VECTORS), "--run-dir", "run"],
        ["train", "--config", "run/config.toml", "--run-dir", "run"],
        ["train", *flags(VECTORS), "--init-from", "run"],
        ["sweep", "--config", "run/config.toml", "--out", "sweep"],
        ["sweep", "run/config.toml", "--out", "sweep"],
    ):
        assert "add --torso their_idea:torso" in refusal(*arguments)
    with pytest.raises(rainbow.BadInput, match="torso="):
        rainbow.load_policy("run")
    assert "torso-their_idea.torso" in command("status", "run")
    assert "their_idea" not in sys.modules

    command("train", "--config", "run/config.toml", "--run-dir", "run", "--torso", "their_idea:torso")
    command("train", "--config", shutil.copy("run/config.toml", "mine.toml"), "--run-dir", "again")
    assert weights(Path("again")) == weights(Path("run"))
    command("train", *flags(VECTORS), "--init-from", "run", "--torso", "tests.parts:flat_torso")


def test_a_name_that_cannot_be_imported_is_not_offered_as_a_flag(tmp_path, refusal):
    train(tmp_path, **VECTORS, torso=lambda shape: torch.nn.Flatten())
    assert "add --torso MODULE:FUNCTION " in refusal("evaluate", tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "name", "cause"),
    [
        ("torso", "nowhere:torso", "No module named 'nowhere'"),
        ("torso", "tests.parts:absent", "has no attribute 'absent'"),
        ("torso", "tests/parts.py:flat_torso", "such as ideas.small:torso"),
        ("torso", "tests.parts:ALL", "must be a function, not a dict"),
        ("torso", "tests.parts:nothing", "must return a torch.nn.Module, but it gave None"),
        ("torso", "tests.parts:crashing", "ZeroDivisionError: division by zero (parts.py, line"),
        ("torso", "tests.parts:unflattened", "must give float32 [3, features], but it gave float32 [3, 1, 4]"),
        ("torso", "tests.parts:in_place", "must not change its input in place"),
        ("torso", "tests.parts:wrong_width", "shapes cannot be multiplied"),
        ("auxiliary_loss", "tests.parts:mean_loss", "must give float32 [7], but it gave float32 []"),
        ("auxiliary_loss", "tests.parts:column_loss", "but it gave float32 [7, 1]"),
        ("auxiliary_loss", "tests.parts:detached_loss", "has no gradient"),
        ("auxiliary_loss", "tests.parts:far_sighted_loss", "future_steps must be an int from 0 to 100"),
        ("augmentation", "tests.parts:cropping", "must give float32 [7, 1, 4], but it gave float32 [7, 1, 3]"),
        ("optimizer", "tests.parts:nothing", "must return a torch.optim.Optimizer"),
        ("optimizer", "tests.parts:unstorable", "its state holds a range"),
        ("optimizer", "torch.optim:LBFGS", "closure"),
    ],
)
def test_a_faulty_part_is_named_before_any_work(tmp_path, refusal, setting, name, cause):
    for command in (["train", "--run-dir"], ["sweep", "--out"]):
        line = refusal(*command, tmp_path / "out", *flags(VECTORS | ALL_BY_NAME | {setting: name}))
        assert line.startswith(f"rainbow: error: {setting.replace('_', '-')} {name}: ") and cause in line
        assert not list(tmp_path.iterdir())


def test_a_module_in_place_of_its_function_is_refused(tmp_path):
    with pytest.raises(rainbow.BadInput, match="not the module itself"):
        train(tmp_path, **VECTORS, torso=torch.nn.Flatten())


def test_another_torso_does_not_fit_the_policy(stopped, tiny_run, refusal):
    wider = ["--torso", "tests.parts:wider_torso"]
    assert "torso.rest.0.weight is [8, 4] in the file, and [9, 4] in the code" in refusal("evaluate", stopped, *wider)
    assert "does not fit" in refusal("train", *flags(VECTORS), "--init-from", stopped, *wider, "--dry-run")
    assert "has the built-in torso" in refusal("evaluate", tiny_run, *wider)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "edited", "cause"),
    [
        ("noisy_torso", parts.wider_torso, f"does not fit the torso {TORSO}"),
        ("NextReward", lambda network: parts.Giving(lambda _, batch: batch.features[:, 0]), "the auxiliary loss"),
        ("Decaying", torch.optim.SGD, "trained with Decaying on groups of"),
    ],
)
def test_code_that_was_edited_under_a_run_is_refused(stopped, refusal, monkeypatch, name, edited, cause):
    before = contents(stopped)
    monkeypatch.setattr(parts, name, edited)
    assert cause in refusal("train", *flags(VECTORS | ALL_BY_NAME), "--run-dir", stopped)
    assert contents(stopped) == before


def test_a_partial_is_named_with_its_arguments():
    assert name_of(partial(parts.NoisyTorso, width=3)) == "tests.parts:NoisyTorso(width=3)"
    assert name_of(partial(parts.Giving, object())) == name_of(partial(parts.Giving, object()))
    long_names = {name_of(partial(parts.Giving, [0] * 50 + [last])) for last in (1, 2)}
    assert len(long_names) == 2 and max(map(len, long_names)) < 70


@pytest.mark.slow
def test_a_script_and_the_command_line_name_a_part_alike(tmp_path):
    script = "import rainbow, torch\ndef torso(shape): return torch.nn.Flatten()\n"
    script += f"if __name__ == '__main__': rainbow.train(**{VECTORS}, torso=torso, run_dir='run')\n"
    (tmp_path / "idea.py").write_text(script)
    subprocess.run([sys.executable, "idea.py"], cwd=tmp_path, check=True, capture_output=True)
    assert RunFolder(tmp_path / "run").read_config().torso == "idea:torso"


@pytest.mark.slow
def test_a_sweep_file_names_parts_in_the_current_folder(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    Path("swept_idea.py").write_text("from tests.parts import noisy_torso as torso\n")
    Path("sweep.toml").write_text('variants = ["mine"]\n[overrides.mine]\ntorso = "swept_idea:torso"\n')
    command("sweep", "sweep.toml", *flags(VECTORS), "--out", "out")
    alone = train("alone", **VECTORS, torso=parts.noisy_torso).run_dir
    assert weights(Path("out/CartPole-v1/classic-control-mine-seed1")) == weights(alone)
