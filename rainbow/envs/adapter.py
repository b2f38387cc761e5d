"""Any Gymnasium environment with discrete actions, made to look like the Atari one."""

import zlib
from typing import Any

import numpy as np
from gymnasium import spaces

from rainbow.envs.bare import Made, RewardTally
from rainbow.envs.faults import users_code
from rainbow.envs.observations import MASK, Misfit, find_mask, to_frame, to_mask, to_reward
from rainbow.errors import EnvFault
from rainbow.layout import Layout
from rainbow.settings.config import EnvSettings

OLD_INTERFACE = (
    "as the old Gym interface does; reset(seed=...) must give (observation, info), and step "
    "(observation, reward, terminated, truncated, info); Shimmy converts an old environment"
)


def unpack(result: Any, length: int) -> tuple:
    """What `reset` or `step` returned."""
    if not (isinstance(result, tuple | list) and len(result) == length and isinstance(result[-1], dict)):
        raise Misfit(f"something other than {length} values that end in a dict, {OLD_INTERFACE}")
    return tuple(result)


class GymnasiumAdapter:
    """Observations become frames as `layout` says, and actions count from 0. All that is returned is checked.

    Environments have no common way to save themselves, so each episode gets a seed of its own, and is restored
    by playing its actions again. A step's `info` has `bare_reward`, which is what counts toward the score.
    """

    def __init__(self, made: Made, settings: EnvSettings, layout: Layout) -> None:
        env, bare = made
        self._tally = bare.step if isinstance(bare.step, RewardTally) else None
        assert isinstance(env.action_space, spaces.Discrete)
        self.env, self.metadata = env, env.metadata
        self._settings, self._layout, self._space = settings, layout, env.observation_space
        self._first_action, self.action_count = int(env.action_space.start), int(env.action_space.n)
        self._generator = np.random.default_rng(0)
        self._reward_checksum: int
        self._start_episode_record(0)

    def reset(self, *, seed: int | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        if seed is not None:
            self._generator = np.random.default_rng(seed)
        return self._begin(int(self._generator.integers(2**31))), {"life_lost": False, "episode_frames": 0}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._played.append(action)
        with users_code():
            result = self.env.step(self._first_action + action)
        try:
            observation, reward, terminated, truncated, info = unpack(result, 5)
            truncated = not terminated and (truncated or len(self._played) >= self._settings.max_episode_frames)
            frame, reward = self._observe(observation, info, has_ended=terminated or truncated), to_reward(reward)
        except Misfit as misfit:
            raise self._fault(f"step {len(self._played)}", misfit) from None
        self._reward_checksum = zlib.crc32(np.float64(reward).tobytes(), self._reward_checksum)
        bare_reward = self._tally.take(reward) if self._tally else reward
        info = {"life_lost": False, "episode_frames": len(self._played), "bare_reward": bare_reward}
        return frame, reward, bool(terminated), bool(truncated), info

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
        with users_code():
            result = self.env.reset(seed=episode_seed)
        try:
            return self._observe(*unpack(result, 2))
        except Misfit as misfit:
            raise self._fault("the reset", misfit) from None

    def _start_episode_record(self, episode_seed: int) -> None:
        self._episode_seed = episode_seed
        self._played: list[int] = []
        self._checksum = 0
        self._reward_checksum = 0

    def _observe(self, observation: Any, info: dict[str, Any], has_ended: bool = False) -> np.ndarray:
        frame = to_frame(self._layout, self._space, observation, self._mask(find_mask(observation, info), has_ended))
        self._checksum = zlib.crc32(frame.tobytes(), self._checksum)
        return frame

    def _mask(self, given: Any, has_ended: bool) -> np.ndarray | bool:
        if not self._layout.mask_size:
            if given is not None and self._settings.observation != "basic":
                raise Misfit(f"an {MASK}, though it gave none at first; give one from every reset too")
            return True
        if has_ended and (given is None or not np.any(given)):  # nothing is played from here
            return True
        mask = to_mask(given, self._layout.mask_size)
        if not mask.any():
            raise Misfit(f"an {MASK} that allows nothing; allow an action, or end the episode")
        return mask

    def _fault(self, moment: str, misfit: Misfit) -> EnvFault:
        return EnvFault(
            f"at {moment} of the episode with seed {self._episode_seed}, {self._settings.env} gave {misfit}"
        )
