"""One-step environments: see a cue, name it, and be paid 1. Chance is 0.5."""

import gymnasium
import numpy as np
from gymnasium import spaces

import rainbow

LEARN = {"preset": "classic-control", "steps": 1200, "learning_starts": 100, "hidden_units": 32, "batch_size": 16}
LEARN |= {"n_step": 1, "value_min": -2, "value_max": 2, "eval_episodes": 100, "threads": 1}
LEARN |= {"epsilon_greedy": True, "epsilon_decay_steps": 500}
BRIEF = LEARN | {"steps": 24, "learning_starts": 16, "batch_size": 2, "eval_episodes": 2}
NUMBER = spaces.Box(0, 1, (1,), np.float32)


class Cue(gymnasium.Env):
    """`show` makes the observation of a cue."""

    def __init__(self, space=NUMBER, show=lambda cue: np.float32([cue]), actions=2, start=0, pay=1.0):
        self.observation_space, self.action_space = space, spaces.Discrete(actions, start=start)
        self.show, self.pay = show, pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(self.action_space.n))
        return self.show(self.cue), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.show(self.cue), self.pay * (action - self.action_space.start == self.cue), True, False, {}


def marked(shape, dtype, *marks):
    """A `show` that gives zeros, but for the cue's (index, value)."""

    def show(cue):
        array = np.zeros(shape, dtype)
        index, value = marks[cue]
        array[index] = value
        return array

    return show


def train(run_dir, env, settings=BRIEF, **changes):
    return rainbow.train(env=env, **settings | changes, run_dir=run_dir, quiet=True)
