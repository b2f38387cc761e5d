"""Tasks as people bring them: in their own units, with several actions at once, with masks, or needing memory."""

import gymnasium
import numpy as np
from gymnasium import spaces

from tests.envs.cases import Cue

# Enough for tasks of a step or a few, in about a second.
AUTO = {"steps": 3000, "learning_starts": 200, "update_period_steps": 4, "batch_size": 32, "hidden_units": 32}
AUTO |= {"eval_every": 0, "eval_episodes": 100, "threads": 1, "device": "cpu"}


class Lottery(Cue):
    """Action 0 pays 30 for sure. Action 1 pays 1,000 one time in ten, so it is worth 100."""

    def __init__(self):
        super().__init__(show=lambda cue: np.float32([0]))

    def step(self, action):
        reward = 1000.0 * (self.np_random.random() < 0.1) if action else 30.0
        return self.show(0), reward, True, False, {}


class Legal(Cue):
    """Its mask is a method, as sb3-contrib takes it. The action that it rules out would pay most."""

    def __init__(self):
        super().__init__(actions=3)

    def action_masks(self):
        return np.arange(3) != self.cue

    def step(self, action):
        return self.show(self.cue), 5.0 if action == self.cue else float(action == (self.cue + 1) % 3), True, False, {}


class Match(gymnasium.Env):
    """See one of the actions, and be paid 1 for taking it."""

    def __init__(self, action_space):
        self.action_space = self.observation_space = action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.action_space.seed(int(self.np_random.integers(2**31)))
        self.wanted = self.action_space.sample()
        return self.wanted, {}

    def step(self, action):
        assert self.action_space.contains(action)
        is_right = np.array_equal(*(spaces.flatten(self.action_space, each) for each in (action, self.wanted)))
        return self.wanted, float(is_right), True, False, {}


class Recall(gymnasium.Env):
    """Two tries at a hidden action. Nothing is seen, so only the first try's action and reward can tell the second."""

    action_space, observation_space = spaces.Discrete(2), spaces.Box(0, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hidden, self.tries = self.np_random.integers(2), 0
        return np.float32([0]), {}

    def step(self, action):
        self.tries += 1
        return np.float32([0]), (0.01, 1.0)[self.tries - 1] * (action == self.hidden), self.tries == 2, False, {}


class Corridor(gymnasium.Env):
    """Pays 1 a step, and ends after `length` steps, if ever."""

    action_space, observation_space = spaces.Discrete(2), spaces.Box(0, 1, (1,), np.float32)

    def __init__(self, length=0):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.float32([0]), {}

    def step(self, action):
        self.steps += 1
        return np.float32([0]), 1.0, self.steps == self.length, False, {}


gymnasium.register("Legal-v0", Legal)
