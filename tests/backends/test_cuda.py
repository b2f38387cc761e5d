"""Those marked `gpu` need a device. The others check on a CPU what would break a graph, or be frozen into one."""

import numpy as np
import pytest
import torch

from rainbow.agent.batches import dummy_batch, to_tensors
from rainbow.backends.devices import torch_set_up
from rainbow.settings.config import FIELDS, Config
from rainbow.training.build import build_learner
from tests import parts
from tests.agent.builders import (
    cuda_backend,
    flat_state,
    plain_backend,
    random_batch,
    same_state,
    small_learner,
    spaces,
    twin_of_cuda,
    update,
)
from tests.backends.fake_graphs import Graph

VARIANTS = [
    {},
    {"priority_signal": "kl", "torso": "paper"},
    {"double": False, "dueling": False, "noisy": False, "distributional": False},
    {"distributional": False, "pal": True},
    {"head": "hl-gauss"},
    {"head": "qr-dqn", "quantiles": 3},
    # Between them, every ingredient of `drq`, `spr`, `bbf` and `btr`.
    {"torso": "impala", "spectral_norm": True, "pooled_size": 6, "quantiles": 3, "munchausen": True},
    {"torso": "padded", "shared_hidden": True, "augmentation": "shift-intensity", "weight_decay": 0.1},
    {"auxiliary_loss": "spr", "spr_batch_norm": True, "min_max_features": True, "layer_norm": True, "torso_width": 2},
    {"target_period_updates": 1, "target_rate": 0.1, "act_with_target": True, "munchausen": True},
    {"torso": "light-impala", "layer_norm": True, "head": "qr-dqn", "munchausen": True, "input_rate_factor": 3.0},
]


def batches(learner, seed):
    """A batch, and a future if the learner asks for one."""
    _, future = dummy_batch(learner.online, 5, learner.extras.future_steps, np.random.default_rng(seed))
    return random_batch(seed), future


@pytest.mark.parametrize(
    "hazard",
    [
        lambda x: x.sum().item(),
        lambda x: x[x > 0],
        lambda x: x + torch.tensor([1.0]),
        lambda x: x[range(1)],
        lambda x: x.double() + 1,
        lambda x: x.normal_(generator=torch.Generator()),
    ],
)
def test_the_fake_graph_catches_planted_hazards(hazard):
    values = torch.ones(1)
    with pytest.raises(AssertionError, match="the host"), Graph():
        hazard(values)


@pytest.mark.slow
@pytest.mark.parametrize("changes", VARIANTS, ids=str)
def test_every_update_is_the_same_operations_with_no_host_in_them(changes):
    backend, traces = plain_backend(**changes), []
    for seed in range(2):
        update(backend, *batches(backend.learner, seed))
        batch = to_tensors(*batches(backend.learner, seed + 2), torch.device("cpu"))
        with Graph() as trace:
            backend.learner.greedy_actions(batch.obs)
            backend.learner.gradient_step(batch)
        traces.append(trace.outline())
    assert traces[0] == traces[1] and "_fused_adam_" in dict(traces[0])


@pytest.mark.slow
@pytest.mark.parametrize("changes", VARIANTS, ids=str)
def test_the_update_needs_no_values_and_no_tensor_on_the_host(changes, monkeypatch):
    monkeypatch.setattr("rainbow.agent.noise.Noise.go_to", lambda *_: None)
    monkeypatch.setattr("rainbow.agent.optimiser.Adam.step", lambda *_: None)  # it has no meta kernel
    with monkeypatch.context() as briefly:  # the meta kernels import code that needs the real class
        briefly.setattr(torch, "Generator", lambda *_, real=torch.Generator: real())
        learner = small_learner(device="meta", **changes)
    result = learner.gradient_step(to_tensors(*batches(learner, 0), torch.device("meta")))
    figures = torch.stack([result.loss, result.gradient_norm, *result.metrics.values()])
    assert (result.priorities.shape, figures.shape, figures.dtype) == (
        (5,),
        (4 + ("auxiliary_loss" in changes),),
        torch.float32,
    )


def test_an_update_of_paper_is_at_most_150_operations():
    """Each that is not a view is a kernel on a GPU."""
    learner = build_learner(Config(), spaces(), {}, torch.device("cpu"))
    batch = to_tensors(random_batch(0, size=32), None, learner.device)
    with Graph() as trace:
        learner.gradient_step(batch)
    assert "_fused_adam_" in dict(trace.outline()) and len(trace.calls) <= 150


def test_two_rounds_under_way_give_what_the_plain_learner_gives(fake_cuda):
    """The target moves after every third update, so some rounds are not the usual one."""
    backend = cuda_backend(usual_moves=(False, False), target_period_updates=3)
    plain = twin_of_cuda(target_period_updates=3)
    assert backend.name == "cuda-graphs" and same_state(backend, plain)
    for seed in range(0, 12, 4):
        batches, waits = [random_batch(seed + each) for each in range(4)], []
        assert np.array_equal(backend.act(batches[0].obs[:2]), plain.act(batches[0].obs[:2]))
        for pair in (batches[:2], batches[2:]):
            for slot, batch in enumerate(pair):
                backend.stage(slot, batch, None, 1.0)
            backend.send_batches()
            backend.start_updates(range(2))
            waits.append(backend.start_download(2))
        for result, batch in zip(waits[0]() + waits[1](), batches, strict=True):
            assert np.array_equal(result.priorities, update(plain, batch).priorities)
    assert same_state(backend, plain)


@pytest.mark.slow
@pytest.mark.parametrize("changes", VARIANTS[4:], ids=str)
def test_a_recipe_is_captured_and_draws_what_the_plain_backend_draws(fake_cuda, changes):
    backend, plain = cuda_backend(**changes), twin_of_cuda(**changes)
    for seed in range(2):
        np.testing.assert_equal(*(update(each, *batches(each.learner, seed))._asdict() for each in (backend, plain)))
    assert backend.name == "cuda-graphs" and same_state(backend, plain)
    assert all(FIELDS[name].metadata["fast"] for name in changes)


def test_a_users_parts_give_what_they_give_on_the_plain_backend():
    backend, plain = cuda_backend(graphs=False, **parts.ALL), twin_of_cuda(**parts.ALL)
    for seed in range(3):
        batch, future = dummy_batch(plain.learner.online, 5, 5, np.random.default_rng(seed))
        assert np.array_equal(backend.act(batch.obs[:2]), plain.act(batch.obs[:2]))
        np.testing.assert_equal(*(update(each, batch, future)._asdict() for each in (backend, plain)))
    assert same_state(backend, plain)


@pytest.mark.parametrize("schedule", ["learning_rate_decay", "first_learning_rate"])
def test_graphs_follow_a_falling_step_size(fake_cuda, schedule):
    changes = {"learning_rate": 2**-10, schedule: 1.0}  # exact in float32, which the device holds it in
    backend, plain = cuda_backend(**changes), plain_backend(**changes)
    for each in (backend, plain):
        update(each, random_batch(0), lr_scale=0.375)
    assert backend.name == "cuda-graphs" and same_state(backend, plain)


@pytest.mark.gpu
@pytest.mark.parametrize("changes", VARIANTS, ids=str)
def test_graphs_follow_eager_on_a_gpu(changes):
    with torch_set_up(torch.device("cuda", 0), 1, deterministic=True):
        graphs, eager = cuda_backend("cuda", **changes), cuda_backend("cuda", graphs=False, **changes)
        assert graphs.name == "cuda-graphs"
        for seed in range(20):
            batch, future = batches(eager.learner, seed)
            assert np.array_equal(graphs.act(batch.obs[:2]), eager.act(batch.obs[:2]))
            np.testing.assert_allclose(
                *(update(each, batch, future).priorities for each in (graphs, eager)), 1e-4, 1e-5
            )
    expected = flat_state(eager)
    for name, array in flat_state(graphs).items():
        np.testing.assert_allclose(array, expected[name], rtol=1e-3, atol=1e-5)


@pytest.mark.gpu
def test_a_gpu_follows_a_cpu():
    with torch_set_up(torch.device("cuda", 0), 1):  # without noise, which each device draws in its own way
        gpu, cpu = cuda_backend("cuda", noisy=False), plain_backend(noisy=False)
        for seed in range(10):
            batch = random_batch(seed)
            np.testing.assert_allclose(update(gpu, batch).priorities, update(cpu, batch).priorities, rtol=1e-3)
