"""Capturing, and what follows a capture that goes wrong. Only the test marked `gpu` uses real graphs."""

import gc
import subprocess
import sys
import weakref

import pytest
import torch

from rainbow.backends.cuda.backend import CudaBackend
from rainbow.backends.cuda.graphs import capture
from rainbow.errors import RunFailure
from tests.agent.builders import (
    cuda_backend,
    plain_backend,
    random_batch,
    same_state,
    small_learner,
    twin_of_cuda,
    update,
)

CAPTURE_ERROR = RuntimeError("CUDA error: operation not permitted when stream is capturing")


def test_a_replay_follows_tensors_in_place_and_freezes_all_else(fake_cuda):
    values = {"changed": torch.ones(1), "replaced": torch.ones(1), "scalar": 1}
    replay = capture(lambda: torch.cat([values["changed"], values["replaced"], torch.ones(1) * values["scalar"]]))
    values["changed"].fill_(2)
    values.update(replaced=torch.full((1,), 2.0), scalar=2)
    assert replay().tolist() == [2, 1, 1]


class ReadsTheStepSizeInPython(CudaBackend):
    def __init__(self, learner):
        super().__init__(learner, num_envs=2)
        gradient_step = learner.gradient_step
        learner.gradient_step = lambda batch, _: gradient_step(batch, self.lr_scale)

    def stage(self, slot, batch, future, lr_scale):
        self.lr_scale = lr_scale
        super().stage(slot, batch, future, lr_scale)


def test_a_frozen_step_size_is_caught_and_training_goes_on_eagerly(fake_cuda):
    backend, plain = (
        ReadsTheStepSizeInPython(small_learner(learning_rate_decay=1.0)),
        plain_backend(learning_rate_decay=1.0),
    )
    with pytest.warns(UserWarning, match="without CUDA graphs.*differs from an eager one in online"):
        backend.switch_to_graphs()
    for each in (backend, plain):
        update(each, random_batch(0), lr_scale=0.375)
    assert backend.name == "cuda-eager" and same_state(backend, plain)


def test_a_cuda_error_falls_back_to_eager_on_the_main_stream(fake_cuda):
    main_stream, fake_cuda.error = fake_cuda.current, CAPTURE_ERROR
    with pytest.warns(UserWarning, match="without CUDA graphs.*not permitted"):
        backend, plain = cuda_backend(quantiles=3), twin_of_cuda(quantiles=3)
    assert fake_cuda.current is main_stream and gc.isenabled()
    for each in (backend, plain):
        update(each, random_batch(0))
    assert backend.name == "cuda-eager" and same_state(backend, plain)


def cannot_draw(_module, _inputs, _output):
    raise RuntimeError("Offset increment outside graph capture encountered unexpectedly.")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("damage", "named"), [(cannot_draw, "Offset increment"), (lambda _, __, output: 2 * output, "differs")]
)
def test_a_capture_that_breaks_eager_updates_too_stops_at_once(monkeypatch, damage, named):
    def failing_capture(work):
        backend.learner.online.torso.register_forward_hook(damage)
        raise CAPTURE_ERROR

    monkeypatch.setattr("rainbow.backends.cuda.backend.capture", failing_capture)
    backend = cuda_backend(graphs=False)
    with pytest.raises(RunFailure, match=f"not permitted.*{named}.*with --no-fast-path$"):
        backend.switch_to_graphs()


@pytest.mark.slow
def test_a_graph_in_bfloat16_follows_the_weights(fake_cuda):
    backend, plain = cuda_backend(precision="bf16"), twin_of_cuda(precision="bf16")
    for each in (backend, plain):
        for seed in range(2):
            update(each, random_batch(seed))
    assert backend.name == "cuda-graphs" and same_state(backend, plain)


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.fixture(params=[True, False], ids=["collector on", "collector off"])
def collector_is_on(request):
    (gc.enable if request.param else gc.disable)()
    yield request.param
    gc.enable()


def test_garbage_is_collected_before_a_capture_and_never_during_it(fake_cuda, collector_is_on):
    garbage, seen = [], []

    def work():
        seen.append((gc.isenabled(), sum(each() is not None for each in garbage)))
        garbage.append(weakref.ref(Cycle()))
        return torch.ones(1)

    capture(work)
    assert seen[-1] == (False, 0) and gc.isenabled() == collector_is_on


@pytest.mark.parametrize("graphs", [True, False])
@pytest.mark.parametrize("collector_is_on", [False], indirect=True)
def test_a_path_is_freed_without_the_collector(fake_cuda, collector_is_on, graphs):
    backend = weakref.ref(cuda_backend(graphs=graphs))
    assert backend() is None


FAILING_CAPTURE = """
import torch
from tests.agent.builders import cuda_backend, random_batch, update
backend = cuda_backend("cuda", graphs=False, quantiles=3)
backend.learner.online.torso.register_forward_hook(lambda _, __, output: output + 0 * output.sum().item())
backend.switch_to_graphs()
update(backend, random_batch(0))
print(backend.name, torch.cuda.current_stream() == torch.cuda.default_stream())
"""


@pytest.mark.gpu
def test_a_real_cuda_error_ends_in_eager_training_or_a_clear_stop(pytestconfig):
    """Which of the two depends on torch's release. It has a process of its own, as it may leave CUDA unusable."""
    command = [sys.executable, "-c", FAILING_CAPTURE]
    ended = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert ended.stdout == "cuda-eager True\n" or "the same command with --no-fast-path" in ended.stderr
