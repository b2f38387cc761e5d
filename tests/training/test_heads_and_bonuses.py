"""Every head, built in or a user's, and a reward bonus, through the real loop and the commands."""

import json

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import rainbow
from examples import own_bonus, own_head
from rainbow.runs.records import read_lines
from rainbow.runs.request import resolve
from rainbow.settings.variants import variant_name
from tests.envs.cases import LEARN
from tests.envs.tasks import Walk
from tests.runs import VECTORS, by_series, flags, outcome, weights
from tests.training.test_recipes import ATOMS, CATCH

OWN, RND = "examples.own_head:Gaussian", "examples.own_bonus:RND"
HEADS = ["categorical", "hl-gauss", "qr-dqn", "iqn", "scalar", OWN]


def train(run_dir, **settings):
    return rainbow.train(**VECTORS | settings, run_dir=run_dir, quiet=True)


@pytest.mark.slow
@pytest.mark.parametrize("head", HEADS)
def test_each_head_solves_the_pixel_game(tmp_path, head):
    size = ATOMS if head in ("categorical", "hl-gauss") else {"quantiles": 4} if head in ("qr-dqn", "iqn") else {}
    learning = {"torso": "small", "initial_weights": "he", "epsilon_greedy": True, "target_period_updates": 20}
    settings = CATCH | size | learning | {"steps": 2000, "head": head}
    assert rainbow.train(**settings, run_dir=tmp_path, quiet=True).evaluation["mean"] >= 0.95


@pytest.mark.slow
@pytest.mark.parametrize("part", [*({"head": head} for head in HEADS), {"reward_bonus": RND}], ids=str)
def test_each_resumes_bit_for_bit(tmp_path, part):
    train(tmp_path / "whole", **part)
    assert train(tmp_path / "stopped", **part, callbacks=[lambda event: event.step < 120]).steps == 120
    train(tmp_path / "stopped", **part)
    assert outcome(tmp_path / "stopped") == outcome(tmp_path / "whole")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("head", "older_flags"), [("categorical", {}), ("scalar", {"distributional": False}), ("iqn", {"quantiles": 32})]
)
def test_a_heads_name_and_its_older_flags_train_alike(tmp_path, head, older_flags):
    assert weights(train(tmp_path / "1", head=head).run_dir) == weights(train(tmp_path / "2", **older_flags).run_dir)


@pytest.mark.parametrize(
    ("settings", "kind", "name"),
    [
        ({"head": "qr-dqn", "quantiles": 8}, "qr-dqn", "head-qr-dqn"),
        ({"head": "hl-gauss", "preset": "drq"}, "hl-gauss", "with-distributional-head-hl-gauss"),
        ({"head": "qr-dqn", "preset": "btr"}, "qr-dqn", "no-iqn-head-qr-dqn"),
        ({"reward_bonus": "my:Bonus"}, "categorical", "reward-bonus-my.Bonus"),
    ],
)
def test_a_head_overrides_the_presets_and_names_the_variant(settings, kind, name):
    config = resolve({"game": "pong"} | settings).config
    assert (config.head_kind, variant_name(config)) == (kind, name)


@pytest.mark.slow
def test_a_users_head_is_named_again_to_play_and_to_start_from(tmp_path, command, refusal):
    run = train(tmp_path / "run", head=own_head.Gaussian).run_dir
    assert f"add --head {OWN} " in refusal("evaluate", run)
    assert "mean" in command("evaluate", run, "--head", OWN)
    assert rainbow.load_policy(run, head=own_head.Gaussian).q_values(np.ones((3, 1, 4))).shape == (3, 2)
    assert f"add --head {OWN} " in refusal("train", *flags(VECTORS), "--init-from", run, "--run-dir", tmp_path / "warm")
    assert train(tmp_path / "warm", init_from=run, head=OWN).steps == 200


def test_a_heads_own_parameters_train_and_are_in_the_policy(tmp_path):
    class Scaled(own_head.Gaussian):
        def __init__(self):
            super().__init__()
            self.scale = nn.Parameter(torch.ones(()))

        def q_values(self, outputs):
            return self.scale * outputs[..., 0]

    policy = rainbow.load_policy(train(tmp_path, head=Scaled).run_dir, head=Scaled)
    assert policy.network.q_head.own.scale.item() != 1


@pytest.mark.slow
@pytest.mark.parametrize("head", ["hl-gauss", "qr-dqn", OWN])
def test_it_is_exported(tmp_path, command, head):
    train(tmp_path, head=head)
    command("export", tmp_path, "--out", tmp_path / "model.onnx", "--head", head)
    session, stacks = onnxruntime.InferenceSession(tmp_path / "model.onnx"), np.ones((3, 1, 4), np.float32)
    q_values, *probabilities = session.run(None, {"stacks": stacks})
    assert q_values == pytest.approx(rainbow.load_policy(tmp_path, head=head).q_values(stacks), abs=1e-4)
    metadata = session.get_modelmeta().custom_metadata_map
    assert metadata["head"] == head and len(probabilities) == (head == "hl-gauss")
    for each in probabilities:
        assert each @ json.loads(metadata["support"]) == pytest.approx(q_values, abs=1e-3)


@pytest.mark.slow
def test_a_users_head_is_swept_and_evaluated_in_another_process(tmp_path, command):
    command(
        "sweep", *flags(VECTORS), "--head", OWN, "--eval-processes", 1, "--no-baselines", "--out", tmp_path / "study"
    )
    (swept,) = tmp_path.glob("study/*/*-seed1")
    assert by_series(swept) == by_series(train(tmp_path / "alone", head=OWN).run_dir)


def head_with(**members):
    return type("Faulty", (own_head.Gaussian,), members)


def bonus_giving(function):
    return lambda shape: type("Faulty", (nn.Module,), {"forward": lambda _, inputs: function(inputs)})()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"head": head_with(outputs=2.0)}, "`outputs` must be an int"),
        ({"head": head_with(q_values=lambda _, outputs: outputs)}, r"q_values must give float32 \[2, 3\]"),
        ({"head": head_with(loss=lambda _, outputs, *rest: outputs[:, 0])}, "loss must give a pair"),
        ({"head": head_with(loss=lambda _, outputs, *rest: (outputs.sum(), rest[1]))}, r"loss must give float32 \[7\]"),
        ({"head": head_with(loss=lambda _, outputs, *rest: (rest[1], rest[1]))}, "has no gradient"),
        ({"reward_bonus": bonus_giving(lambda inputs: inputs[:, 0, 0])}, "must give a pair"),
        ({"reward_bonus": bonus_giving(lambda inputs: (inputs[:, 0], inputs[:, 0]))}, r"must give float32 \[7\]"),
    ],
)
def test_a_faulty_one_is_refused_by_name_before_any_work(tmp_path, settings, cause):
    with pytest.raises(rainbow.BadInput, match=f"^{next(iter(settings)).replace('_', '-')} .*{cause}"):
        train(tmp_path / "run", **settings, torso="tests.parts:flat_torso")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_bonus_is_learned_from_and_never_scored(tmp_path):
    half = bonus_giving(lambda inputs: (torch.full((len(inputs),), 0.5), torch.zeros(len(inputs))))
    settings = LEARN | {"steps": 600, "learning_rate": 1e-2, "eval_episodes": 2}
    result = rainbow.train(**settings, env=lambda: Walk(length=1), reward_bonus=half, run_dir=tmp_path, quiet=True)
    last = read_lines(tmp_path / "metrics.jsonl")[-1]
    assert (result.evaluation["mean"], last["score"], last["reward_bonus"]) == (1, 1, 0.5)
    assert rainbow.load_policy(tmp_path).q_values(np.zeros((1, 1, 1))).max() == pytest.approx(1.5, abs=0.05)


def test_rnd_pays_less_for_what_it_has_seen():
    torch.manual_seed(0)
    bonus, seen = own_bonus.RND((1, 4)), torch.rand(32, 1, 4)
    optimiser = torch.optim.Adam(bonus.predictor.parameters(), 1e-2)
    for _ in range(100):
        optimiser.zero_grad()
        bonus(seen)[1].mean().backward()
        optimiser.step()
    paid, _ = bonus(torch.cat([seen, seen - 3]))
    assert paid[:32].max() < paid[32:].min()
