"""A simulator and a rule of thumb, for docs/own-data.md. `python examples/battery.py` logs half a year of the rule."""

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


def rule(observation):
    charge, price, sin, cos = observation
    hour = round(np.arctan2(sin, cos) * 12 / np.pi) % 24
    if charge < 4 and (1 <= hour <= 4 or price < 30):
        return BUY
    return SELL if charge > 0 and (17 <= hour <= 20 or price > 90) else IDLE


gymnasium.register("Battery-v0", Battery, max_episode_steps=168)


def main(path="log.csv", weeks=26, share_at_random=0.0):
    env, generator = gymnasium.make("Battery-v0"), np.random.default_rng(0)
    with open(path, "w") as log:  # noqa: PTH123
        print("episode,charge,price,sin,cos,action,reward", file=log)
        for week in range(weeks):
            observation, is_over = env.reset(seed=1000 + week)[0], False
            while not is_over:
                seen, action = observation, rule(observation)
                action = generator.integers(3) if generator.random() < share_at_random else action
                observation, reward, _, is_over, _ = env.step(action)
                print(week, *seen, action, reward, sep=",", file=log)


if __name__ == "__main__":
    main()
