"""The parts of DrQ, SPR, BBF and BTR, against worked examples and slow twins."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from rainbow.agent.batches import dummy_batch, to_tensors
from rainbow.agent.extras import augmentation
from rainbow.agent.extras.resets import shrink_and_perturb
from rainbow.agent.nets.layers import AdaptiveMaxPool
from rainbow.agent.nets.normalisation import MinMax, SpectralConvolution
from rainbow.agent.noise import ONLINE
from rainbow.agent.seeding import seeded
from rainbow.envs.spaces import Spaces
from rainbow.layout import Input, Layout
from rainbow.runs.request import resolve
from rainbow.training.build import build_extras, build_network
from tests.agent.builders import (
    ACTIONS,
    loss_of,
    plain_backend,
    random_batch,
    randoms,
    small_learner,
    update,
    with_its_own_target,
)

CPU, VECTOR = torch.device("cpu"), (3,)
DER = {"torso": "padded", "shared_hidden": True}
DOPAMINES_SPR = DER | {"auxiliary_loss": "spr"}


@pytest.mark.parametrize(
    ("settings", "millions", "features"),
    [
        ({"preset": "data-efficient"}, "0.83", 576),
        (DER, "8.38", 7744),
        ({"preset": "drq"}, "4.05", 7744),
        ({"preset": "spr"}, "3.81", 3136),
        (DOPAMINES_SPR, "8.72", 7744),
        (DOPAMINES_SPR | {"noisy": False}, "4.57", 7744),  # SR-SPR
        ({"preset": "bbf"}, "38.5", 15_488),
        ({"preset": "btr"}, "5.27", 2304),
        ({"preset": "fast-100k"}, "0.41", 576),
    ],
)
def test_the_published_sizes(settings, millions, features):
    config = resolve(settings | {"game": "pong"}).config
    with torch.device("meta"):
        network = build_network(config, Spaces(Layout.plain((84, 84)), list("012345")), {})
        modules = nn.ModuleList([network, build_extras(config, network, {})])
    count = sum(each.numel() for each in modules.parameters())
    assert (f"{count / 1e6:.{len(millions.split('.')[1])}f}", network.feature_count) == (millions, features)


@pytest.mark.parametrize("pixels", [2, 4])
def test_a_shift_is_a_crop_of_the_image_with_its_edges_repeated(pixels):
    images = randoms(600, 2, 11, 13)
    padded = functional.pad(images, (pixels,) * 4, mode="replicate")
    with seeded(0, CPU):
        shifted = augmentation.shift(images, pixels)
    places = [(y, x) for y in range(2 * pixels + 1) for x in range(2 * pixels + 1)]
    matches = torch.stack([(padded[..., y : y + 11, x : x + 13] == shifted).flatten(1).all(1) for y, x in places])
    assert (matches.sum(0) == 1).all() and matches.any(1).all()


def test_intensity_scales_each_stack_by_one_clipped_normal():
    images = 0.5 + randoms(2000, 2, 3, 3)
    with seeded(0, CPU):
        factors = (augmentation.intensity(images) / images).flatten(1)
    assert factors.std(1).max() < 1e-6
    assert (factors.min().item(), factors.max().item()) == pytest.approx((0.9, 1.1))
    assert factors.std().item() == pytest.approx(0.05 * 0.9594, rel=0.05)  # that of a normal clipped at ±2


def test_of_a_dict_only_images_are_augmented():
    layout = Layout((Input("image", (9, 9), "uint8", key="screen"), Input("vector", (3,), "float32", key="speed")))
    inputs = {"screen": randoms(4, 1, 9, 9), "speed": randoms(4, 1, 3)}
    changed = augmentation.ImageAugmentation("shift-intensity", 4, layout)(inputs)
    assert {key: torch.equal(changed[key], inputs[key]) for key in changed} == {"screen": False, "speed": True}


def test_the_padded_torso_pads_as_tensorflows_same():
    torso, expected = small_learner(torso="padded").online.torso, (inputs := randoms(2, 4, 84, 84))
    for layer, (before, after), stride in zip(torso, [(2, 2), (1, 2), (1, 1)], [4, 2, 1], strict=True):
        expected = functional.conv2d(functional.pad(expected, (before, after) * 2), layer.weight, layer.bias, stride)
        expected = expected.relu()
    torch.testing.assert_close(torso(inputs), expected.flatten(1))


def test_impala_is_three_stages_of_a_convolution_a_pool_and_two_blocks():
    torso, x = small_learner(torso="impala", torso_width=2).online.torso, (inputs := randoms(1, 4, 84, 84))
    parameters, shapes = iter(torso.parameters()), []

    def convolved(maps):
        return functional.conv2d(maps, next(parameters), next(parameters), padding=1)

    for _ in range(3):
        x = functional.max_pool2d(convolved(x), 3, stride=2, padding=1)
        for _ in range(2):
            x = x + convolved(convolved(x.relu()).relu())
        shapes.append(x.shape[1:3])
    assert shapes == [(32, 42), (64, 21), (64, 11)]
    torch.testing.assert_close(torso(inputs), x.relu().flatten(1))


@pytest.mark.parametrize(("height", "width", "side"), [(11, 11, 6), (7, 12, 3), (4, 4, 4)])
def test_adaptive_pooling_is_torchs(height, width, side):
    maps = randoms(2, 3, height, width)
    assert torch.equal(AdaptiveMaxPool(side)(maps), functional.adaptive_max_pool2d(maps, side))


def test_layer_norm_is_over_the_channels_of_each_place():
    maps = small_learner(layer_norm=True).online.torso[0](randoms(2, 4, 84, 84))
    assert maps.mean(1).abs().max() < 1e-5 and (maps.var(1, correction=0) - 1).abs().max() < 1e-3


def test_min_max_is_over_each_samples_whole_map():
    stretched = MinMax()(torch.tensor([[[1.0, 2], [3, 5]], [[7, 7], [7, 7]]]))
    assert stretched.flatten().tolist() == pytest.approx([0, 0.25, 0.5, 1, 0, 0, 0, 0], abs=1e-5)


def test_spectral_norm_divides_by_the_largest_singular_value():
    layer = SpectralConvolution(3, 4, 3, 1, 1, torch.Generator().manual_seed(0))
    layer.weight.data += randoms(4, 3, 3, 3)
    vector = layer.left_vector.clone()
    layer.eval().kernels()
    assert torch.equal(layer.left_vector, vector)
    for _ in range(20):
        kernels = layer.train().kernels()
    exact = layer.weight / torch.linalg.matrix_norm(layer.weight.flatten(1), ord=2)
    torch.testing.assert_close(kernels, exact)
    torch.testing.assert_close(*(torch.autograd.grad(each.sin().sum(), layer.weight) for each in (kernels, exact)))


def test_only_the_twelve_residual_convolutions_have_spectral_norm():
    torso = small_learner(torso="impala", spectral_norm=True).online.torso
    assert sum(isinstance(each, SpectralConvolution) for each in torso.modules()) == 12


def test_xavier_weights_have_the_variance_two_over_both_fans():
    network = small_learner(initial_weights="xavier", hidden_units=200, shared_hidden=True).online
    for layer in [*network.torso, network.shared, network.value, network.advantage]:
        fans = layer.weight[0].numel() + layer.weight[:, 0].numel()
        assert layer.weight.var().item() == pytest.approx(2 / fans, rel=0.05) and not layer.bias.any()


@pytest.mark.parametrize("changes", [{}, {"shared_hidden": True, "min_max_features": True}], ids=str)
def test_self_prediction_follows_its_equations(changes):
    learner = with_its_own_target((84, 84), auxiliary_loss="spr", spr_steps=3, **changes)
    online, target, module = learner.online, learner.target, learner.extras.auxiliary_loss
    arrays, future = dummy_batch(online, 3, 3, np.random.default_rng(0))
    batch = to_tensors(arrays, future._replace(mask=np.float32([[1, 1, 1], [1, 0, 0], [0, 0, 0]])), CPU)

    def projected(network, features):
        layers = [network.shared] if changes else [network.advantage.hidden, network.value.hidden]
        return torch.cat([layer.weight @ features.flatten() + layer.bias for layer in layers])

    expected = torch.zeros(3)
    for row, known_steps in enumerate([3, 1, 0]):
        state = online.torso(batch.obs[row, None] / 255).view(1, 64, 3, 3)
        for step in range(known_steps):
            planes = torch.zeros(1, ACTIONS, 3, 3)
            planes[0, batch.future_actions[row, step]] = 1
            state = module.transition[3](module.transition[0](torch.cat([state, planes], 1)).relu()).relu()
            state = (state - state.min()) / (state.max() - state.min() + 1e-5) if changes else state
            seen = projected(target, target.torso(batch.future_obs[row, step, None] / 255))
            cosine = functional.cosine_similarity(module.predictor(projected(online, state)), seen, dim=0)
            expected[row] += 5 * (2 - 2 * cosine) / 3
    actual = loss_of(learner, batch).per_sample
    learner.extras.auxiliary_loss = None
    actual = actual - loss_of(learner, batch).per_sample
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    weight = next(online.torso.parameters())
    torch.testing.assert_close(
        *(torch.autograd.grad(each.sum(), weight) for each in (actual, expected)), atol=1e-4, rtol=1e-2
    )


def test_weight_decay_is_adamws_and_spares_biases():
    backend = plain_backend(VECTOR, weight_decay=5.0)
    parameters = list(backend.learner.online.parameters())
    twins = [each.detach().clone() for each in parameters]
    groups = [
        {"params": [each for each in twins if each.ndim == axes], "weight_decay": 5.0 * (axes - 1)} for axes in (1, 2)
    ]
    optimiser = torch.optim.AdamW(groups, lr=1e-3, eps=1.5e-4)
    for seed in range(3):
        update(backend, random_batch(seed, 5, VECTOR))
        for twin, parameter in zip(twins, parameters, strict=True):
            twin.grad = parameter.grad
        optimiser.step()
    torch.testing.assert_close(parameters, twins)


def test_a_moving_target_that_acts_and_is_saved():
    backend = plain_backend(VECTOR, target_period_updates=1, target_rate=0.005, act_with_target=True, learning_rate=0.1)
    learner, batch = backend.learner, random_batch(0, 50, VECTOR)
    expected = {name: each.clone() for name, each in learner.target.state_dict().items()}
    for _ in range(3):
        update(backend, batch)
        expected = {name: 0.995 * expected[name] + 0.005 * each for name, each in learner.online.state_dict().items()}
    torch.testing.assert_close(learner.target.state_dict(), expected)
    torch.testing.assert_close(learner.copy_network().state_dict(), expected)
    best = {
        network: network.best_actions(
            network(torch.from_numpy(batch.obs), learner.noise.normals[ONLINE]), None
        ).tolist()
        for network in (learner.online, learner.target)
    }
    assert backend.act(batch.obs).tolist() == best[learner.target] != best[learner.online]


@pytest.mark.parametrize(
    ("name", "kept_share", "expected"),
    [
        ("torso.0.weight", 0.5, [0.6, -0.8, 0.2, 0.15]),
        ("extras.auxiliary_loss.transition.0.weight", 0.8, [0.84, -1.52, 0.38, 0.24]),
        ("value.output.weight", 0.5, [0.2, 0.4, -0.1, 0]),
        ("extras.auxiliary_loss.predictor.weight", 0.5, [0.2, 0.4, -0.1, 0]),
    ],
)
def test_worked_examples_of_shrink_and_perturb(name, kept_share, expected):
    parameter = torch.tensor([1, -2, 0.5, 0.3])
    shrink_and_perturb({name: parameter}, {name: torch.tensor([0.2, 0.4, -0.1, 0])}, kept_share)
    assert parameter.tolist() == pytest.approx(expected)
