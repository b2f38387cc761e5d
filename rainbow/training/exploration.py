"""ε-greedy exploration. In a share of episodes a random action is repeated, as in εz-greedy (Dabney et al. 2021)."""

import numpy as np

from rainbow.archive import State
from rainbow.digests import derive_seed
from rainbow.envs.inspection import Spaces
from rainbow.settings.config import Config

_MOST_STEPS = 64  # lengths are log-uniform, as no time scale is known. The paper's 1 / n² finds far goals less often


class Exploration:
    def __init__(self, config: Config, spaces: Spaces) -> None:
        self._layout, self._action_count, self._share = spaces.layout, spaces.action_count, config.repeat_share
        self._generator = np.random.default_rng(derive_seed(config.seed, "exploration"))
        self._repeats = [False] * config.num_envs  # whether each environment's episode is one of that share
        self._repeated: dict[int, tuple[int, int]] = {}  # environment → its action, and the steps left of it

    def choose(self, greedy: np.ndarray, frames: np.ndarray, epsilon: float) -> np.ndarray:
        """The greedy actions, each replaced with chance ε by a random one that is allowed."""
        if not epsilon:
            return greedy
        allowed, explores = self._layout.allowed(frames[:, None]), self._generator.random(len(greedy)) < epsilon
        actions = np.where(explores, self._random_actions(allowed), greedy)
        if self._share:
            self._repeat(actions, explores, allowed)
        return actions

    def start_episodes(self, envs: list[int]) -> None:
        for env in envs if self._share else []:
            self._repeats[env] = self._generator.random() < self._share
            self._repeated.pop(env, None)

    def state_dict(self) -> State:
        return {
            "generator": self._generator.bit_generator.state,
            "repeating": [env for env, repeats in enumerate(self._repeats) if repeats],
            "repeated": [[env, *each] for env, each in self._repeated.items()],
        }

    def load_state_dict(self, state: State) -> None:
        self._generator.bit_generator.state = state["generator"]
        self._repeats = [env in state["repeating"] for env in range(len(self._repeats))]
        self._repeated = {env: (action, steps) for env, action, steps in state["repeated"]}

    def _random_actions(self, allowed: np.ndarray | None) -> np.ndarray:
        if allowed is None:
            return self._generator.integers(self._action_count, size=len(self._repeats))
        return np.where(allowed, self._generator.random(allowed.shape), -1).argmax(1)

    def _repeat(self, actions: np.ndarray, explores: np.ndarray, allowed: np.ndarray | None) -> None:
        """In place. A repeat ends early if its action is no longer allowed."""
        for env, repeats in enumerate(self._repeats):
            action, steps = self._repeated.pop(env, (0, 0))
            if steps and (allowed is None or allowed[env, action]):
                actions[env], self._repeated[env] = action, (action, steps - 1)
            elif repeats and explores[env]:
                self._repeated[env] = int(actions[env]), int((_MOST_STEPS + 1) ** self._generator.random()) - 1
