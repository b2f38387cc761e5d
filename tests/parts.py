"""Parts as users would write them, and as they would get them wrong. `--torso tests.parts:noisy_torso` finds them."""

import random

import numpy as np
import torch
from torch import nn


class NoisyTorso(nn.Module):
    """Has buffers, random draws, a `view`, a lazy layer, a layer that is used now and then, and one that is frozen."""

    def __init__(self, shape, width=8):
        super().__init__()
        self.first = nn.Conv2d(shape[0], 4, 12, 12) if len(shape) == 3 else nn.Flatten()
        self.rest = nn.Sequential(nn.LazyLinear(width), nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(0.3))
        self.occasional = nn.Linear(width, width)
        self.frozen = nn.Linear(width, width).requires_grad_(False)

    def forward(self, inputs):
        self.features = self.frozen(self.rest(self.first(inputs).view(len(inputs), -1)))
        return self.occasional(self.features) if self.training and torch.rand(()) < 0.5 else self.features


def noisy_torso(shape):
    return NoisyTorso(shape)


def wider_torso(shape):
    return NoisyTorso(shape, width=9)


def flat_torso(shape):
    return nn.Flatten()


class Jitter(nn.Module):
    """Draws from all three global generators."""

    def __init__(self, shape):
        super().__init__()

    def forward(self, inputs):
        return inputs + 0.01 * (torch.randn_like(inputs) + np.random.rand() + random.random())


class NextReward(nn.Module):
    future_steps = 5  # more than n, so that it looks past the sampled window

    def __init__(self, network):
        super().__init__()
        self.torso = network.torso  # shared, not copied
        self.head = nn.Sequential(nn.BatchNorm1d(network.feature_count), nn.Linear(network.feature_count, 5))

    def forward(self, networks, batch):
        assert self.torso is networks.online.torso
        errors = self.head(batch.features + self.torso(batch.future_obs[:, -1])) - batch.future_rewards
        return (batch.future_mask * errors.square()).mean(1)


class Decaying(torch.optim.AdamW):
    """Keeps a schedule in its groups."""

    def step(self):
        super().step()
        self.param_groups[0]["lr"] *= 0.99


ALL = {"torso": noisy_torso, "auxiliary_loss": NextReward, "optimizer": Decaying, "augmentation": Jitter}
ALL_BY_NAME = {setting: f"tests.parts:{function.__name__}" for setting, function in ALL.items()}


class Giving(nn.Module):
    def __init__(self, give, **attributes):
        super().__init__()
        self.give = give
        vars(self).update(attributes)

    def forward(self, *arguments):
        return self.give(*arguments)


def unflattened(shape):
    return nn.Identity()


def in_place(shape):
    return Giving(lambda inputs: inputs.sub_(0.5).flatten(1))


def wrong_width(shape):
    return nn.Sequential(nn.Flatten(), nn.Linear(123, 8))


def crashing(*arguments):
    return 1 / 0


def nothing(*arguments):
    pass


def mean_loss(network):
    return Giving(lambda networks, batch: batch.features.mean())


def column_loss(network):
    return Giving(lambda networks, batch: batch.features.mean(1, keepdim=True))


def detached_loss(network):
    return Giving(lambda networks, batch: batch.features.mean(1).detach())


def far_sighted_loss(network):
    return Giving(None, future_steps=10**9)


def cropping(shape):
    return Giving(lambda inputs: inputs[..., 1:])


def unstorable(parameters, learning_rate):
    return torch.optim.SGD([{"params": parameters, "schedule": range(3)}], learning_rate)
