"""Each head and TD target, against worked examples and slow twins."""

import copy
import math

import numpy as np
import pytest
import torch
from scipy.stats import norm

from rainbow.agent import heads
from rainbow.agent.batches import to_tensors
from rainbow.agent.extras.munchausen import Munchausen
from rainbow.agent.seeding import seeded
from rainbow.backends.cpu.backend import FastCpuBackend
from tests.agent.builders import (
    ACTIONS,
    loss_of,
    plain_backend,
    random_batch,
    randoms,
    slow_projection,
    small_learner,
    update,
    with_its_own_target,
)

CPU, VECTOR = torch.device("cpu"), (3,)


def project(probabilities, returns, discounts, low, high):
    head = heads.Categorical(probabilities.shape[1], low, high, kl_priorities=False)
    return head.target_distribution(probabilities.log(), returns, discounts)


@pytest.mark.parametrize(("atoms", "low", "high"), [(51, -10, 10), (100, -100, 100), (2, 0, 1), (7, -1, 30)])
def test_projection_equals_the_slow_loop(atoms, low, high):
    generator = np.random.default_rng(atoms)
    probabilities, support = generator.dirichlet(np.ones(atoms), 60), np.linspace(low, high, atoms)
    returns = np.concatenate([generator.normal(0, high / 3, 50), [0, 0, 0, 1, -1, high, low, 1e6, -1e6, 2 * high]])
    discounts = generator.choice([0, 0.5, 0.99**3, 1], 60)
    projected = project(*(torch.tensor(each).float() for each in (probabilities, returns, discounts)), low, high)
    expected = [slow_projection(*row, support) for row in zip(probabilities, returns, discounts, strict=True)]
    np.testing.assert_allclose(projected, expected, atol=2e-5)
    np.testing.assert_allclose(projected.sum(1), 1, atol=1e-6)


@pytest.mark.parametrize(("reward", "mass"), [(0, {25: 1}), (1, {27: 0.5, 28: 0.5}), (50, {50: 1}), (-50, {0: 1})])
def test_worked_examples_of_a_terminal_reward(reward, mass):
    uniform = torch.full((1, 51), 1 / 51)
    projected = project(uniform, torch.tensor([float(reward)]), torch.zeros(1), -10, 10)[0]
    assert {atom: share for atom, share in enumerate(projected.tolist()) if share} == pytest.approx(mass)


def test_extreme_logits_give_a_finite_loss():
    head, extreme = heads.Categorical(2, 0, 1, kl_priorities=False), torch.tensor([[1000.0, -1000.0]])
    assert head.loss(extreme, extreme, torch.tensor([0.5]), torch.zeros(1))[0].item() == 1000


def test_pal_has_the_expected_gradient_of_prioritized_sampling():
    exponent, threshold = 0.6, 0.01
    generator = np.random.default_rng(0)
    errors = torch.tensor([0, *generator.normal(0, 0.01, 50), *generator.normal(0, 2, 50)], requires_grad=True)
    (uniform,) = torch.autograd.grad(heads.PAL(exponent, threshold).penalty(errors).mean(), errors)

    priorities = errors.detach().abs().clamp(min=threshold) ** exponent
    huber = torch.nn.functional.huber_loss(errors, torch.zeros_like(errors), reduction="none", delta=threshold)
    (prioritized,) = torch.autograd.grad((priorities / priorities.sum() * huber).sum(), errors)
    torch.testing.assert_close(uniform, prioritized, rtol=1e-9, atol=0)


@pytest.mark.parametrize(
    ("quantiles", "fractions", "targets", "loss", "gradient", "error"),
    [
        ([0, 2], [0.25, 0.75], [0.5, 3], 0.640625, [-0.1875, -0.25], 3),
        ([0], [0.9], [2], 1.35, [-0.9], 2),
        ([0], [0.9], [-2], 0.15, [0.1], 2),
    ],
)
def test_worked_examples_of_the_quantile_huber_loss(quantiles, fractions, targets, loss, gradient, error):
    quantiles, fractions, targets = (torch.Tensor([each]) for each in (quantiles, fractions, targets))
    head = heads.IQN(quantiles.shape[1], 1, torch.Generator())
    outputs = torch.cat([quantiles.requires_grad_(), fractions], 1)
    actual, size = head.loss(outputs, targets, torch.zeros(1), torch.ones(1))
    actual.backward()
    assert [actual.item(), size.item(), *quantiles.grad[0].tolist()] == pytest.approx([loss, error, *gradient])


@pytest.mark.parametrize(
    ("q_values", "total", "discount", "next_quantiles", "expected"),
    [
        ([1, 0.97], 1, 0.997**3, [[0.9, 1.1], [1.0, 1.06]], [1.946225, 2.043001]),
        ([3, 1], 1, 0, [[5, 6], [7, 8]], [0.1, 0.1]),
        ([1, 1], 0, 0.5, [[2, 2], [2, 2]], [0.991682, 0.991682]),
    ],
)
def test_worked_examples_of_munchausen_targets(q_values, total, discount, next_quantiles, expected):
    learner, valuing = small_learner(VECTOR, munchausen=True, quantiles=2), torch.Tensor([next_quantiles])
    batch = to_tensors(random_batch(0, 1, VECTOR), None, CPU)
    batch = batch._replace(actions=torch.tensor([1]), returns=torch.Tensor([total]), discounts=torch.Tensor([discount]))
    target = learner.target_rule(learner.online, batch, torch.Tensor([q_values])[..., None], valuing, valuing)
    assert heads.bellman(*target)[0].tolist() == pytest.approx(expected, abs=2e-6)


def test_munchausens_policy_gives_a_forbidden_action_nothing():
    outputs, allowed = torch.Tensor([[1, 9, 0.97]] * 2)[..., None], torch.tensor([[True, False, True], [False] * 3])
    rule, network = Munchausen(0, 0.03), small_learner(VECTOR, distributional=False).online
    assert rule.log_policy(outputs[..., 0], allowed)[0].exp().tolist() == pytest.approx(
        [0.731059, 0, 0.268941], abs=1e-6
    )
    batch = to_tensors(random_batch(0, 2, VECTOR), None, CPU)
    batch = batch._replace(returns=torch.zeros(2), discounts=torch.ones(2), next_allowed=allowed)
    values = heads.bellman(*rule(network, batch, outputs, outputs, outputs))
    assert values[0].item() == pytest.approx(0.03 * np.logaddexp(1 / 0.03, 0.97 / 0.03))
    assert values[1].isfinite()  # after a terminal, where a discount of 0 must cancel it


def test_munchausens_target_has_the_same_value_for_a_head_that_cannot_mix():
    rule, network = Munchausen(0.9, 0.5), small_learner(VECTOR, head="qr-dqn", quantiles=4).online
    batch = to_tensors(random_batch(0, 5, VECTOR), None, CPU)
    outputs = torch.randn(3, 5, network.action_count, 4, generator=torch.Generator().manual_seed(0))
    mixed = rule(network, batch, *outputs)
    network.q_head.can_mix = False
    shifted = rule(network, batch, *outputs)
    assert torch.equal(shifted.next_outputs, outputs[2, range(5), outputs[1].mean(2).argmax(1)])
    assert torch.allclose(heads.bellman(*shifted).mean(1), heads.bellman(*mixed).mean(1), atol=1e-5)


def slow_outputs(network, stack, factors, fractions):
    """float64 [actions, atoms] for one stack. Quantiles go through the streams one by one."""
    features = network.torso(stack[None])
    if fractions is None:
        return network.head(features, factors)[0].detach().double()
    columns = []
    for fraction in fractions.tolist():
        mixed = (
            features
            * network.q_head.embedding.layer(torch.Tensor([math.cos(math.pi * i * fraction) for i in range(64)])).relu()
        )
        advantages = network.advantage(mixed, factors)[0]
        columns.append(network.value(mixed, factors)[0] + advantages - advantages.mean())
    return torch.stack(columns, 1).detach().double()


def slow_loss(learner, fractions, obs, action, total, discount, next_obs):
    """One transition's loss and priority. `fractions` are for the target's pass, and the online passes on s and s'."""
    settings, networks, support = learner.settings, learner.networks(), np.linspace(-10, 10, 51)
    kind, is_categorical = learner.online.settings.head_kind, learner.online.settings.is_categorical
    valuing = slow_outputs(networks.target, next_obs, networks.target_noise, fractions[0])
    now = slow_outputs(networks.online, obs, networks.online_noise, fractions[1])
    choosing = (
        slow_outputs(networks.online, next_obs, networks.online_noise, fractions[2]) if settings.double else valuing
    )

    def q(outputs):
        return outputs.softmax(1).numpy() @ support if is_categorical else outputs.mean(1).numpy()

    def scaled_log_policy(outputs):
        return q(outputs) - 0.03 * np.logaddexp.reduce(q(outputs) / 0.03)

    policy = np.eye(ACTIONS)[q(choosing).argmax()]
    if settings.munchausen:
        policy = np.exp(scaled_log_policy(choosing) / 0.03)
        total += 0.9 * np.clip(scaled_log_policy(now)[action], -1, 0) - discount * policy @ scaled_log_policy(choosing)
    if kind == "hl-gauss":
        target = np.clip(total + discount * policy @ q(valuing), -10, 10)
        masses = np.array([norm.cdf(atom + 0.2, target, 0.3) - norm.cdf(atom - 0.2, target, 0.3) for atom in support])
        return [-masses @ now[action].log_softmax(0).numpy() / masses.sum()] * 2
    if is_categorical:
        loss = -slow_projection(policy @ valuing.softmax(1).numpy(), total, discount, support)
        return [loss @ now[action].log_softmax(0).numpy()] * 2
    loss = priority = 0
    own_fractions = torch.tensor([0.125, 0.375, 0.625, 0.875]) if kind == "qr-dqn" else fractions[1]
    for index, predicted in enumerate(now[action].tolist()):
        for target in (targets := total + discount * policy @ valuing.numpy()):
            error = target - predicted
            weight = 1 if own_fractions is None else abs(own_fractions[index].item() - (error < 0))
            loss += weight * (error**2 / 2 if abs(error) < 1 else abs(error) - 0.5) / len(targets)
            priority += abs(error) / len(targets)
    return loss, abs(targets.mean() - q(now)[action]) if kind == "qr-dqn" else priority


@pytest.mark.slow
@pytest.mark.parametrize(
    "head",
    [{}, {"quantiles": 4}, {"distributional": False}, {"head": "qr-dqn", "quantiles": 4}, {"head": "hl-gauss"}],
    ids=str,
)
@pytest.mark.parametrize("munchausen", [False, True])
@pytest.mark.parametrize("double", [False, True])
def test_each_loss_follows_its_equations(head, munchausen, double):
    learner = with_its_own_target(**head, munchausen=munchausen, double=double)
    batch, fractions = to_tensors(random_batch(0, 12, VECTOR), None, CPU), [[None] * 3] * 12
    if learner.online.settings.head_kind == "iqn":
        with seeded(1, CPU):
            fractions = torch.stack([torch.rand(12, 4), *torch.rand(24, 4).split(12)], 1)
    with seeded(1, CPU):
        loss = loss_of(learner, batch)
    rows = zip(fractions, batch.obs, *(each.tolist() for each in batch[1:4]), batch.next_obs, strict=True)
    expected = [slow_loss(learner, *row) for row in rows]
    np.testing.assert_allclose(torch.stack([loss.per_sample.detach(), loss.priorities], 1), expected, 1e-4, 1e-5)


def test_outside_an_update_the_quantiles_are_evenly_spaced():
    network, stack = small_learner(VECTOR, quantiles=4).online, randoms(4, 3)
    expected = slow_outputs(network, stack, None, torch.tensor([0.125, 0.375, 0.625, 0.875])).mean(1)
    torch.testing.assert_close(network.q_values(network(stack[None]))[0], expected.float())


def test_hl_gauss_keeps_the_mean_of_its_target():
    head = heads.HLGauss(51, -10, 10, kl_priorities=False)
    returns = torch.tensor([-7.3, 0, 0.1, 4.44])
    target = head.target_distribution(torch.zeros(4, 51), returns, torch.zeros(4))
    torch.testing.assert_close(target @ head.support, returns, atol=1e-4, rtol=0)
    assert target[1, 24:27].tolist() == pytest.approx([0.2297, 0.4950, 0.2297], abs=1e-4)  # Φ at ±2/3 and ±2


@pytest.mark.slow
def test_the_support_is_saved_and_is_what_every_backend_reads(tmp_path):
    """Networks that are given another support learn and play as ones that were made with it."""
    made = plain_backend(value_min=-3.0, value_max=5.0)
    start, batch = copy.deepcopy(made.learner.state_dict()), random_batch(0)
    assert start["online"]["q_head.support"][[0, -1]].tolist() == [-3, 5]
    plain, learner = plain_backend(), small_learner()
    backends = [plain, FastCpuBackend(learner, num_envs=len(batch.obs), threads=1)]
    for each in backends:
        each.load_state_dict(start)
    expected = update(made, batch)
    for each in backends:
        result = update(each, batch)
        np.testing.assert_allclose(result.priorities, expected.priorities, rtol=1e-4)
        assert result.metrics["q_mean"] == pytest.approx(expected.metrics["q_mean"], rel=1e-4)
