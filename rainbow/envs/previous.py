"""For `--memory`: an environment whose frames begin with the action and the reward that led to them."""

from typing import Any

import numpy as np

from rainbow.envs.adapter import GymnasiumAdapter
from rainbow.envs.atari import AtariEnv


class WithPrevious:
    """Its frames are packed as `Layout.with_previous` says. An episode's first has zeros there."""

    def __init__(self, env: AtariEnv | GymnasiumAdapter, action_count: int) -> None:
        self._env, self._action_count, self.metadata = env, action_count, env.metadata
        self.render, self.close = env.render, env.close
        self.state_dict, self.load_state_dict = env.state_dict, env.load_state_dict

    def reset(self, *, seed: int | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        frame, info = self._env.reset(seed=seed)
        return with_previous(frame, None, 0.0, self._action_count), info

    def step(self, action: int) -> tuple[np.ndarray, Any, bool, bool, dict[str, Any]]:
        frame, reward, terminated, truncated, info = self._env.step(action)
        return with_previous(frame, action, reward, self._action_count), reward, terminated, truncated, info


def with_previous(frame: np.ndarray, action: int | None, reward: float, action_count: int) -> np.ndarray:
    previous = np.zeros(action_count + 1, np.float32)
    if action is not None:
        previous[action], previous[-1] = 1, reward
    return np.concatenate([previous.view(np.uint8), frame.reshape(-1).view(np.uint8)])
