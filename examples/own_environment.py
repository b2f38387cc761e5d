"""An environment of your own: walk to the goal on a small board, where a mask rules out the moves that leave it."""

import gymnasium
import numpy as np

import rainbow

MOVES = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])


class Walk(gymnasium.Env):
    action_space = gymnasium.spaces.Discrete(4)
    observation_space = gymnasium.spaces.Box(0, 1, (2, 4, 4), bool)  # a plane for the walker, and one for the goal

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.walker, self.goal = self.np_random.choice(list(np.ndindex(4, 4)), 2, replace=False)
        return self.observe()

    def step(self, action):
        self.walker = self.walker + MOVES[action]
        arrived = bool((self.walker == self.goal).all())
        board, info = self.observe()
        return board, float(arrived), arrived, False, info

    def observe(self):
        board = np.zeros((2, 4, 4), bool)
        board[0, *self.walker] = board[1, *self.goal] = True
        targets = self.walker + MOVES
        return board, {"action_mask": ((targets >= 0) & (targets < 4)).all(axis=1)}


def main(steps=30_000):
    result = rainbow.train(env=Walk, steps=steps, max_episode_frames=8)
    print("share of the walks that arrive within 8 steps:", result.evaluation["mean"])


if __name__ == "__main__":
    main()
