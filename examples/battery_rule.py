"""A rule of thumb for battery.py. `python -m examples.battery_rule` logs half a year of it, in log.csv."""

import gymnasium
import numpy as np

from examples.battery import BUY, IDLE, SELL


def rule(observation):
    charge, price, sin, cos = observation
    hour = round(np.arctan2(sin, cos) * 12 / np.pi) % 24
    if charge < 4 and (1 <= hour <= 4 or price < 30):
        return BUY
    return SELL if charge > 0 and (17 <= hour <= 20 or price > 90) else IDLE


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
