"""Two tasks in their own units, as a user would write them."""

from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

PACK_SIZES, DAILY_DEMAND = np.array([40, 25]), np.array([60, 35])
PRICES, COSTS, STORAGE_COSTS, DELIVERY_FEE = np.array([20, 35]), np.array([12, 20]), np.array([0.6, 1]), 250
DEMAND_BY_WEEKDAY = (0.6, 0.6, 0.7, 0.9, 1.4, 1.9, 0.9)
MOST_STOCK = 600


class Shop(gymnasium.Env):
    """Each day, order 0 to 4 packs of each of two products. They arrive two days later. The reward is the profit."""

    action_space = spaces.MultiDiscrete([5, 5])
    observation_space = spaces.Box(0, np.float32([MOST_STOCK, MOST_STOCK, 160, 100, 160, 100, 6]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock, self.weekday = self.np_random.integers(50, 200, 2), int(self.np_random.integers(7))
        self.due_next = self.due_later = np.zeros(2, int)
        return self.observe(), {}

    def step(self, action):
        order = PACK_SIZES * action
        on_shelves = np.minimum(self.stock + self.due_next, MOST_STOCK)
        sales = np.minimum(on_shelves, self.np_random.poisson(DAILY_DEMAND * DEMAND_BY_WEEKDAY[self.weekday]))
        self.stock, self.due_next, self.due_later = on_shelves - sales, self.due_later, order
        self.weekday = (self.weekday + 1) % 7
        profit = sales @ PRICES - order @ COSTS - self.stock @ STORAGE_COSTS - DELIVERY_FEE * order.any()
        return self.observe(), float(profit), False, False, {}

    def observe(self):
        return np.float32([*self.stock, *self.due_next, *self.due_later, self.weekday])


class Shops(VectorEnv):
    """Many of those at once, in NumPy. All begin together, so all are cut off together."""

    metadata: ClassVar = {"autoreset_mode": AutoresetMode.NEXT_STEP}
    single_action_space, single_observation_space = Shop.action_space, Shop.observation_space

    def __init__(self, num_envs=1, max_episode_steps=60):
        self.num_envs, self.days = num_envs, max_episode_steps
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.observation_space = batch_space(self.single_observation_space, num_envs)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock = self.np_random.integers(50, 200, (self.num_envs, 2))
        self.weekday, self.day = self.np_random.integers(7, size=self.num_envs), 0
        self.due_next = self.due_later = np.zeros_like(self.stock)
        return self.observe(), {}

    def step(self, actions):
        never = np.zeros(self.num_envs, bool)
        if self.day == self.days:
            return self.reset()[0], np.zeros(self.num_envs), never, never, {}
        order = PACK_SIZES * actions
        on_shelves = np.minimum(self.stock + self.due_next, MOST_STOCK)
        demand = self.np_random.poisson(np.outer(np.take(DEMAND_BY_WEEKDAY, self.weekday), DAILY_DEMAND))
        sales = np.minimum(on_shelves, demand)
        self.stock, self.due_next, self.due_later = on_shelves - sales, self.due_later, order
        self.weekday, self.day = (self.weekday + 1) % 7, self.day + 1
        profits = sales @ PRICES - order @ COSTS - self.stock @ STORAGE_COSTS - DELIVERY_FEE * order.any(1)
        return self.observe(), profits, never, never | (self.day == self.days), {}

    def observe(self):
        return np.column_stack([self.stock, self.due_next, self.due_later, self.weekday]).astype(np.float32)


def order_up_to(observation):
    """The usual rule: top what is held and on its way up to 4.5 days of demand."""
    missing = 4.5 * DAILY_DEMAND - observation[:6].reshape(3, 2).sum(0)
    return (missing / PACK_SIZES).round().clip(0, 4).astype(int)


class Jackpot(gymnasium.Env):
    """One step. Action 0 pays 30. Action 1 pays 1,000 one time in ten, so it is the better. What is seen is noise."""

    action_space, observation_space = spaces.Discrete(2), spaces.Box(0, 1, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(2, np.float32), {}

    def step(self, action):
        reward = 1000.0 * (self.np_random.random() < 0.1) if action else 30.0
        return np.zeros(2, np.float32), reward, True, False, {}


gymnasium.register("Shop-v0", Shop, max_episode_steps=60)
gymnasium.register("Shops-v0", vector_entry_point=Shops, max_episode_steps=60)
gymnasium.register("Jackpot-v0", Jackpot)
