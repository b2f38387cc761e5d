"""The environment beneath `--wrappers`, whose rewards are the score."""

from typing import Any, NamedTuple

import gymnasium

from rainbow.envs.observations import to_reward
from rainbow.errors import Misfit


class Made(NamedTuple):
    env: gymnasium.Env
    bare: gymnasium.Env  # `env` itself, if there are no wrappers


class RewardTally:
    """Takes the place of an environment's `step`. A wrapper would hide its attributes from the user's wrappers."""

    def __init__(self, env: gymnasium.Env) -> None:
        self._step = env.step
        self._total: float | None = 0.0

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        result = self._step(*arguments, **keywords)
        try:
            self._total = (self._total or 0.0) + to_reward(result[1])
        except Misfit:
            self._total = None
        return result

    def take(self, wrapped_reward: float) -> float:
        """The sum since the last call. Rewards that are not single numbers are left to the wrappers to sum up."""
        total, self._total = self._total, 0.0
        return wrapped_reward if total is None else total
