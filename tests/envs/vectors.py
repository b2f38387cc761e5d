"""An environment whose observations say where they are, so that a wrong transition shows, alone and as a vector."""

from functools import partial

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

LIMIT = 6


class Steps(gymnasium.Env):
    """It shows its episode's token, its length and the step. Step t pays t + 1. A length over the limit is cut."""

    observation_space, action_space = spaces.Box(0, 1e6, (3,)), spaces.Discrete(3, start=1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.token, self.length, self.time = self.np_random.integers(10**6), self.np_random.integers(1, LIMIT + 4), 0
        return self.observe(), self.info()

    def step(self, action):
        assert self.time < min(self.length, LIMIT) and self.action_space.contains(action)
        self.time += 1
        ended = self.time == self.length
        return self.observe(), float(self.time), ended, self.time == LIMIT and not ended, self.info()

    def observe(self):
        return np.float32([self.token, self.length, self.time])

    def info(self):
        return {"time": self.time}


class Masked(Steps):
    """One action in turn is forbidden. `where` says how that is shown."""

    def __init__(self, where):
        self.where = where
        if where == "observation":
            self.observation_space = spaces.Dict(place=Steps.observation_space, action_mask=spaces.MultiBinary(3))
        if where == "method":
            self.action_masks = self.mask

    def mask(self):
        return np.int8(np.arange(3) != self.time % 3)

    def step(self, action):
        assert self.mask()[action - 1]
        return super().step(action)

    def observe(self):
        place = super().observe()
        return {"place": place, "action_mask": self.mask()} if self.where == "observation" else place

    def info(self):
        return {"action_mask": self.mask()} if self.where == "info" else {}


def copies_of(make, mode=AutoresetMode.NEXT_STEP, kind=SyncVectorEnv):
    return partial(_copies, make, mode, kind)


def _copies(make, mode, kind, num_envs):
    return kind([make] * num_envs, autoreset_mode=mode)


def expected_window(observation, n, discount):
    """The return, its discount, and the observation to bootstrap from, if any."""
    token, length, time = observation.astype(int)
    end = min(time + n, length, LIMIT)
    assert time < end
    total = sum(discount ** (step - time) * (step + 1) for step in range(time, end))
    return (total, 0.0, None) if end == length else (total, discount ** (end - time), [token, length, end])


def assert_are_windows(batches, n, discount):
    """Returns how many ended on a terminal, on a cut and on neither."""
    kinds = np.zeros(3, int)
    for batch in batches:
        for obs, total, factor, next_obs in zip(batch.obs, batch.returns, batch.discounts, batch.next_obs, strict=True):
            *figures, after = expected_window(obs[-1], n, discount)
            np.testing.assert_allclose([total, factor], figures, rtol=1e-5)
            assert after is None or next_obs[-1].tolist() == after
            kinds[0 if after is None else 1 if after[2] == LIMIT else 2] += 1
    return kinds


gymnasium.register("Steps-v0", f"{__name__}:Steps")
gymnasium.register("OnlyVector-v0", vector_entry_point=copies_of(Steps))
