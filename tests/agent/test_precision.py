"""--precision bf16. A CPU that lacks it emulates it, with the same rounding."""

import numpy as np
import pytest
import torch

import rainbow
from rainbow.agent.batches import dummy_batch
from rainbow.agent.nets.normalisation import SpectralConvolution
from rainbow.agent.precision import bfloat16
from rainbow.backends import devices
from tests.agent.builders import plain_backend, update
from tests.runs import TINY, flags

LIKE_BTR = {"torso": "impala", "spectral_norm": True, "pooled_size": 2, "head": "iqn", "munchausen": True}
LIKE_BBF = {"auxiliary_loss": "spr", "spr_steps": 2, "min_max_features": True, "layer_norm": True}


@pytest.mark.slow
@pytest.mark.parametrize("changes", [{}, LIKE_BTR, LIKE_BBF], ids=["paper", "btr", "bbf"])
def test_an_update_follows_the_one_in_float32_and_acting_is_unchanged(changes):
    exact, rounded = (plain_backend((30, 30), **changes, precision=each) for each in ("float32", "bf16"))
    batch, future = dummy_batch(exact.learner.online, 2, exact.learner.extras.future_steps, np.random.default_rng(0))
    stacks = torch.from_numpy(batch.obs)
    assert torch.equal(exact.learner.online(stacks), rounded.learner.online(stacks))
    wanted, found = (update(each, batch, future) for each in (exact, rounded))
    assert found.priorities.dtype == np.float32 and found.priorities == pytest.approx(wanted.priorities, rel=0.03)
    gradients = [
        torch.cat([tensor.grad.flatten() for tensor in each.learner.online.torso.parameters()])
        for each in (exact, rounded)
    ]
    assert torch.cosine_similarity(*gradients, dim=0) > 0.95 and not torch.equal(*gradients)


def test_the_spectral_norm_is_not_rounded():
    layer = SpectralConvolution(4, 8, 3, 1, 1, torch.Generator().manual_seed(0)).eval()
    exact = layer.kernels()
    with bfloat16(torch.device("cpu")):
        assert torch.equal(layer.kernels(), exact)


@pytest.mark.slow
def test_a_cpu_that_lacks_it_refuses_a_new_run_and_continues_an_old_one(tmp_path, monkeypatch, refusal):
    settings = TINY | {"precision": "bf16", "steps": 104, "eval_episodes": 0}
    del settings["eval_every"]
    monkeypatch.setattr(devices, "get_host_cpu_features", lambda: {"avx512bf16": True})
    rainbow.train(**settings, run_dir=tmp_path / "begun", quiet=True)
    monkeypatch.setattr(devices, "get_host_cpu_features", lambda: {"avx512bf16": False})
    assert "slower than float32" in refusal("train", *flags(settings), "--run-dir", tmp_path / "new")
    assert "slower than float32" in refusal("sweep", *flags(settings), "--out", tmp_path / "new")
    assert rainbow.train(run_dir=tmp_path / "begun", steps=108, quiet=True).steps == 108
