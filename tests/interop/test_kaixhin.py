import json
import pickle

import numpy as np
import pytest
import torch
from torch.nn import functional

import rainbow
from rainbow.agent.policy_file import read_policy_file
from tests.runs import TINY

# Each convolution's name, channels, kernel, stride and padding; and the number of features that they leave.
LAYOUTS = {
    "canonical": ([("convs.0", 32, 8, 4, 0), ("convs.2", 64, 4, 2, 0), ("convs.4", 64, 3, 1, 0)], 3136),
    "data-efficient": ([("convs.0", 32, 5, 5, 0), ("convs.2", 64, 5, 5, 0)], 576),
    "release 1.3": ([("conv1", 32, 8, 4, 1), ("conv2", 64, 4, 2, 0), ("conv3", 64, 3, 1, 0)], 3136),
}
HIDDEN, ACTIONS = 24, 6
STACKS = np.random.default_rng(0).integers(256, size=(3, 4, 84, 84), dtype=np.uint8)


def dummy_weights(layout="data-efficient", atoms=51):
    generator, (convolutions, features) = torch.Generator().manual_seed(0), LAYOUTS[layout]
    shapes, channels = {}, 4
    for name, outputs, kernel, _, _ in convolutions:
        shapes |= {f"{name}.weight": (outputs, channels, kernel, kernel), f"{name}.bias": (outputs,)}
        channels = outputs
    layers = {"h_v": (HIDDEN, features), "h_a": (HIDDEN, features), "z_v": (atoms, HIDDEN)}
    for name, shape in (layers | {"z_a": (ACTIONS * atoms, HIDDEN)}).items():
        for part in ("mu", "sigma", "epsilon"):
            shapes |= {f"fc_{name}.weight_{part}": shape, f"fc_{name}.bias_{part}": shape[:1]}
    return {
        name: torch.randn(shape, generator=generator) * (2 / np.prod(shape[1:] or 100)) ** 0.5
        for name, shape in shapes.items()
    }


def direct_q_values(weights, layout, support):
    def linear(name, inputs):
        return inputs @ weights[f"fc_{name}.weight_mu"].T + weights[f"fc_{name}.bias_mu"]

    features = torch.from_numpy(STACKS) / 255
    for name, _, _, stride, padding in LAYOUTS[layout][0]:
        features = functional.conv2d(
            features, weights[f"{name}.weight"], weights[f"{name}.bias"], stride, padding
        ).relu()
    value, advantage = (
        linear(f"z_{stream}", linear(f"h_{stream}", features.flatten(1)).relu()).view(len(STACKS), -1, len(support))
        for stream in "va"
    )
    return ((value + advantage - advantage.mean(1, keepdim=True)).softmax(2) @ support).numpy()


@pytest.fixture
def importing(tmp_path):
    def arguments(weights, game="space_invaders", **saving):
        torch.save(weights, tmp_path / "model.pth", **saving)
        return "import", tmp_path / "model.pth", "--game", game, "--out", tmp_path / "policy.safetensors"

    return arguments


@pytest.mark.parametrize("layout", LAYOUTS)
def test_q_values_match_a_direct_forward_pass(importing, command, tmp_path, layout):
    weights = dummy_weights(layout)
    said = command(*importing(weights, _use_new_zipfile_serialization=layout != "release 1.3"))
    expected = direct_q_values(weights, layout, torch.linspace(-10, 10, 51))
    assert expected.std() > 0.1 and "51 atoms on [-10, 10]" in said
    assert rainbow.load_policy(tmp_path).q_values(STACKS) == pytest.approx(expected, abs=1e-4)


def test_other_atoms_and_another_range(importing, command, tmp_path):
    command(*importing(weights := dummy_weights(atoms=21)), "--value-min", -1, "--value-max", 5)
    expected = direct_q_values(weights, "data-efficient", torch.linspace(-1, 5, 21))
    assert rainbow.load_policy(tmp_path).q_values(STACKS) == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["data-efficient", "release 1.3"])
def test_evaluation_and_a_warm_start_carry_the_weights_and_preprocessing(importing, command, tmp_path, layout):
    command(*importing(dummy_weights(layout)))
    result = json.loads(command("evaluate", tmp_path, "--episodes", 1, "--max-episode-frames", 100, "--json"))
    assert result["protocol"]["preprocessing"] == "kaixhin"
    settings = {name: TINY[name] for name in TINY if name != "hidden_units"} | {"steps": 104, "learning_rate": 1e-6}
    rainbow.train(**settings, init_from=tmp_path / "policy.safetensors", run_dir=tmp_path / "run", quiet=True)
    imported, trained = read_policy_file(tmp_path), read_policy_file(tmp_path / "run")
    assert (trained.header.network, trained.header.env.preprocessing) == (imported.header.network, "kaixhin")
    assert 0 < max(np.abs(trained.weights[name] - array).max() for name, array in imported.weights.items()) < 1e-5


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"fc_h_a.bias_sigma": None}, "has no fc_h_a.bias_sigma"),
        ({"convs.0.weight": None}, "has no convs.0.weight"),
        ({"fc_extra.weight": torch.zeros(1)}, "has fc_extra.weight"),
        ({"convs.2.bias": torch.zeros(63)}, "convs.2.bias has the shape (63,), and should have (64,)"),
        ({"fc_z_v.weight_mu": torch.zeros(3)}, "fc_z_v.weight_mu has the shape (3,)"),
        ({"convs.2.bias": torch.full((64,), torch.nan)}, "convs.2.bias has values that are not finite"),
        ({"epoch": 3}, "epoch is not a tensor"),
    ],
)
def test_a_wrong_or_missing_key_is_named(importing, refusal, tmp_path, change, cause):
    weights = {name: value for name, value in (dummy_weights() | change).items() if value is not None}
    assert cause in refusal(*importing(weights))
    assert not (tmp_path / "policy.safetensors").exists()


def test_the_actions_must_be_the_games(importing, command, refusal, tmp_path):
    assert "has 6 actions, and breakout has 4" in refusal(*importing(dummy_weights(), "breakout"))
    command(*importing(dummy_weights()))
    warm_start = ["--init-from", tmp_path / "policy.safetensors", "--run-dir", tmp_path / "run", "--preset", "smoke"]
    assert "has 6 actions, and breakout has 4" in refusal("train", "--game", "breakout", *warm_start)
    assert not (tmp_path / "run").exists()


def test_no_code_in_the_file_is_run(importing, refusal, tmp_path):
    class Touch:
        def __reduce__(self):
            return (tmp_path / "touched").touch, ()

    assert "no code in it was run" in refusal(*importing({"convs.0.weight": Touch()}, pickle_module=pickle))
    assert not (tmp_path / "touched").exists()


def test_a_file_in_the_way_is_kept(importing, refusal, tmp_path):
    (tmp_path / "policy.safetensors").write_text("mine")
    assert "exists" in refusal(*importing(dummy_weights()))
    assert (tmp_path / "policy.safetensors").read_text() == "mine"
