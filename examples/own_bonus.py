"""A reward bonus of your own: random network distillation (Burda et al. 2018). From the repository's root, either of:

python examples/own_bonus.py
rainbow train --env Acrobot-v1 --preset classic-control --reward-bonus examples.own_bonus:RND
"""

import math

import torch
from torch import nn

import rainbow


def features(shape):
    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), 64), nn.ReLU(), nn.Linear(64, 32))


class RND(nn.Module):
    """A predictor learns to copy a fixed random network. Where it still fails, the state is new."""

    def __init__(self, shape):
        super().__init__()
        self.fixed, self.predictor = features(shape).requires_grad_(False), features(shape)
        self.register_buffer("usual_error", torch.zeros(()))  # a buffer, so that it is in checkpoints

    def forward(self, next_inputs):
        """A bonus and a loss for each sample."""
        errors = (self.predictor(next_inputs) - self.fixed(next_inputs)).square().mean(1)
        self.usual_error.lerp_(errors.detach().mean(), 0.01 if self.usual_error else 1.0)
        return (0.1 * errors / (self.usual_error + 1e-8)).clamp(max=1), errors


def main(steps=40_000):
    result = rainbow.train(env="Acrobot-v1", preset="classic-control", steps=steps, reward_bonus=RND)
    print("mean score, which never counts the bonus:", result.evaluation["mean"])


if __name__ == "__main__":
    main()
