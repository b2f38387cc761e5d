"""What in a user's part rules CUDA graphs out, and that a part with none of it runs in them."""

import itertools
import random
import re
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import rainbow
from rainbow.backends.cuda.hazards import _Hazard, _Trace, graph_hazard
from rainbow.runs.folder import RunFolder
from tests.agent.builders import small_learner
from tests.runs import VECTORS, flags, outcome

SHARED = SimpleNamespace(scale=1.0, calls=0)
ON_THE_HOST = torch.ones(2)


class Torso(nn.Module):
    def __init__(self, shape, change=lambda self, features: features):
        super().__init__()
        self.layers = nn.Sequential(nn.Flatten(), nn.Linear(shape[0] * shape[1], 4), nn.BatchNorm1d(4), nn.Dropout(0.1))
        self.change, self.calls, self.counter = change, 0, itertools.count()
        self.generator, self.numbers = torch.Generator(), np.random.default_rng(0)
        self.register_buffer("mean", torch.zeros(4))

    def forward(self, inputs):
        self.features = self.change(self, self.layers(inputs))  # kept, but never read again
        return self.features


def counts_its_calls(self, features):
    self.calls += 1
    return features * 2 if self.calls > 1000 else features


def counts_elsewhere(self, features):
    SHARED.calls += 1
    return features


def replaces_its_buffer(self, features):
    self.mean = 0.9 * self.mean + 0.1 * features.detach().mean(0)
    return features - self.mean


def moves_its_buffer(self, features):
    if self.training:
        self.mean.lerp_(features.detach().mean(0), 0.1)
    return features - self.mean


def reads_a_shared_number(self, features):
    return features * SHARED.scale


HAZARDS = [
    (lambda _, x: x / x.abs().max().item(), r"item\(\) at test_hazards.py:\d+ brings"),
    (lambda _, x: x if x.sum() > 0 else -x, r"bool\(\) at test_hazards.py"),
    (lambda _, x: x + x.detach().numpy().mean(), r"numpy\(\)"),
    (lambda _, x: x + x[x > 0].sum(), "index at .* picks by a mask"),
    (lambda _, x: x + len(x.nonzero()), "nonzero at .* needs a tensor's values"),
    (lambda _, x: x + torch.tensor([1.0]), "makes a tensor from Python's data"),
    (lambda _, x: x + np.random.rand(), "add at .* takes a number from Python that changes"),
    (lambda self, x: x * (1 + next(self.counter) / 100), "mul at .* takes a number from Python that changes"),
    (lambda self, x: x + torch.rand(4, generator=self.generator), "generator of its own"),
    (lambda self, x: -x if self.training and next(self.counter) % 2 else x, "some updates only"),
    (lambda _, x: -x if random.random() < 1e-9 else x, "Python's random numbers"),
    (lambda self, x: -x if self.numbers.random() < 1e-9 else x, "torso.numbers changes in Python"),
    (counts_its_calls, "torso.calls changes in Python"),
    (counts_elsewhere, "SHARED.calls changes in Python"),
    (replaces_its_buffer, "reads a tensor that each update replaces"),
]


def hazard_of(change):
    return graph_hazard(small_learner((3,), torso=lambda shape: Torso(shape, change)))


@pytest.mark.parametrize(("change", "said"), HAZARDS)
def test_each_planted_hazard_is_named(change, said):
    assert re.search(said, hazard_of(change))


@pytest.mark.parametrize(
    "change", [moves_its_buffer, reads_a_shared_number, lambda _, x: x[:, torch.arange(4)] + torch.randn_like(x)]
)
def test_a_safe_torso_passes(change):
    assert hazard_of(change) == ""


@pytest.mark.parametrize("work", [lambda x: x + torch.rand(()), lambda x: x + ON_THE_HOST.to(x.device)])
def test_a_tensor_on_the_host_is_a_hazard(work):
    on_device = torch.ones(2, device="meta")
    with pytest.raises(_Hazard, match="not on the GPU"), _Trace(on_device.device):
        work(on_device)


def safe_torso(shape):
    return Torso(shape, reads_a_shared_number)


def syncing_torso(shape):
    return Torso(shape, HAZARDS[0][0])


OWN = VECTORS | {"num_envs": 4, "update_period_steps": 2}


@pytest.mark.slow
@pytest.mark.parametrize(
    "part",
    [
        {"torso": safe_torso},
        {"head": "examples.own_head:Gaussian"},
        {"auxiliary_loss": "tests.parts:NextReward"},
    ],
    ids=lambda part: next(iter(part)),
)
def test_a_safe_part_trains_in_graphs_as_it_does_eagerly(as_on_a_gpu, tmp_path, part):
    for name, fast_path in (("graphs", True), ("eager", False)):
        rainbow.train(**OWN | part, fast_path=fast_path, run_dir=tmp_path / name, quiet=True)
        assert RunFolder(tmp_path / name).read_record()["learner"] == f"cuda-{name}"
    assert outcome(tmp_path / "graphs") == outcome(tmp_path / "eager")


def test_the_plan_names_the_operation(as_on_a_gpu, command, tmp_path):
    said = command("train", *flags(OWN), "--torso", f"{__name__}:syncing_torso", "--run-dir", tmp_path, "--dry-run")
    assert "backend    cuda-eager, as your code cannot run in a graph: item() at test_hazards.py:" in said


@pytest.mark.slow
def test_a_number_that_a_callback_changes_is_not_frozen(as_on_a_gpu, monkeypatch, tmp_path):
    def anneal(event):
        SHARED.scale = 1 - event.step / 400 if event.step > 100 else 1.0

    def train(name, fast_path):
        monkeypatch.setattr(SHARED, "scale", 1.0)
        settings = OWN | {"torso": safe_torso, "fast_path": fast_path, "callbacks": [anneal]}
        return outcome(rainbow.train(**settings, run_dir=tmp_path / name, quiet=True).run_dir)

    with pytest.warns(UserWarning, match="without CUDA graphs.*SHARED.scale has changed"):
        assert train("graphs", True) == train("eager", False)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("change", "is_safe"),
    [
        (moves_its_buffer, True),
        (lambda _, x: x @ torch.linalg.inv(torch.eye(4, device=x.device)), False),
        (lambda _, x: x + torch.rand(4).to(x.device), False),
    ],
)
def test_hazards_on_a_gpu(change, is_safe):
    hazard = graph_hazard(small_learner((3,), "cuda", torso=lambda shape: Torso(shape, change)))
    assert (hazard == "") == is_safe, hazard
