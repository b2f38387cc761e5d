"""Ordinary but awkward tasks: odd readings, an offset in the rewards, long episodes, and moves that do nothing."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Signs(gymnasium.Env):
    """Ten steps. The sign of a reading names the action that pays 1 more than `wage`. `read` may spoil the reading."""

    action_space = spaces.Discrete(2)

    def __init__(self, read=lambda sign, generator: sign, wage=0.0, dtype=np.float32, ends=True):
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,), dtype)
        self.read, self.wage, self.ends = read, wage, ends

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 10
        return self.look(), {}

    def step(self, action):
        reward, self.left = self.wage + float(action == self.is_positive), self.left - 1
        return self.look(), reward, self.ends and not self.left, not self.left, {}

    def look(self):
        self.is_positive = int(self.np_random.integers(2))
        reading = self.read(2 * self.is_positive - 1, self.np_random)
        return np.array([reading, self.np_random.normal()], self.observation_space.dtype)


class Shift(gymnasium.Env):
    """Up to two steps. Action 0 earns the wage, and action 1 earns 1 more and ends the episode."""

    observation_space, action_space = spaces.Box(0, 2, (1,), np.float32), spaces.Discrete(2)

    def __init__(self, wage):
        self.wage = wage

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hour = 0
        return np.float32([0]), {}

    def step(self, action):
        self.hour += 1
        return np.float32([self.hour]), self.wage + float(action), bool(action) or self.hour == 2, False, {}


class Locks(gymnasium.Env):
    """Eight locks, each with its own key in every episode. A wrong key changes nothing, but for any clock."""

    observation_space, action_space = spaces.Box(0, np.inf, (2,), np.float32), spaces.Discrete(3)

    def __init__(self, tick=0):
        self.tick = tick

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.keys, self.seen = self.np_random.integers(3, size=8), np.zeros(2, np.float32)
        return self.seen.copy(), {}

    def step(self, action):
        opens = action == self.keys[int(self.seen[0])]
        self.seen += opens, self.tick
        return self.seen.copy(), float(opens), bool(self.seen[0] == 8), False, {}


class Ledge(gymnasium.Env):
    """Thirty steps that all look alike. Action 0 stays, for `wage`, and action 1 falls off, for `fall`."""

    observation_space, action_space = spaces.Box(0, 1, (1,), np.float32), spaces.Discrete(2)

    def __init__(self, wage, fall):
        self.wage, self.fall = wage, fall

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 30
        return np.float32([1]), {}

    def step(self, action):
        self.left -= 1
        return np.float32([1]), self.fall if action else self.wage, bool(action), not self.left, {}
