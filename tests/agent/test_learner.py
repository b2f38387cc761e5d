import copy

import numpy as np
import pytest
import torch

from rainbow.agent.noise import ONLINE, TARGET
from rainbow.replay import ReplayMemory
from tests.agent.builders import (
    flat_state,
    plain_backend,
    random_batch,
    same_state,
    slow_projection,
    update,
)

VECTOR = (3,)


def with_its_own_target(**changes):
    backend = plain_backend(VECTOR, noise_sigma=0.5, **changes)
    generator = torch.Generator().manual_seed(0)
    for parameter in backend.learner.target.parameters():
        parameter += 0.3 * torch.randn(parameter.shape, generator=generator)
    return backend


def outputs(network, stack, noise):
    return network(torch.from_numpy(stack[None]), noise)[0].detach().double()


def slow_priority(backend, obs, action, total, discount, next_obs):
    """One transition's priority, straight from the equations."""
    predicted = outputs(backend.learner.online, obs, backend.learner.noise.normals[ONLINE])[action]
    bootstrap = outputs(backend.learner.target, next_obs, backend.learner.noise.normals[TARGET])
    choosing = (
        outputs(backend.learner.online, next_obs, backend.learner.noise.normals[ONLINE])
        if backend.learner.settings.double
        else bootstrap
    )
    if not backend.learner.online.settings.distributional:
        return abs(total + discount * bootstrap[choosing[:, 0].argmax(), 0].item() - predicted.item())
    support = np.linspace(-10, 10, 51)
    best = (choosing.softmax(1).numpy() @ support).argmax()
    target = slow_projection(bootstrap[best].softmax(0).numpy(), total, discount, support)
    loss = -target @ predicted.log_softmax(0).numpy()
    return (
        loss + target[target > 0] @ np.log(target[target > 0])
        if backend.learner.settings.priority_signal == "kl"
        else loss
    )


@pytest.mark.parametrize(
    "changes", [{}, {"double": False}, {"priority_signal": "kl"}, {"distributional": False}], ids=str
)
def test_priorities_follow_the_equations(changes):
    backend, batch = with_its_own_target(**changes), random_batch(0, 40, VECTOR)
    expected = [slow_priority(backend, *row) for row in zip(*batch[:5], strict=True)]
    np.testing.assert_allclose(update(backend, batch).priorities, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("ending", "ends"),
    [
        ("terminated", [(0.125, 3), (0.125, 4), (0, 0), (0, 0), (0, 0)]),
        ("truncated", [(0.125, 3), (0.125, 4), (0.125, 5), (0.25, 5), (0.5, 5)]),
    ],
)
def test_n_step_targets_from_replay_through_the_learner(ending, ends):
    states = np.random.default_rng(0).normal(size=(6, 1, 3)).astype(np.float32)
    memory = ReplayMemory(20, VECTOR, history=1, n_step=3, discount=0.5, frame_dtype=np.float32)
    for step in range(5):
        flags = {"terminated": [False], "truncated": [False], ending: [step == 4]}
        memory.add(states[step], [step % 3], [step + 1], **flags, final_frames=states[5])
    backend, batch = with_its_own_target(history=1), memory.sample(5)
    returns = [2.75, 4.5, 6.25, 6.5, 5]
    expected = [
        slow_priority(backend, states[id], id % 3, returns[id], ends[id][0], states[ends[id][1]]) for id in batch.ids
    ]
    np.testing.assert_allclose(update(backend, batch).priorities, expected, rtol=1e-4)


def test_worked_example_of_weighting():
    backend = plain_backend(VECTOR, distributional=False, noisy=False)
    for parameter in backend.learner.online.parameters():
        parameter.data.zero_()
    # With Q = 0, returns of 1.5 and 3.5 have the Huber losses 1 and 3.
    changes = {"returns": [1.5, 3.5], "discounts": [0, 0], "weights": [1, 0.5]}
    result = update(
        backend, random_batch(0, 2, VECTOR)._replace(**{name: np.float32(changes[name]) for name in changes})
    )
    assert (result.loss, result.priorities.tolist()) == (1.25, [1.5, 3.5])


def test_the_step_is_adams_on_the_clipped_gradient():
    backend = plain_backend(VECTOR, max_gradient_norm=0.01)
    twin = copy.deepcopy(backend.learner.online)
    optimiser = torch.optim.Adam(twin.parameters(), lr=1e-3, eps=1.5e-4)
    for seed in range(3):
        assert update(backend, random_batch(seed, 5, VECTOR)).gradient_norm > 0.01
        gradients = [parameter.grad for parameter in backend.learner.online.parameters()]
        assert torch.cat([gradient.flatten() for gradient in gradients]).norm().item() == pytest.approx(0.01, rel=1e-3)
        for parameter, gradient in zip(twin.parameters(), gradients, strict=True):
            parameter.grad = gradient
        optimiser.step()
    torch.testing.assert_close(backend.learner.online.state_dict(), twin.state_dict())


def test_the_target_is_copied_once_a_period():
    backend, copied_at = plain_backend(VECTOR), []
    for seed in range(15):
        update(backend, random_batch(seed, 5, VECTOR))
        if all(map(torch.equal, backend.learner.online.parameters(), backend.learner.target.parameters())):
            copied_at.append(backend.learner.updates)
    assert copied_at == [7, 14]


def test_noise_lasts_until_the_update_and_the_target_has_its_own():
    backend, batch = plain_backend(VECTOR, noise_sigma=5.0), random_batch(0, 50, VECTOR)
    noise, actions = backend.learner.noise.normals.clone(), backend.act(batch.obs)
    assert np.array_equal(backend.act(batch.obs), actions) and (noise[ONLINE] != noise[TARGET]).all()
    backend.redraw_noise()
    assert not np.array_equal(backend.act(batch.obs), actions)
    noise = backend.learner.noise.normals.clone()
    update(backend, batch)
    assert (backend.learner.noise.normals != noise).all()


def test_results_hold_no_tensor():
    result = update(plain_backend(VECTOR), random_batch(0, 5, VECTOR))
    assert {type(value) for value in (result.loss, result.gradient_norm, *result.metrics.values())} == {float}
    assert result.priorities.base is None


def test_a_loaded_learner_goes_on_exactly():
    backend, twin = plain_backend(VECTOR), plain_backend(VECTOR)
    for seed in range(5):
        update(backend, random_batch(seed, 5, VECTOR))
    twin.load_state_dict(backend.learner.state_dict())
    for seed in range(5, 10):
        for each in (backend, twin):
            update(each, random_batch(seed, 5, VECTOR))
    assert same_state(backend, twin) and all(array.dtype == np.float32 for array in flat_state(twin).values())
