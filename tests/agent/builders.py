from dataclasses import replace

import numpy as np
import torch

from rainbow.agent.learner import rainbow_loss
from rainbow.backends.cuda.backend import CudaBackend
from rainbow.backends.plain import PlainBackend
from rainbow.envs.spaces import Spaces
from rainbow.layout import Layout
from rainbow.replay import Batch
from rainbow.settings.config import Config
from rainbow.settings.parts import load_parts, name_of
from rainbow.training.build import build_learner

ACTIONS = 3
SMALL = Config(torso="data-efficient", hidden_units=24, batch_size=5, learning_rate=1e-3, target_period_updates=7)


def spaces(frame_shape=(84, 84)):
    return Spaces(Layout.plain(frame_shape), [str(action) for action in range(ACTIONS)])


def small_learner(frame_shape=(84, 84), device="cpu", **changes):
    """A change may be a user's function."""
    functions = {name: value for name, value in changes.items() if callable(value)}
    config = replace(SMALL, **changes | {name: name_of(function) for name, function in functions.items()})
    return build_learner(config, spaces(frame_shape), load_parts(config, functions), torch.device(device))


def plain_backend(frame_shape=(84, 84), **changes):
    return PlainBackend(small_learner(frame_shape, **changes))


class RoundedStepSize(PlainBackend):
    """With the step size in float32, as the CUDA backend holds it."""

    def update(self, batch, future=None, lr_scale=1.0):
        return super().update(batch, future, torch.tensor(lr_scale, dtype=torch.float32, device=self.learner.device))


def twin_of_cuda(**changes):
    return RoundedStepSize(small_learner(**changes))


def cuda_backend(device="cpu", graphs=True, usual_moves=(False,), **changes):
    backend = CudaBackend(small_learner(device=device, **changes), 2, None, len(usual_moves), usual_moves)
    if graphs:
        backend.switch_to_graphs()
    return backend


def update(backend, batch, future=None, lr_scale=1.0):
    return backend.update(batch, future, lr_scale)


def random_stacks(generator, count, frame_shape=(84, 84)):
    """Images are a shared background with a few sprites, so that some patches repeat and some do not."""
    if len(frame_shape) == 1:
        return generator.normal(size=(count, 4, *frame_shape)).astype(np.float32)
    stacks = np.zeros((count, 4, 84, 84), np.uint8)
    stacks[:, :, 50:] = 90
    for frame in stacks.reshape(-1, 84, 84):
        for y, x in generator.integers(82, size=(3, 2)):
            frame[y : y + 3, x : x + 5] = generator.integers(256)
    return stacks


def random_batch(seed, size=SMALL.batch_size, frame_shape=(84, 84)):
    generator = np.random.default_rng(seed)
    obs, next_obs = (random_stacks(generator, size, frame_shape) for _ in range(2))
    returns = generator.choice([0, 0, 1, -0.7, 30, -30], size).astype(np.float32)
    discounts = generator.choice([0, 0.5, 0.97, 1], size).astype(np.float32)
    weights = generator.uniform(0.2, 1, size).astype(np.float32)
    return Batch(obs, generator.integers(ACTIONS, size=size), returns, discounts, next_obs, weights, np.arange(size))


def slow_projection(probabilities, total, discount, support):
    """The categorical algorithm of Bellemare et al. 2017, one atom at a time, in float64."""
    projected, spacing = np.zeros(len(support)), (support[-1] - support[0]) / (len(support) - 1)
    for probability, value in zip(probabilities, support, strict=True):
        position = (np.clip(total + discount * value, support[0], support[-1]) - support[0]) / spacing
        below, above = int(np.floor(position)), min(int(np.ceil(position)), len(support) - 1)
        if below == above:
            projected[below] += probability
        else:
            projected[below] += probability * (above - position)
            projected[above] += probability * (position - below)
    return projected


def flat_state(backend):
    state = backend.learner.state_dict()
    groups = ("online", "target", "extras", "first_moments", "second_moments", "adam_steps")
    return {f"{group} {name}": array + 0 for group in groups for name, array in state.get(group, {}).items()}


def same_state(one, other):
    return all(map(np.array_equal, flat_state(one).values(), flat_state(other).values()))


def randoms(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


def with_its_own_target(frame_shape=(3,), **changes):
    learner = small_learner(frame_shape, **changes)
    for parameter in learner.target.parameters():
        parameter += 0.2 * (randoms(*parameter.shape) - 0.5)
    return learner


def loss_of(learner, batch):
    return rainbow_loss(learner.networks(), batch, learner.extras, learner.target_rule, learner.settings.double)
