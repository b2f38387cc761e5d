"""The code that the stored runs beside this file were made with."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Board(gymnasium.Env):
    """A mark on a small board says which action pays. It lasts five steps."""

    observation_space, action_space = spaces.Box(0, 1, (5, 5), np.uint8), spaces.Discrete(2)

    def __init__(self, name="plain"):
        self.name = name

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 5
        return self.show(), {}

    def step(self, action):
        reward, self.left = 3.0 * (action == self.side), self.left - 1
        return self.show(), reward, self.left == 0, False, {"name": self.name}

    def show(self):
        self.side = int(self.np_random.integers(2))
        board = np.zeros((5, 5), np.uint8)
        board[2, 1 + 2 * self.side] = 1
        return board


class Tip(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward + 1


gymnasium.register("Board-v0", Board)
