"""The fast update against the plain one, on all that is not an Atari screen."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from rainbow.agent.batches import dummy_batch
from rainbow.agent.nets.units import Standardise
from rainbow.backends.cpu.backend import FastCpuBackend
from rainbow.backends.plain import PlainBackend
from rainbow.envs.spaces import Spaces
from rainbow.layout import Input, Layout
from rainbow.training.build import build_learner
from tests.agent.builders import ACTIONS, SMALL, flat_state, same_state, update
from tests.backends.test_fast_cpu import assert_close_states, assert_same_update
from tests.other_values import ON_EVERY_BACKEND, OTHER_VALUES

VECTOR, GRID = Input("vector", (19,), "float32"), Input("grid", (5, 6, 3), "uint8", channels_last=True)
LAYOUTS = {
    "vector": Layout((VECTOR,)),
    "masked vector": Layout((VECTOR,), ACTIONS),
    "two vectors": Layout((replace(VECTOR, key="a"), Input("vector", (2,), "float32", key="b")), ACTIONS),
    "grid": Layout((GRID,)),
    "masked grid and vector": Layout((replace(GRID, key="a"), replace(VECTOR, key="b")), ACTIONS),
    "colour": Layout((Input("image", (40, 40, 3), "uint8", channels_last=True),)),
    "vector with memory": Layout((VECTOR,), ACTIONS).with_previous(ACTIONS),
    "grid with memory": Layout((GRID,)).with_previous(ACTIONS),
}
AS_AUTO = {"layer_norm": True, "standardise": True, "adaptive_range": True, "priority_signal": "kl", "history": 1}


def learner(layout, **changes):
    """Its two networks have different units, as they do between target copies."""
    spaces = Spaces(layout, list("012"))
    built = build_learner(replace(SMALL, **changes), spaces, {}, torch.device("cpu"))
    generator = torch.Generator().manual_seed(0)
    for network in (built.online, built.target):
        for each in [module for module in network.modules() if isinstance(module, Standardise)]:
            each.mean.uniform_(generator=generator)
            each.gain.uniform_(0, 15, generator=generator)  # so that some inputs are clamped
        if network.value_scale:
            network.value_scale.scale.uniform_(0.2, 0.3, generator=generator)
            network.value_scale.offset.uniform_(-1, 1, generator=generator)
    return built


def batch_for(network, seed, size):
    generator = np.random.default_rng(seed)
    batch, _ = dummy_batch(network, size, 0, generator)
    if network.layout.mask_size:
        for stacks in (batch.obs, batch.next_obs):
            stacks[..., -ACTIONS:] = generator.permuted(np.broadcast_to([0, 1, 1], (*stacks.shape[:2], 3)), axis=2)
    return batch


def assert_twins(layout, updates, num_envs=3, **changes):
    fast = FastCpuBackend(learner(layout, **changes), num_envs, threads=1)
    plain = PlainBackend(learner(layout, **changes))
    start = flat_state(plain)
    for seed in range(updates):
        stacks = batch_for(plain.learner.online, 100 + seed, num_envs).obs
        assert np.array_equal(fast.act(stacks), plain.act(stacks))
        assert_same_update(fast, plain, batch_for(plain.learner.online, seed, plain.learner.settings.batch_size))
    assert_close_states(fast, plain, start)


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize("changes", [{}, AS_AUTO, AS_AUTO | {"history": 3, "batch_size": 37}], ids=["as paper", 1, 3])
def test_follows_the_plain_learner_across_a_target_copy(name, changes):
    assert_twins(LAYOUTS[name], 10, **changes | {"learning_rate": 2.5e-4})


@pytest.mark.slow
@pytest.mark.parametrize("name", ON_EVERY_BACKEND)
def test_follows_the_plain_learner_on_vectors_in_each_setting_that_it_lists(name):
    assert_twins(LAYOUTS["masked vector"], 3, **AS_AUTO | {"target_period_updates": 2, name: OTHER_VALUES[name]})


@pytest.mark.slow
@pytest.mark.parametrize("name", ["masked vector", "colour", "vector with memory"])
def test_follows_the_plain_learner_with_quantiles(name):
    assert_twins(LAYOUTS[name], 10, **AS_AUTO | {"head": "qr-dqn", "input_rate_factor": 3.0, "learning_rate": 2.5e-4})


@pytest.mark.slow
@pytest.mark.parametrize("name", ["masked vector", "masked grid and vector", "vector with memory"])
def test_follows_the_plain_learner_with_munchausen_and_no_other_component(name):
    changes = {"munchausen": True, "double": False, "dueling": False, "noisy": False, "distributional": False}
    assert_twins(LAYOUTS[name], 10, **AS_AUTO | changes | {"learning_rate": 2.5e-4})


@pytest.mark.parametrize("channels", [(), (3,)], ids=["grey", "colour"])
def test_half_of_motions_first_filters_are_blind_to_a_still_picture(channels):
    layout = Layout((Input("image", (40, 40, *channels), "uint8", channels_last=bool(channels)),))
    network = learner(layout, initial_weights="motion").online
    moving = torch.from_numpy(batch_for(network, 0, 2).obs)
    seen, still = (
        network.torso[0](network.scale(stacks)).abs().amax((0, 2, 3))
        for stacks in (moving, moving[:, :1].expand_as(moving))
    )
    assert (still < 1e-4).tolist() == [True] * 16 + [False] * 16 and seen.min() > 0.1


def test_motion_is_contrast_on_one_frame():
    motion, contrast = (learner(LAYOUTS["colour"], initial_weights=name, history=1) for name in ("motion", "contrast"))
    assert torch.equal(motion.online.torso[0].weight, contrast.online.torso[0].weight)


def test_many_environments_act_as_the_plain_learner_does():
    assert_twins(LAYOUTS["masked vector"], 3, num_envs=20, **AS_AUTO)


@pytest.mark.parametrize("name", ["vector", "grid", "vector with memory"])
def test_a_second_thread_changes_nothing(name):
    one, two = (FastCpuBackend(learner(LAYOUTS[name], **AS_AUTO), 3, threads) for threads in (1, 2))
    for seed in range(3):
        for backend in (one, two):
            update(backend, batch_for(backend.learner.online, seed, SMALL.batch_size))
    two.close()
    assert same_state(one, two)
