"""One seat of a PettingZoo game as a Gymnasium environment. The other plays at random. It needs `pettingzoo`."""

import gymnasium
import numpy as np
import pettingzoo

import rainbow


class OneSeat(gymnasium.Env):
    def __init__(self, seat="player_1"):
        self.game, self.seat = pettingzoo.make("aec", "classic/tictactoe-v3"), seat
        self.observation_space, self.action_space = self.game.observation_space(seat), self.game.action_space(seat)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.game.reset(seed=seed)
        return self.play_the_others()[0], {}

    def step(self, action):
        self.game.step(action)
        return self.play_the_others()

    def play_the_others(self):
        while self.game.agent_selection != self.seat:
            observation, _, terminated, truncated, _ = self.game.last()
            allowed = np.flatnonzero(observation["action_mask"])
            self.game.step(None if terminated or truncated else self.np_random.choice(allowed))
        return self.game.last()


def main(steps=50_000):
    print("mean score:", rainbow.train(env=OneSeat, steps=steps).evaluation["mean"])


if __name__ == "__main__":
    main()
