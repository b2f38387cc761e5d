"""Any Gymnasium environment with discrete actions, made to look like the Atari one."""

import zlib
from typing import Any

import cv2
import gymnasium
import numpy as np
from gymnasium import spaces

from rainbow.envs.atari import FRAME_SHAPE
from rainbow.errors import BadInput, RunFailure


class GymnasiumAdapter(gymnasium.Env[np.ndarray, int]):
    """Images become uint8 [84, 84] grey frames and everything else a float32 vector. Actions count from 0.

    Environments have no common way to save themselves, so each episode gets a seed of its own, and is restored
    by playing its actions again.
    """

    def __init__(self, env: gymnasium.Env, max_episode_frames: int) -> None:
        if not isinstance(env.action_space, spaces.Discrete):
            raise BadInput(f"Rainbow needs Discrete actions, but this environment has {_brief(env.action_space)}")
        self._env = env
        self._first_action = int(env.action_space.start)
        self._max_episode_frames = max_episode_frames
        self._is_image = _is_image(env.observation_space)
        if self._is_image:
            self.observation_space = spaces.Box(0, 255, FRAME_SHAPE, np.uint8)
        elif _is_vector(env.observation_space):
            self.observation_space = spaces.Box(-np.inf, np.inf, (spaces.flatdim(env.observation_space),), np.float32)
        else:
            raise BadInput(
                f"observations must be vectors, discrete values or uint8 images with 1 or 3 channels, "
                f"but this environment has {_brief(env.observation_space)}; wrap it to give one of those"
            )
        self.action_space = spaces.Discrete(int(env.action_space.n))  # type: ignore[assignment]
        self.action_names = [str(self._first_action + index) for index in range(env.action_space.n)]
        self.metadata = env.metadata
        self._start_episode_record(0)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        return self._begin(int(self.np_random.integers(2**31))), {"life_lost": False, "episode_frames": 0}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, _ = self._env.step(self._first_action + action)
        if not np.isfinite(float(reward)):
            raise RunFailure(f"the environment gave the reward {reward}")
        self._played.append(action)
        truncated = not terminated and (truncated or len(self._played) >= self._max_episode_frames)
        info = {"life_lost": False, "episode_frames": len(self._played)}
        return self._observe(observation), float(reward), bool(terminated), bool(truncated), info

    def render(self) -> Any:
        return self._env.render()

    def close(self) -> None:
        self._env.close()

    def state_dict(self) -> dict[str, Any]:
        return {
            "generator": self.np_random.bit_generator.state,
            "episode_seed": self._episode_seed,
            "played": np.array(self._played, np.int32),
            "checksum": self._checksum,
        }

    def load_state_dict(self, state: dict[str, Any]) -> str | None:
        """Continue the saved episode, or return the reason why that is not possible."""
        self.np_random.bit_generator.state = state["generator"]
        self._begin(state["episode_seed"])
        ended = any(any(self.step(action)[2:4]) for action in state["played"].tolist())
        if ended or self._checksum != state["checksum"]:
            return "the environment cannot be saved, as the same seed and actions do not repeat an episode"
        return None

    def _begin(self, episode_seed: int) -> np.ndarray:
        self._start_episode_record(episode_seed)
        return self._observe(self._env.reset(seed=episode_seed)[0])

    def _start_episode_record(self, episode_seed: int) -> None:
        self._episode_seed = episode_seed
        self._played: list[int] = []
        self._checksum = 0

    def _observe(self, observation: Any) -> np.ndarray:
        if self._is_image:
            frame = _to_grey_frame(np.asarray(observation, np.uint8))
        else:
            frame = np.asarray(spaces.flatten(self._env.observation_space, observation), np.float32)
        self._checksum = zlib.crc32(frame.tobytes(), self._checksum)
        return frame


def _is_image(space: spaces.Space) -> bool:
    if not isinstance(space, spaces.Box) or space.dtype != np.uint8:
        return False
    return len(space.shape) == 2 or (len(space.shape) == 3 and bool({space.shape[0], space.shape[2]} & {1, 3}))


def _is_vector(space: spaces.Space) -> bool:
    if isinstance(space, spaces.Tuple):
        return all(_is_vector(part) and not _is_image(part) for part in space.spaces)
    if isinstance(space, spaces.Box):
        return len(space.shape) <= 2
    return isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary)


def _to_grey_frame(image: np.ndarray) -> np.ndarray:
    if image.ndim == 3:
        image = np.ascontiguousarray(image if image.shape[2] in (1, 3) else image.transpose(1, 2, 0))
        image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.shape[2] == 3 else image[:, :, 0]
    return cv2.resize(image, FRAME_SHAPE, interpolation=cv2.INTER_AREA)


def _brief(space: spaces.Space) -> str:
    return type(space).__name__ + (f" of shape {space.shape} and type {space.dtype}" if space.shape else "")
