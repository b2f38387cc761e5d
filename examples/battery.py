"""A simulator, for docs/own-data.md."""

import gymnasium
import numpy as np

HOURS = np.arange(24)
PEAKS = ((3, -22, 2.5), (8, 25, 2), (13, -22, 2), (19, 55, 2))  # of the price: the hour, the height and the width
USUAL_PRICES = 50 + sum(height * np.exp(-(((HOURS - hour) / width) ** 2)) for hour, height, width in PEAKS)
IDLE, BUY, SELL = range(3)


class Battery(gymnasium.Env):
    """It holds four units. Each hour of a week it may buy or sell one, at a loss of a tenth and a fee of 2."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (4,))  # the charge, the price, and the hour on a circle
    action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hour, self.charge, self.surprise = 0, 0, self.np_random.normal(0, 15)
        return self.observe(), {}

    def step(self, action):
        change = (action == BUY and self.charge < 4) - (action == SELL and self.charge > 0) * 1
        profit = {1: -self.price() - 2, 0: 0, -1: 0.9 * self.price() - 2}[change]
        self.hour, self.charge = self.hour + 1, self.charge + change
        self.surprise = 0.9 * self.surprise + self.np_random.normal(0, 6.5)
        return self.observe(), profit, False, False, {}

    def price(self):
        return USUAL_PRICES[self.hour % 24] + self.surprise

    def observe(self):
        return np.float32([self.charge, self.price(), np.sin(self.hour * np.pi / 12), np.cos(self.hour * np.pi / 12)])


gymnasium.register("Battery-v0", Battery, max_episode_steps=168)
