"""For `--memory`: frames that begin with the action and the reward that led to them."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rainbow.envs.adapter import GymnasiumAdapter
from rainbow.envs.atari import AtariEnv

NO_ACTION = -1  # before an episode's first frame


class WithPrevious:
    def __init__(self, env: AtariEnv | GymnasiumAdapter, action_count: int) -> None:
        self._env, self._action_count, self.metadata = env, action_count, env.metadata
        self.render, self.close = env.render, env.close
        self.state_dict, self.load_state_dict = env.state_dict, env.load_state_dict

    def reset(self, *, seed: int | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        frame, info = self._env.reset(seed=seed)
        return with_previous(frame[None], [NO_ACTION], [0.0], self._action_count)[0], info

    def step(self, action: int) -> tuple[np.ndarray, Any, bool, bool, dict[str, Any]]:
        frame, reward, *rest = self._env.step(action)
        return with_previous(frame[None], [action], [reward], self._action_count)[0], reward, *rest  # type: ignore[return-value]


def with_previous(frames: np.ndarray, actions: ArrayLike, rewards: ArrayLike, action_count: int) -> np.ndarray:
    """A batch of frames, packed as `Layout.with_previous` says. An episode's first has zeros there."""
    previous = (np.asarray(actions)[:, None] == np.arange(action_count + 1)).astype(np.float32)
    previous[:, -1] = np.where(np.equal(actions, NO_ACTION), 0, rewards)
    return np.concatenate([previous.view(np.uint8), frames.reshape(len(frames), -1).view(np.uint8)], 1)
