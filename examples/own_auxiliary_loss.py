"""An auxiliary loss of your own: predict the features of the next three steps. From the repository's root, either of:

python examples/own_auxiliary_loss.py
rainbow train --env CartPole-v1 --preset classic-control --auxiliary-loss examples.own_auxiliary_loss:Foresight
"""

import torch
from torch import nn

import rainbow


class Foresight(nn.Module):
    future_steps = 3  # asks the replay for batch.future_actions, future_rewards, future_obs and future_mask

    def __init__(self, network):
        super().__init__()
        self.action = nn.Embedding(network.action_count, network.feature_count)
        self.transition = nn.Linear(network.feature_count, network.feature_count)

    def forward(self, networks, batch):
        """One loss for each sample, which is added to Rainbow's."""
        predicted, loss = batch.features, 0
        for step in range(self.future_steps):
            predicted = self.transition(predicted + self.action(batch.future_actions[:, step])).relu()
            with torch.no_grad():
                actual = networks.target.torso(batch.future_obs[:, step])
            loss = loss + batch.future_mask[:, step] * (predicted - actual).square().mean(1)
        return loss / self.future_steps


def main(steps=10_000):
    result = rainbow.train(env="CartPole-v1", preset="classic-control", steps=steps, auxiliary_loss=Foresight)
    print("mean score:", result.evaluation["mean"])


if __name__ == "__main__":
    main()
