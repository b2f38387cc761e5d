"""A user's parts inside one update, against the same sums written out."""

import copy

import numpy as np
import pytest
import torch

from rainbow.agent.batches import dummy_batch
from tests import parts
from tests.agent.builders import plain_backend, random_batch, same_state, update

VECTOR = (3,)


@pytest.mark.slow
def test_an_auxiliary_loss_is_weighted_like_rainbows_and_moves_no_priority():
    def own(network):
        return parts.Giving(lambda networks, batch: batch.features.sum(1))

    backend, without, batch = (
        plain_backend(VECTOR, auxiliary_loss=own),
        plain_backend(VECTOR),
        random_batch(0, 5, VECTOR),
    )
    added = backend.learner.online.torso(torch.from_numpy(batch.obs)).sum(1).detach().numpy()
    result, base = backend.update(batch), without.update(batch)
    assert np.array_equal(result.priorities, base.priorities)
    assert result.loss == pytest.approx(base.loss + (batch.weights * added).mean())
    assert result.metrics["auxiliary_loss"] == pytest.approx(added.mean())


def test_an_auxiliary_loss_trains_its_own_parameters_and_shared_ones_once():
    backend = plain_backend(VECTOR, auxiliary_loss=parts.NextReward)
    before = copy.deepcopy(backend.learner.state_dict())
    backend.update(*dummy_batch(backend.learner.online, 5, 5, np.random.default_rng(0)))
    after = backend.learner.state_dict()
    name = "auxiliary_loss.head.1.weight"
    assert not np.array_equal(after["extras"][name], before["extras"][name])
    # Adam's first step moves no weight by more than the step size.
    moved = np.abs(after["online"]["torso.0.weight"] - before["online"]["torso.0.weight"]).max()
    assert moved == pytest.approx(1e-3, rel=0.05)


def test_an_augmentation_sees_every_stack_of_an_update_and_none_in_acting():
    def doubling(shape):
        return parts.Giving(lambda inputs: 2 * inputs)

    def future_sum(network):
        return parts.Giving(lambda _, batch: batch.features[:, 0] * batch.future_obs.sum((1, 2, 3)), future_steps=2)

    augmented = plain_backend(VECTOR, augmentation=doubling, auxiliary_loss=future_sum)
    plain = plain_backend(VECTOR, auxiliary_loss=future_sum)
    batch, future = dummy_batch(plain.learner.online, 50, 2, np.random.default_rng(0))
    stacks = 10 * batch.obs - 5
    assert np.array_equal(augmented.act(stacks), plain.act(stacks))
    assert not np.array_equal(plain.act(2 * stacks), plain.act(stacks))
    augmented.update(batch, future)
    plain.update(batch._replace(obs=2 * batch.obs, next_obs=2 * batch.next_obs), future._replace(obs=2 * future.obs))
    assert same_state(augmented, plain)


def test_images_reach_a_torso_as_floats_in_the_unit_range():
    network = plain_backend(torso=parts.flat_torso, hidden_units=1).learner.online
    stacks = torch.from_numpy(random_batch(0).obs)
    assert torch.equal(network(stacks), network.head(stacks.flatten(1) / 255))


@pytest.mark.slow
def test_an_own_optimizer_gets_the_learning_rate_and_the_clipped_gradient():
    backend = plain_backend(VECTOR, optimizer=torch.optim.SGD, max_gradient_norm=0.01, learning_rate=2.0)
    before = torch.nn.utils.parameters_to_vector(backend.learner.online.parameters())
    backend.update(random_batch(0, 5, VECTOR))
    moved = torch.nn.utils.parameters_to_vector(backend.learner.online.parameters()) - before
    assert moved.norm().item() == pytest.approx(0.02, rel=1e-3)


@pytest.mark.parametrize("optimizer", ["adam", torch.optim.Adam])
@pytest.mark.parametrize("schedule", ["learning_rate_decay", "first_learning_rate"])
def test_a_share_of_the_learning_rate_is_as_a_smaller_one(optimizer, schedule):
    decaying = plain_backend(VECTOR, optimizer=optimizer, learning_rate=0.5, **{schedule: 1.0})
    smaller = plain_backend(VECTOR, optimizer=optimizer, learning_rate=0.125)
    for seed in range(2):
        decaying.update(random_batch(seed, 5, VECTOR), lr_scale=0.25)
        smaller.update(random_batch(seed, 5, VECTOR))
    assert same_state(decaying, smaller)


def test_each_update_draws_afresh_and_only_its_learning_pass_is_in_training_mode():
    calls = []

    def watched(shape):
        torso = parts.Giving(lambda inputs: inputs.flatten(1))
        torso.register_forward_hook(lambda module, *_: calls.append((module.training, torch.rand(()).item())))
        return torso

    backend, batch = plain_backend(VECTOR, torso=watched), random_batch(0, 5, VECTOR)
    calls.clear()
    for _ in range(2):
        backend.update(batch)
        backend.act(batch.obs)
    assert [training for training, _ in calls] == [False, False, True, False] * 2
    assert len({draw for _, draw in calls}) == 8


def test_a_users_parts_get_stacks_that_they_can_view():
    class Flattening(torch.nn.Module):
        def forward(self, stacks):
            return stacks.view(len(stacks), -1).view(stacks.shape)

    viewing, plain = plain_backend(augmentation=lambda shape: Flattening()), plain_backend()
    assert update(viewing, random_batch(0)).loss == pytest.approx(update(plain, random_batch(0)).loss)


def test_a_bonus_is_added_to_the_return_and_its_loss_to_the_loss():
    def bonus(shape):
        return parts.Giving(lambda next_inputs: (next_inputs.sum((1, 2)), next_inputs[:, 0, 0] ** 2))

    backend, without, batch = (
        plain_backend(VECTOR, reward_bonus=bonus),
        plain_backend(VECTOR),
        random_batch(0, 5, VECTOR),
    )
    added, loss = batch.next_obs.sum((1, 2)), batch.next_obs[:, 0, 0] ** 2
    result, base = update(backend, batch), update(without, batch._replace(returns=batch.returns + added))
    np.testing.assert_allclose(result.priorities, base.priorities, rtol=1e-5)
    assert result.loss == pytest.approx(base.loss + (batch.weights * loss).mean(), rel=1e-5)
    assert (result.metrics["reward_bonus"], result.metrics["bonus_loss"]) == pytest.approx(
        (added.mean(), loss.mean()), rel=1e-5
    )
