"""Keeps the beginning of an episode in the replay, however long episodes grow.

The replay holds capacity / num_envs steps of each environment. Once every episode is longer, it holds no beginning,
and the network forgets how to play one. So in one environment of eight, an episode is cut off at that length.
"""

import numpy as np

from rainbow.archive import State
from rainbow.envs.stacks import have_ended
from rainbow.settings.config import Config

_ONE_IN = 8


class Restarts:
    def __init__(self, config: Config) -> None:
        self._held_steps = config.replay_capacity // config.num_envs
        self._may_cut = np.arange(config.num_envs) % _ONE_IN == 0
        self._may_cut &= config.num_envs > 1  # some episodes must stay whole
        self._episode_steps = np.zeros(config.num_envs, np.int64)
        # An environment that has been cut ends only its short episodes, which would lower the mean score.
        self.is_scored = np.ones(config.num_envs, bool)

    def cuts(self) -> np.ndarray:
        """bool [num_envs]: where the next step is its episode's last, as the replay has no room for the whole of it."""
        return self._may_cut & (self._episode_steps >= self._held_steps)

    def observe(self, outcomes: np.ndarray) -> None:
        self.is_scored &= ~outcomes["cut"]
        self._episode_steps += 1
        self._episode_steps[have_ended(outcomes)] = 0

    def start_episodes(self) -> None:
        self._episode_steps[:] = 0

    def state_dict(self) -> State:
        return {"episode_steps": self._episode_steps, "is_scored": self.is_scored}

    def load_state_dict(self, state: State) -> None:
        self._episode_steps[:], self.is_scored[:] = state["episode_steps"], state["is_scored"]
