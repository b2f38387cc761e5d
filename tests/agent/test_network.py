import math

import numpy as np
import pytest
import torch

from rainbow.agent.nets.layers import Dense, noise_factors
from tests.agent.builders import random_stacks, small_learner


@pytest.mark.parametrize(("torso", "features"), [("paper", 3136), ("data-efficient", 576), ("small", 576)])
def test_torso_sizes(torso, features):
    assert small_learner(torso=torso).online.feature_count == features


def test_a_noisy_layer_follows_the_factorised_formula():
    generator = torch.Generator().manual_seed(0)
    layer, inputs = Dense(3, 2, generator, sigma=0.5), torch.randn(3, generator=generator)
    factors = noise_factors(torch.tensor([4.0, -9.0, 0.25, -1.0, 16.0]))
    assert factors.tolist() == [2, -3, 0.5, -1, 4]
    sigma = 0.5 / math.sqrt(3)
    for row, output in enumerate(layer(inputs, factors)):
        weights = [layer.weight[row, column] + sigma * factors[3 + row] * factors[column] for column in range(3)]
        expected = sum(map(torch.mul, weights, inputs)) + layer.bias[row] + sigma * factors[3 + row]
        torch.testing.assert_close(output, expected)


def test_means_start_uniform_within_the_fan_in_bound():
    weight = small_learner().online.value.hidden.weight * math.sqrt(576)
    assert 0.99 < weight.abs().max() <= 1 and weight.std().item() == pytest.approx(1 / math.sqrt(3), rel=0.02)


@pytest.mark.parametrize(("torso", "side"), [("paper", 84), ("data-efficient", 75), ("small", 84)])
def test_the_part_of_the_frame_that_a_torso_reads(torso, side):
    inputs = torch.rand((8, 4, 84, 84), generator=torch.Generator().manual_seed(0), requires_grad=True)
    small_learner(torso=torso).online.torso(inputs).sum().backward()
    read = inputs.grad.abs().sum((0, 1)) > 0
    assert read[:side, :side].all() and read.sum() == side**2


@pytest.mark.parametrize("frame_shape", [(84, 84), (50,)])
def test_he_weights_have_the_variance_two_over_fan_in(frame_shape):
    default, he = (
        small_learner(frame_shape, initial_weights=each, hidden_units=200).online for each in ("torch", "he")
    )
    for layer in [*he.torso, he.value.hidden, he.advantage.hidden]:
        assert layer.weight.var().item() == pytest.approx(2 / layer.weight[0].numel(), rel=0.05)
        assert not layer.bias.any()
    assert torch.equal(he.value.output.weight, default.value.output.weight)
    assert he.mean_sigma() == default.mean_sigma()


def test_contrast_filters_are_blind_to_a_flat_screen():
    he, contrast = (small_learner(initial_weights=each).online.torso for each in ("he", "contrast"))
    assert contrast(torch.full((1, 4, 84, 84), 0.4)).abs().max() < 1e-5
    assert (contrast[0].weight.std() / he[0].weight.std()).item() == pytest.approx(4, rel=0.02)
    assert torch.equal(contrast[1].weight, he[1].weight)


def test_every_layer_has_noise_of_its_own():
    network = small_learner().online
    layers = [layer for stream in (network.value, network.advantage) for layer in (stream.hidden, stream.output)]
    used = [range(network.noise_length)[span] for layer in layers for span in (layer.input_noise, layer.output_noise)]
    assert sorted(index for span in used for index in span) == list(range(network.noise_length))


def test_dueling_centres_the_advantages_of_each_atom():
    network, values = small_learner().online, []
    network.value.register_forward_hook(lambda _, __, output: values.append(output))
    logits = network(torch.from_numpy(random_stacks(np.random.default_rng(0), 2)))
    torch.testing.assert_close(logits.mean(1), values[0])
    assert logits.std(1).min() > 0
