"""Any Gymnasium environment with discrete actions, made to look like the Atari one."""

import zlib
from typing import Any

import numpy as np

from rainbow.envs import meter
from rainbow.envs.actions import Actions
from rainbow.envs.bare import Made, RewardTally
from rainbow.envs.faults import users_code
from rainbow.envs.masks import allowed_actions, mask_finder, mask_method
from rainbow.envs.observations import MASK, FrameMaker, to_reward, unpack
from rainbow.envs.vector import FirstCopy
from rainbow.errors import EnvFault, Misfit
from rainbow.layout import Layout
from rainbow.settings.config import EnvSettings


class GymnasiumAdapter:
    """Observations become frames as `layout` says, and actions count from 0. All that is returned is checked.

    Environments have no common way to save themselves, so each episode gets a seed of its own, and is restored
    by playing its actions again. A step's `info` has `bare_reward`, which is what counts toward the score, and the
    environment's `own` info.
    """

    def __init__(self, made: Made, settings: EnvSettings, layout: Layout) -> None:
        env, bare = made
        self._tally = bare.step if isinstance(bare.step, RewardTally) else None
        self.env, self.metadata = env, env.metadata
        self._settings, self._layout, self._actions = settings, layout, Actions(env.action_space)
        self.action_count = self._actions.count
        self._to_frame = FrameMaker(layout, env.observation_space)
        self._find_mask = mask_finder(env.observation_space, mask_method(env), self._actions, settings)
        self._generator = np.random.default_rng(0)
        self._reward_checksum: int
        self._start_episode_record(0)

    def reset(self, *, seed: int | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        if seed is not None:
            self._generator = np.random.default_rng(seed)
        return self._begin(int(self._generator.integers(2**31))), {"life_lost": False, "episode_frames": 0}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._played.append(action)
        meter.add(not isinstance(self.env, FirstCopy))  # which counts all its copies
        try:
            with users_code():
                result = self.env.step(self._actions.own(action))
            observation, reward, terminated, truncated, info = unpack(result, 5)
            truncated = not terminated and (truncated or len(self._played) >= self._settings.max_episode_frames)
            frame, reward = self._observe(observation, info, has_ended=terminated or truncated), to_reward(reward)
        except Misfit as misfit:
            raise self._fault(f"step {len(self._played)}", misfit) from None
        self._reward_checksum = zlib.crc32(np.float64(reward).tobytes(), self._reward_checksum)
        bare_reward = self._tally.take(reward) if self._tally else reward
        info = {"life_lost": False, "episode_frames": len(self._played), "bare_reward": bare_reward, "own": info}
        return frame, reward, bool(terminated), bool(truncated), info

    def values(self) -> dict[str | None, np.ndarray]:
        """Of the newest observation."""
        return self._to_frame.values(self.observation)

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def state_dict(self) -> dict[str, Any]:
        return {
            "generator": self._generator.bit_generator.state,
            "episode_seed": self._episode_seed,
            "played": np.array(self._played, np.int32),
            "checksum": self._checksum,
            "reward_checksum": self._reward_checksum,
        }

    def load_state_dict(self, state: dict[str, Any]) -> str | None:
        """Continue the saved episode, or return the reason why that is not possible."""
        self._generator.bit_generator.state = state["generator"]
        frame = self._begin(state["episode_seed"])
        for action in state["played"].tolist():
            if self._layout.mask_size and not self._layout.allowed(frame[None])[action]:
                break
            frame, _, terminated, truncated, _ = self.step(action)
            if terminated or truncated:
                break
        else:
            if state["checksum"] == self._checksum and state["reward_checksum"] in (self._reward_checksum, None):
                return None
        return "the environment cannot be saved, as the same seed and actions do not repeat an episode"

    def _begin(self, episode_seed: int) -> np.ndarray:
        self._start_episode_record(episode_seed)
        if self._tally:
            self._tally.take(0.0)  # left by a step that failed
        try:
            with users_code():
                result = self.env.reset(seed=episode_seed)
            return self._observe(*unpack(result, 2))
        except Misfit as misfit:
            raise self._fault("the reset", misfit) from None

    def _start_episode_record(self, episode_seed: int) -> None:
        self._episode_seed = episode_seed
        self._played: list[int] = []
        self._checksum = 0
        self._reward_checksum = 0

    def _observe(self, observation: Any, info: dict[str, Any], has_ended: bool = False) -> np.ndarray:
        frame = self._to_frame(observation, self._mask(self._find_mask(observation, info), has_ended))
        self.observation = observation  # as it was given
        self._checksum = zlib.crc32(frame.tobytes(), self._checksum)
        return frame

    def _mask(self, given: Any, has_ended: bool) -> np.ndarray | bool:
        if not self._layout.mask_size:
            if given is not None and self._settings.observation != "basic":
                raise Misfit(f"an {MASK}, though it gave none at first; give one from every reset too")
            return True
        if has_ended and (given is None or not self._actions.to_mask(given).any()):  # nothing is played from here
            return True
        return allowed_actions(self._actions, given)

    def _fault(self, moment: str, misfit: Misfit) -> EnvFault:
        return EnvFault(
            f"at {moment} of the episode with seed {self._episode_seed}, {self._settings.env} gave {misfit}"
        )
