"""Small tasks whose right score is known. Their ids are tests.envs.tasks:NAME-v0."""

import os
import time
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces


class Wager(gymnasium.Env):
    """One step: action 0 pays 1, and action 1 pays 6 on a coin. The best play scores 3, and 1 on clipped rewards."""

    observation_space, action_space = spaces.Box(0, 1, (1,), np.float32), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), 6.0 * self.np_random.integers(2) if action else 1.0, True, False, {}


class Walk(gymnasium.Env):
    """Seven steps that each pay `wage`, whatever is played."""

    observation_space, action_space = spaces.Box(0, 7, (1,), np.float32), spaces.Discrete(2)
    wage = 1.0  # of the class, so that only a trial shows an edit

    def __init__(self, key="", length=7):
        self.key, self.length, self.world = key, length, {"at": 0}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.world["at"] = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.world["at"] += 1
        return np.float32([min(self.world["at"], 7)]), self.wage, self.world["at"] >= self.length, False, {}


class SharedWalk(Walk):
    one_world: ClassVar = {"at": 0}

    def __init__(self):
        super().__init__()
        self.world = self.one_world


class LicensedWalk(SharedWalk):
    is_open = False

    def __init__(self):
        if LicensedWalk.is_open:
            raise OSError("the licence is in use")
        LicensedWalk.is_open = True
        super().__init__()

    def close(self):
        LicensedWalk.is_open = False


class StampedWalk(Walk):
    """Holds and reads what belongs to its process."""

    def __init__(self, key=""):
        super().__init__(key)
        self.owner, self.born, self.day = os.getpid(), int(time.time()), time.strftime("%Y-%m-%d")
        self.token, self.log = os.environ.get("WALK_TOKEN", ""), f"walk-{os.getpid()}.log"

    def step(self, action):
        *outcome, _ = super().step(action)
        return *outcome, {"about": (self.owner, self.born, self.day, self.token, self.log, self.key)}


class LockedOutWalk(StampedWalk):
    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps > 150:
            raise PermissionError(f"{self.key} has expired")
        return super().step(action)


class Bonus(gymnasium.RewardWrapper):
    size = 10

    def reward(self, reward):
        return reward + self.size


class Twice(gymnasium.Wrapper):
    """Two steps in one, for no reward. It reads an attribute of what it wraps."""

    def step(self, action):
        assert self.env.get_wrapper_attr("length")
        observation, _, ended, cut, info = self.env.step(action)
        if not (ended or cut):
            observation, _, ended, cut, info = self.env.step(action)
        return observation, 0.0, ended, cut, info


class Inside(gymnasium.Env):
    """Two steps of naming a sign lead into a long episode that pays for the opposite. The best score is 3,000."""

    observation_space, action_space = spaces.Box(-1, 1, (12,), np.float32), spaces.Discrete(2)
    length = 3000

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.look(), {}

    def step(self, action):
        at_the_door = self.time < 2
        is_right = bool(action == (self.sign if at_the_door else 1 - self.sign))
        self.time += 1
        return self.look(), float(is_right), at_the_door and not is_right, self.time == self.length, {}

    def look(self):
        seen = self.np_random.uniform(-1, 1, 12).astype(np.float32)
        self.sign = int(seen[0] > 0)
        seen[:2] = 2 * self.sign - 1, seen[1] / 4 + (0.3 if self.time < 2 else -0.3)
        return seen


for task in (Inside, LockedOutWalk, Wager, Walk, SharedWalk, LicensedWalk, StampedWalk):
    gymnasium.register(f"{task.__name__}-v0", task)


def id_of(task):
    return f"{__name__}:{task.__name__}-v0"
