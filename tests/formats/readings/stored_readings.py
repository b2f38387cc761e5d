"""The code that the stored runs beside this file were made with."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Vault(gymnasium.Env):
    """Six doors, seen in a table of large numbers. A wrong code changes nothing."""

    observation_space, action_space = spaces.Box(0, 2**40, (1, 3), np.int64), spaces.Discrete(2)

    def __init__(self, password):
        self.password = password

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.codes, self.door = self.np_random.integers(2, size=6), 0
        return self.show(), {}

    def step(self, action):
        opens = action == self.codes[self.door]
        self.door += int(opens)
        return self.show(), float(opens), self.door == 6, False, {}

    def show(self):
        return np.array([[self.door, len(self.password), 2**20 + self.door]])


gymnasium.register("Vault-v0", Vault, max_episode_steps=30)
