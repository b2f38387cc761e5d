import numpy as np
import pytest
import torch

from rainbow.agent import losses
from tests.agent.builders import slow_projection


@pytest.mark.parametrize(("atoms", "low", "high"), [(51, -10, 10), (100, -100, 100), (2, 0, 1), (7, -1, 30)])
def test_projection_equals_the_slow_loop(atoms, low, high):
    generator = np.random.default_rng(atoms)
    probabilities, support = generator.dirichlet(np.ones(atoms), 60), np.linspace(low, high, atoms)
    returns = np.concatenate([generator.normal(0, high / 3, 50), [0, 0, 0, 1, -1, high, low, 1e6, -1e6, 2 * high]])
    discounts = generator.choice([0, 0.5, 0.99**3, 1], 60)
    projected = losses.project(*(torch.tensor(each).float() for each in (probabilities, returns, discounts)), low, high)
    expected = [slow_projection(*row, support) for row in zip(probabilities, returns, discounts, strict=True)]
    np.testing.assert_allclose(projected, expected, atol=2e-5)
    np.testing.assert_allclose(projected.sum(1), 1, atol=1e-6)


@pytest.mark.parametrize(("reward", "mass"), [(0, {25: 1}), (1, {27: 0.5, 28: 0.5}), (50, {50: 1}), (-50, {0: 1})])
def test_worked_examples_of_a_terminal_reward(reward, mass):
    uniform = torch.full((1, 51), 1 / 51)
    projected = losses.project(uniform, torch.tensor([float(reward)]), torch.zeros(1), -10, 10)[0]
    assert {atom: share for atom, share in enumerate(projected.tolist()) if share} == pytest.approx(mass)


def test_extreme_logits_give_a_finite_loss():
    assert losses.cross_entropy(torch.tensor([[1000.0, -1000.0]]), torch.tensor([[0.5, 0.5]])).item() == 1000


def test_pal_has_the_expected_gradient_of_prioritized_sampling():
    exponent, threshold = 0.6, 0.01
    generator = np.random.default_rng(0)
    errors = torch.tensor([0, *generator.normal(0, 0.01, 50), *generator.normal(0, 2, 50)], requires_grad=True)
    (uniform,) = torch.autograd.grad(losses.prioritized_approximation(errors, exponent, threshold).mean(), errors)

    priorities = errors.detach().abs().clamp(min=threshold) ** exponent
    huber = torch.nn.functional.huber_loss(errors, torch.zeros_like(errors), reduction="none", delta=threshold)
    (prioritized,) = torch.autograd.grad((priorities / priorities.sum() * huber).sum(), errors)
    torch.testing.assert_close(uniform, prioritized, rtol=1e-9, atol=0)
