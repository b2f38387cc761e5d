"""ε-greedy exploration. In a share of episodes a random action is repeated, as in εz-greedy (Dabney et al. 2021)."""

import numpy as np

from rainbow.archive import State
from rainbow.digests import derive_seed
from rainbow.envs.spaces import Spaces
from rainbow.settings.config import Config

_MOST_STEPS = 64  # lengths are log-uniform, as no time scale is known. The paper's 1 / n² finds far goals less often


class Exploration:
    def __init__(self, config: Config, spaces: Spaces) -> None:
        self._layout, self._action_count, self._share = spaces.layout, spaces.action_count, config.repeat_share
        self._generator = np.random.default_rng(derive_seed(config.seed, "exploration"))
        self._repeats = np.zeros(config.num_envs, bool)  # whether each environment's episode is one of that share
        self._repeated, self._steps_left = np.zeros((2, config.num_envs), np.int64)

    def choose(self, greedy: np.ndarray, frames: np.ndarray, epsilon: float) -> np.ndarray:
        """The greedy actions, each replaced with chance ε by a random one that is allowed."""
        if not epsilon:
            return greedy
        allowed, explores = self._layout.allowed(frames[:, None]), self._generator.random(len(greedy)) < epsilon
        actions = np.where(explores, self._random_actions(allowed), greedy)
        if self._share:
            self._repeat(actions, explores, allowed)
        return actions

    def start_episodes(self, envs: np.ndarray) -> None:
        if self._share and len(envs):
            self._repeats[envs], self._steps_left[envs] = self._generator.random(len(envs)) < self._share, 0

    def state_dict(self) -> State:
        envs = np.flatnonzero(self._steps_left)
        return {
            "generator": self._generator.bit_generator.state,
            "repeating": np.flatnonzero(self._repeats).tolist(),
            "repeated": np.column_stack([envs, self._repeated[envs], self._steps_left[envs]]).tolist(),
        }

    def load_state_dict(self, state: State) -> None:
        self._generator.bit_generator.state = state["generator"]
        self._repeats[:], self._steps_left[:] = np.isin(np.arange(len(self._repeats)), state["repeating"]), 0
        for env, action, steps in state["repeated"]:
            self._repeated[env], self._steps_left[env] = action, steps

    def _random_actions(self, allowed: np.ndarray | None) -> np.ndarray:
        if allowed is None:
            return self._generator.integers(self._action_count, size=len(self._repeats))
        return np.where(allowed, self._generator.random(allowed.shape), -1).argmax(1)

    def _repeat(self, actions: np.ndarray, explores: np.ndarray, allowed: np.ndarray | None) -> None:
        """In place. A repeat ends early if its action is no longer allowed."""
        if allowed is not None:
            self._steps_left *= allowed[np.arange(len(actions)), self._repeated]
        goes_on = self._steps_left > 0
        np.copyto(actions, self._repeated, where=goes_on)
        self._steps_left -= goes_on
        if len(envs := (self._repeats & explores & ~goes_on).nonzero()[0]):
            lengths = ((_MOST_STEPS + 1) ** self._generator.random(len(envs))).astype(np.int64)
            self._repeated[envs], self._steps_left[envs] = actions[envs], lengths - 1
