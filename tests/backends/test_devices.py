import dataclasses
import os
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import rainbow
from rainbow.agent.batches import dummy_stacks
from rainbow.agent.precision import full_precision
from rainbow.backends import self_check as trial
from rainbow.backends.devices import cuda_options
from rainbow.backends.plain import PlainBackend
from rainbow.envs.source import EnvSource
from rainbow.errors import BadInput
from rainbow.runs.request import resolve
from rainbow.settings.config import EnvSettings
from rainbow.training.build import build_learner
from rainbow.training.planning.rehearsal import rehearse_device
from tests.agent.builders import random_stacks
from tests.runs import VECTORS, flags

CPU = torch.device("cpu")
SHIPPED_POLICY = Path(__file__).parents[1] / "formats" / "trained" / "space_invaders.safetensors"


@pytest.fixture
def unusable_gpu(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'NVIDIA T4, 470.82'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


@pytest.mark.slow
@pytest.mark.parametrize(("built_for", "cause"), [(None, "without CUDA"), ("13.0", "too new for driver 470.82")])
def test_a_gpu_that_torch_cannot_use_is_named(unusable_gpu, tmp_path, monkeypatch, refusal, built_for, cause):
    monkeypatch.setattr(torch.version, "cuda", built_for)
    for name, place in (("train", "--run-dir"), ("sweep", "--out")):
        arguments = [name, *flags(VECTORS), place, tmp_path / "out", "--dry-run", "--device"]
        for line in (refusal(*arguments, "auto", code=0), refusal(*arguments, "cuda")):
            assert "NVIDIA T4" in line and cause in line and "pytorch.org" in line


@pytest.mark.parametrize(("device", "variables"), [("cpu", {}), ("auto", {"CUDA_VISIBLE_DEVICES": ""})])
def test_a_chosen_cpu_gets_no_warning(unusable_gpu, tmp_path, monkeypatch, capsys, device, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    rainbow.train(**VECTORS | {"device": device}, run_dir=tmp_path / "run", dry_run=True)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(("tf32", "wanted"), [(False, "ieee"), (True, "tf32")])
def test_precision_is_set_and_put_back_after_a_callers_own(request, tf32, wanted):
    backends = (torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.cudnn.rnn)
    callers = ["tf32", "ieee", "tf32"]
    for backend, precision in zip(backends, callers, strict=True):
        request.addfinalizer(partial(setattr, backend, "fp32_precision", backend.fp32_precision))
        backend.fp32_precision = precision
    with cuda_options(deterministic=False, tf32=tf32):
        assert [each.fp32_precision for each in backends] == [wanted] * 3
    assert [each.fp32_precision for each in backends] == callers


@pytest.mark.parametrize("method", ["q_values", "act", "choose", "outputs"])
def test_a_policy_on_cuda_never_rounds_to_tf32(monkeypatch, method):
    def precisions():
        return {torch.backends.cuda.matmul.fp32_precision, torch.backends.cudnn.conv.fp32_precision}

    monkeypatch.setattr("rainbow.agent.policy.full_precision", lambda _: full_precision(torch.device("cuda")))
    policy, seen = rainbow.load_policy(SHIPPED_POLICY, "cpu"), []
    policy.network.register_forward_hook(lambda *_: seen.append(precisions()))
    with cuda_options(deterministic=False, tf32=True):
        getattr(policy, method)(dummy_stacks(policy.network, (1,), np.random.default_rng(0)))
        assert seen == [{"ieee"}] and precisions() == {"tf32"}


@pytest.mark.gpu
def test_the_shipped_policy_has_the_same_q_values_on_a_gpu():
    gpu, cpu = (rainbow.load_policy(SHIPPED_POLICY, device) for device in ("cuda", "cpu"))
    stacks = random_stacks(np.random.default_rng(0), 64)
    np.testing.assert_allclose(gpu.q_values(stacks), cpu.q_values(stacks), rtol=1e-5, atol=1e-4)


@pytest.fixture
def agent():
    config = resolve(VECTORS).config
    return config, EnvSource(config.only(EnvSettings)).spaces


def test_a_device_with_its_own_random_numbers_passes(agent):
    config, spaces = agent
    rehearse_device(config, spaces, CPU)
    other = build_learner(dataclasses.replace(config, seed=99), spaces, {}, CPU)
    trial.check_against_the_cpu(PlainBackend(other), PlainBackend(build_learner(config, spaces, {}, CPU)), 1)


def lacks_an_operator(*_):
    raise NotImplementedError("no such operator\non this device")


@pytest.mark.parametrize(
    ("hook", "named"),
    [(lambda _, __, output: output * 1.5, "differs from the CPU's"), (lacks_an_operator, r"\(no such operator\)")],
)
def test_a_device_that_computes_otherwise_is_refused(agent, hook, named):
    faulty, sound = (PlainBackend(build_learner(*agent, {}, CPU)) for _ in range(2))
    faulty.learner.online.torso.register_forward_hook(hook)
    with pytest.raises(BadInput, match=f"{named}.*use --device cpu"):
        trial.check_against_the_cpu(faulty, sound, 1)
