"""The code that the stored run beside this file was made with."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Dials(gymnasium.Env):
    """Two dials to set for five steps, in large units and under a mask."""

    observation_space, action_space = spaces.Box(0, 1e4, (2,), np.float32), spaces.MultiDiscrete([2, 3])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 5
        return self.show(), {}

    def step(self, action):
        self.left -= 1
        return self.show(), 500.0 * action[0] - 70.0 * action[1], self.left == 0, False, {}

    def show(self):
        return self.np_random.uniform(5000, 6000, 2).astype(np.float32)

    def action_masks(self):
        return np.array([1, 1, 1, 1, self.left % 2])


gymnasium.register("Dials-v0", Dials)
