"""Keeps the beginning of an episode in the replay, however long episodes grow.

The replay holds capacity / num_envs steps of each environment. Once every episode is longer, it holds no beginning,
and the network forgets how to play one. So in one environment of eight, an episode is cut off at that length.
Half of those cut sooner as more of the other episodes outgrow the replay, to make up for the lost beginnings.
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
        self._cuts_sooner = np.arange(config.num_envs) % (2 * _ONE_IN) == 0
        self._episode_steps = np.zeros(config.num_envs, np.int64)
        # An environment that has been cut ends only its short episodes, which would lower the mean score.
        self.is_scored = np.ones(config.num_envs, bool)

    def cuts(self) -> np.ndarray:
        """bool [num_envs]: where the next step is its episode's last."""
        steps, held = self._episode_steps, self._held_steps
        if steps.max() < held:
            return np.zeros(len(steps), bool)
        cutting, outgrown = self._may_cut.sum(), np.count_nonzero(steps > held)
        return self._may_cut & (steps >= np.where(self._cuts_sooner, held * cutting / max(1, cutting + outgrown), held))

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
