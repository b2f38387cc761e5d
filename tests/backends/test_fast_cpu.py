import itertools
import threading

import numpy as np
import pytest
import torch

from rainbow.agent.extras import augmentation
from rainbow.agent.learner import ONLINE, best_actions
from rainbow.agent.seeding import seeded
from rainbow.backends.cpu import patches
from rainbow.backends.cpu.backend import FastCpuBackend
from rainbow.backends.cpu.products import TILE_COLUMNS, add_rows, multiply, take_rows
from rainbow.backends.cpu.shifts import shifted
from rainbow.backends.devices import torch_set_up
from tests.agent.builders import (
    flat_state,
    plain_backend,
    random_batch,
    random_stacks,
    same_state,
    small_learner,
    update,
)
from tests.other_values import ON_EVERY_BACKEND, OTHER_VALUES

CPU = torch.device("cpu")
TORSOS = ("paper", "data-efficient", "small")


def fast_backend(threads=1, **changes):
    return FastCpuBackend(small_learner(**changes), num_envs=3, threads=threads)


def figures(result):
    return [result.loss, result.gradient_norm, *result.metrics.values()]


def assert_same_update(fast, plain, batch, lr_scale=1.0):
    actual, expected = (update(backend, batch, lr_scale=lr_scale) for backend in (fast, plain))
    np.testing.assert_allclose(actual.priorities, expected.priorities, rtol=1e-4, atol=1e-5)
    assert actual.metrics.keys() == expected.metrics.keys()
    np.testing.assert_allclose(figures(actual), figures(expected), rtol=1e-4, atol=1e-5)


def assert_close_states(fast, plain, start):
    """Each tensor has moved from `start` by the same amount, to a thousandth."""
    actual = flat_state(fast)
    for name, expected in flat_state(plain).items():
        assert np.linalg.norm(actual[name] - expected) <= 1e-3 * np.linalg.norm(expected - start[name]), name


def assert_acts_and_learns_alike(updates, **changes):
    fast, plain = fast_backend(**changes), plain_backend(**changes)
    start = flat_state(plain)
    for seed in range(updates):
        batch = random_batch(seed)
        assert np.array_equal(fast.act(batch.obs[:3]), plain.act(batch.obs[:3]))
        assert_same_update(fast, plain, batch)
        if seed % 10 == 0:
            fast.redraw_noise()
            plain.redraw_noise()
    assert_close_states(fast, plain, start)


@pytest.mark.slow
@pytest.mark.parametrize("torso", TORSOS)
@pytest.mark.parametrize("changes", [{}, {"priority_signal": "kl", "max_gradient_norm": 0.05, "atoms": 11}], ids=str)
def test_follows_the_plain_learner_across_target_copies(torso, changes):
    changes = changes | {"torso": torso, "learning_rate": 2.5e-4}
    assert_acts_and_learns_alike(30, **changes)


@pytest.mark.slow
@pytest.mark.parametrize("name", ON_EVERY_BACKEND)
def test_follows_the_plain_learner_in_each_setting_that_it_lists(name):
    changes = {"target_period_updates": 2} | {name: OTHER_VALUES[name]}
    fast, plain = fast_backend(**changes), plain_backend(**changes)
    start = flat_state(plain)
    for seed in range(3):
        assert_same_update(fast, plain, random_batch(seed, plain.learner.settings.batch_size), 1 - seed / 3)
    assert_close_states(fast, plain, start)


@pytest.mark.slow
def test_follows_the_plain_learner_with_shifts_and_a_moving_target_that_acts():
    changes = {"augmentation": "shift", "act_with_target": True, "target_period_updates": 1, "target_rate": 0.05}
    changes |= {"shift_pixels": 2}
    fast, plain = (make(torso="small", **changes) for make in (fast_backend, plain_backend))
    start, disagreements = flat_state(plain), 0
    for seed in range(20):
        batch = random_batch(seed)
        actions = fast.act(batch.obs[:3])
        assert np.array_equal(actions, plain.act(batch.obs[:3]))
        online = best_actions(
            plain.learner.online, torch.from_numpy(batch.obs[:3]), plain.learner.noise.normals[ONLINE]
        )
        disagreements += np.count_nonzero(actions != online.numpy())
        assert_same_update(fast, plain, batch)
    assert_close_states(fast, plain, start)
    assert disagreements and fast.learner.seeding.count == plain.learner.seeding.count


@pytest.mark.slow
@pytest.mark.parametrize("quantiles", [0, 1, 7])
def test_follows_the_plain_learner_with_quantiles(quantiles):
    changes = {"head": "qr-dqn", "quantiles": quantiles, "initial_weights": "motion", "input_rate_factor": 10.0}
    changes |= {"torso": "small", "weight_decay": 0.1, "learning_rate": 1e-4}
    assert_acts_and_learns_alike(10, **changes)


class Tilted(torch.nn.Module):
    """A head with a weight and a bias that learn, one that gets no gradient, a buffer, and draws of its own."""

    outputs = 3

    def __init__(self):
        super().__init__()
        self.layer, self.unused = torch.nn.Linear(3, 1), torch.nn.Parameter(torch.ones(2))
        self.register_buffer("calls", torch.zeros(()))

    def q_values(self, outputs):
        return self.layer(outputs.view(-1, 3).tanh()).view(outputs.shape[:-1]) + 0.01 * torch.rand(outputs.shape[:-1])

    def loss(self, outputs, next_outputs, returns, discounts):
        self.calls += 1
        errors = (returns + discounts * self.q_values(next_outputs)).detach() - self.q_values(outputs)
        return errors.square(), errors

    def mix(self, outputs, chances):
        return (outputs * chances[..., None]).sum(1)


@pytest.mark.slow
@pytest.mark.parametrize("head", ["categorical", "hl-gauss", "qr-dqn", "scalar", Tilted])
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"munchausen": True},
        {"munchausen": True, "double": False, "act_with_target": True},
        {"dueling": False, "noisy": False, "double": False, "weight_decay": 0.5, "max_gradient_norm": 0.05},
    ],
    ids=str,
)
def test_follows_the_plain_learner_with_any_head_and_target_rule(head, changes):
    assert_acts_and_learns_alike(9, head=head, torso="small", learning_rate=2.5e-4, **changes)


@pytest.mark.parametrize("make", [fast_backend, plain_backend])
def test_the_input_rate_factor_multiplies_one_step_and_no_decay(make):
    def changes(**settings):
        backend = make(weight_decay=50.0, **settings)
        start = flat_state(backend)
        update(backend, random_batch(0))
        return {name: array - start[name] for name, array in flat_state(backend).items()}, start

    (usual, start), (larger, _), name = changes(), changes(input_rate_factor=3.0), "online torso.0.weight"
    decay = -1e-3 * 50 * start[name]
    np.testing.assert_allclose(larger.pop(name) - decay, 3 * (usual.pop(name) - decay), atol=1e-7)
    assert all(np.array_equal(usual[name], larger[name]) for name in usual)


@pytest.mark.parametrize("pixels", [1, 4, 64])
def test_shifted_bytes_are_the_plain_shift(pixels):
    stacks = np.random.default_rng(0).integers(256, size=(500, 2, 9, 84), dtype=np.uint8)
    with seeded(1, CPU):
        actual = shifted(stacks, pixels)
    with seeded(1, CPU):
        assert np.array_equal(actual, augmentation.shift(torch.from_numpy(stacks), pixels))


def test_weight_decay_spares_the_biases_as_the_plain_learner_does():
    fast, plain = (make(weight_decay=100.0, learning_rate=1e-3) for make in (fast_backend, plain_backend))
    start = flat_state(plain)
    assert_same_update(fast, plain, random_batch(0), 0.5)
    assert_close_states(fast, plain, start)


@pytest.mark.slow
@pytest.mark.parametrize("torso", TORSOS)
@pytest.mark.parametrize("screens", ["noise", "blank"])
def test_screens_where_nothing_or_everything_repeats(torso, screens):
    fast, plain = (make(torso=torso, batch_size=33) for make in (fast_backend, plain_backend))
    pixels = np.random.default_rng(0).integers(
        256 if screens == "noise" else 1, size=(2, 33, 4, 84, 84), dtype=np.uint8
    )
    for seed in range(2):
        assert_same_update(fast, plain, random_batch(seed, 33)._replace(obs=pixels[0], next_obs=pixels[1]))


@pytest.mark.parametrize("layer", ["torso.0", "torso.1", "value.hidden"])
def test_a_layer_that_dies_whole_leaves_no_old_gradient(layer):
    fast, plain = fast_backend(), plain_backend()
    start = flat_state(plain)
    assert_same_update(fast, plain, random_batch(0))
    state = plain.learner.state_dict()
    state["online"][f"{layer}.bias"][:] = start[f"online {layer}.bias"][:] = -100
    start[f"online {layer}.bias"][:] = 0
    fast.load_state_dict(state)
    assert_same_update(fast, plain, random_batch(1))
    assert_close_states(fast, plain, start)


@pytest.mark.parametrize("torso", TORSOS)
def test_a_second_thread_and_a_reload_change_no_bit(torso):
    one, two = fast_backend(torso=torso), fast_backend(threads=2, torso=torso)
    with torch_set_up(CPU, threads=1):
        for seed in range(16):
            if seed in (3, 9):
                state = two.learner.state_dict()
                two.close()
                two = fast_backend(threads=2, torso=torso)
                two.load_state_dict(state)
            for each in (one, two):
                update(each, random_batch(seed))
    two.close()
    assert same_state(one, two)


def test_a_core_that_comes_and_goes_changes_no_bit():
    answers, threads = itertools.cycle([True, False, False, True, True]), set()
    one, two = fast_backend(), FastCpuBackend(small_learner(), 3, threads=2, has_free_core=lambda: next(answers))
    with torch_set_up(CPU, threads=1):
        for seed in range(10):
            for each in (one, two):
                update(each, random_batch(seed))
    for _ in range(5):
        threads.add(len(set(two._side_by_side(threading.get_ident, threading.get_ident))))
    two.close()
    assert same_state(one, two) and threads == {1, 2}


def test_weights_that_are_not_finite_show_in_the_loss():
    backend = fast_backend()
    state = backend.learner.state_dict()
    state["online"]["torso.0.weight"][0, 0, 0, 0] = np.nan
    backend.load_state_dict(state)
    assert np.isnan(update(backend, random_batch(0)).loss)


@pytest.mark.parametrize(("size", "stride"), [(5, 5), (4, 2), (3, 1)])
def test_patches_share_a_number_exactly_when_they_are_equal(size, stride):
    stacks = random_stacks(np.random.default_rng(size), 3)
    grid = np.ascontiguousarray(stacks.transpose(0, 2, 3, 1)).view(np.uint32)[..., 0]
    windows = np.lib.stride_tricks.sliding_window_view(grid, (size, size), (1, 2))[:, ::stride, ::stride]
    numbers, seen = np.zeros(windows.shape[:3], np.uint32), {}
    corners = patches._number_patches(grid, tuple(range(size)), stride, numbers)
    expected = [seen.setdefault(window.tobytes(), len(seen)) for window in windows.reshape(-1, size, size)]
    assert numbers.ravel().tolist() == expected and len(corners) == len(seen)


@pytest.mark.parametrize("size", [4, 5])
@pytest.mark.parametrize("kind", ["sprites", "noise", "black"])
def test_blocks_share_a_number_exactly_when_they_are_equal(size, kind):
    generator = np.random.default_rng(size)
    stacks = random_stacks(generator, 5) * np.uint8(kind != "black")
    stacks = generator.integers(256, size=stacks.shape, dtype=np.uint8) if kind == "noise" else stacks
    grid = np.ascontiguousarray(stacks.transpose(0, 2, 3, 1)).view(np.uint32)[..., 0]
    windows = np.lib.stride_tricks.sliding_window_view(grid, (size, size), (1, 2))[:, ::size, ::size]
    numbers, seen = np.full(windows.shape[:3], 7, np.uint32), {}
    pixels = np.empty((numbers.size, size * size), np.uint32)
    count = patches._number_blocks(stacks, tuple(range(size)), numbers, pixels)
    expected = [seen.setdefault(window.tobytes(), len(seen)) for window in windows.reshape(-1, size, size)]
    assert numbers.ravel().tolist() == expected and pixels[:count].tobytes() == b"".join(seen)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_row_kernels_equal_numpy(seed):
    generator = np.random.default_rng(seed)
    height, depth, tiles = generator.integers(1, (100, 700, 40))
    left, right, out = (
        generator.normal(size=shape).astype(np.float32)
        for shape in ((height, depth), (depth, tiles * TILE_COLUMNS), (height, tiles * TILE_COLUMNS))
    )
    left = np.asfortranarray(left) if seed % 2 else left
    rows, terms = (np.flatnonzero(generator.random(count) < generator.choice([0, 0.5, 1, 1])) for count in left.shape)
    expected = out.copy()
    expected[rows] = left[np.ix_(rows, terms)].astype(float) @ right[terms]
    multiply(left, right, out, rows, terms)
    np.testing.assert_allclose(out, expected, atol=2e-4)

    sources, targets = generator.integers(depth, size=height), generator.integers(height, size=height)
    take_rows(right, sources, out)
    expected = right[sources]
    assert np.array_equal(out, expected)
    add_rows(right, sources, out, targets)
    np.add.at(expected, targets, right[sources])
    assert np.array_equal(out, expected)
