"""The parts that this folder's run was trained with."""

from torch import nn


def torso(shape):
    return nn.Sequential(nn.Flatten(), nn.Linear(4, 6), nn.BatchNorm1d(6), nn.ReLU(), nn.Dropout(0.2))


class NextObservation(nn.Linear):
    future_steps = 2

    def __init__(self, network):
        super().__init__(network.feature_count, 8)

    def forward(self, networks, batch):
        errors = super().forward(batch.features).view(-1, 2, 4) - batch.future_obs[:, :, 0]
        return (batch.future_mask * errors.square().sum(2)).mean(1)


def augmentation(shape):
    return nn.Dropout(0.1)
