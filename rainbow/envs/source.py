"""Where environments come from: an Atari game, a Gymnasium id or a user's factory."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import gymnasium
import numpy as np

from rainbow.envs.adapter import GymnasiumAdapter
from rainbow.envs.atari import AtariEnv
from rainbow.errors import BadInput
from rainbow.settings.config import EnvSettings, off_default

Env = AtariEnv | GymnasiumAdapter
EnvFactory = Callable[[], gymnasium.Env]
_FACTORY_PREFIX = "factory/"


class Spaces(NamedTuple):
    frame_shape: tuple[int, ...]
    frame_dtype: np.dtype
    action_names: list[str]

    @property
    def action_count(self) -> int:
        return len(self.action_names)


@dataclass(frozen=True)
class EnvSource:
    settings: EnvSettings
    factory: EnvFactory | None = None

    def make(self, render: bool = False) -> Env:
        rendering: dict = {"render_mode": "rgb_array"} if render else {}
        if self.settings.game:
            return AtariEnv(self.settings.game, **off_default(self.settings.rules), **rendering)
        env = self.factory() if self.factory else _make_registered(self.settings.env, rendering)
        if not isinstance(env, gymnasium.Env):
            raise BadInput(f"the factory must return a gymnasium.Env, not a {type(env).__name__}")
        return GymnasiumAdapter(env, self.settings.max_episode_frames)

    @cached_property
    def spaces(self) -> Spaces:
        env = self.make()
        env.close()
        space = env.observation_space
        return Spaces(tuple(space.shape or ()), np.dtype(space.dtype), env.action_names)


def factory_name(factory: EnvFactory) -> str:
    """What stands for a factory in the `env` setting."""
    return _FACTORY_PREFIX + getattr(factory, "__name__", type(factory).__name__).strip("<>")


def _make_registered(env_id: str, options: dict) -> gymnasium.Env:
    if env_id.startswith(_FACTORY_PREFIX):
        raise BadInput(
            f"{env_id} was made by a Python function; name a registered environment with --env (in Python: env=...)"
        )
    try:
        env = gymnasium.make(env_id, **options)
    except (gymnasium.error.Error, ImportError, ValueError, TypeError) as error:
        raise BadInput(f"cannot make the environment {env_id!r}: {error}") from error
    if type(env.unwrapped).__module__.startswith("ale_py"):
        raise BadInput(f"{env_id} is an Atari game: use --game, which gives it the standard preprocessing")
    return env
