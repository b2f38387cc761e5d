"""A torso of your own: two convolutions with BatchNorm, and dropout. From the repository's root, either of:

python examples/own_torso.py
rainbow train --game pong --preset smoke --torso examples.own_torso:torso
"""

from torch import nn

import rainbow


def torso(shape):
    """`shape` is (4, 84, 84). The module takes float32 [batch, *shape] in [0, 1], and gives [batch, features]."""
    return nn.Sequential(
        nn.Conv2d(shape[0], 16, kernel_size=4, stride=4),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Conv2d(16, 32, kernel_size=3, stride=3),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.Flatten(),
        nn.Dropout(0.1),
    )


def main(steps=3000):
    result = rainbow.train(game="pong", preset="smoke", steps=steps, torso=torso)
    # A stored policy names its torso but never imports it, so whoever loads it gives the function again.
    evaluation = rainbow.evaluate(result.run_dir, episodes=2, torso=torso)
    print("scores:", evaluation["scores"])


if __name__ == "__main__":
    main()
