"""A head of your own: Q-values with a learned error bar. From the repository's root, either of:

python examples/own_head.py
rainbow train --env CartPole-v1 --preset classic-control --head examples.own_head:Gaussian
"""

from torch import nn

import rainbow


class Gaussian(nn.Module):
    outputs = 2  # for each action: the return's mean, and the log of its standard deviation

    def q_values(self, outputs):
        return outputs[..., 0]

    def loss(self, outputs, next_outputs, returns, discounts):
        """A loss and a priority for each sample."""
        errors = returns + discounts * self.q_values(next_outputs) - self.q_values(outputs)
        log_deviation = outputs[:, 1].clamp(-2, 5)
        negative_log_likelihood = log_deviation + (errors / log_deviation.exp()).square() / 2
        return negative_log_likelihood, errors.abs()


def main(steps=20_000):
    result = rainbow.train(env="CartPole-v1", preset="classic-control", steps=steps, head=Gaussian)
    print("mean score:", rainbow.evaluate(result.run_dir, head=Gaussian)["mean"])


if __name__ == "__main__":
    main()
