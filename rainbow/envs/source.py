"""Where environments come from: an Atari game, a Gymnasium id or a user's factory."""

import importlib
import json
import math
import os
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from rainbow.envs.adapter import GymnasiumAdapter
from rainbow.envs.atari import AtariEnv
from rainbow.envs.bare import Made, RewardTally
from rainbow.envs.faults import users_code
from rainbow.envs.inspection import TRIAL_STEPS, Spaces, inspect_env, keeping_global_generators
from rainbow.envs.previous import WithPrevious
from rainbow.envs.screens import FRAME_SHAPE
from rainbow.errors import BadInput
from rainbow.layout import Layout
from rainbow.settings.config import EnvSettings, off_default
from rainbow.settings.keywords import without_texts
from rainbow.settings.needs import Task
from rainbow.settings.parts import FACTORY_PREFIX, blaming, import_function

Env = AtariEnv | GymnasiumAdapter | WithPrevious
EnvFactory = Callable[..., gymnasium.Env]
_PATIENCE_SECONDS = 60


class Trained(Protocol):
    """A policy's header."""

    @property
    def layout(self) -> Layout: ...

    @property
    def spaces(self) -> str: ...


@dataclass(frozen=True)
class EnvSource:
    """What it has cached goes with it to other processes, which so neither inspect nor look up anything again."""

    settings: EnvSettings
    factory: EnvFactory | None = None
    trained: Trained | None = field(default=None, compare=False, repr=False)
    inspected: dict[tuple[EnvSettings, Layout | None], Spaces] = field(default_factory=dict, compare=False, repr=False)
    specs: dict[str, EnvSpec | str] = field(default_factory=dict, compare=False, repr=False)  # by id
    random_episodes: dict[EnvSettings, tuple[int, bool]] = field(default_factory=dict, compare=False, repr=False)

    def with_settings(self, settings: EnvSettings) -> "EnvSource":
        """A source that shares what this one has found out, so that no environment is tried out twice."""
        return replace(self, settings=settings)

    def as_read_by(self, policy: Trained | None) -> "EnvSource":
        """A network needs its observations read as in its training, even where a new run would choose otherwise."""
        return replace(self, trained=policy)

    def make(self, render: bool = False) -> Env:
        env: AtariEnv | GymnasiumAdapter
        if self.settings.game:
            env = self._make_game(render)
        else:
            env = GymnasiumAdapter(self._make_own(render), self.settings, self._own_spaces.layout)
        return env if self.settings.memory == "none" else WithPrevious(env, self.spaces.action_count)

    @cached_property
    def spaces(self) -> Spaces:
        own = self._own_spaces
        return (
            own if self.settings.memory == "none" else own._replace(layout=own.layout.with_previous(own.action_count))
        )

    @cached_property
    def _own_spaces(self) -> Spaces:
        """Without what `--memory` adds. That, and a cap which no trial reaches, make no difference to them."""
        cap = min(self.settings.max_episode_frames, TRIAL_STEPS + 1)
        key = replace(self.settings, memory="none", max_episode_frames=cap)

        def inspected(layout: Layout | None) -> Spaces:
            if (key, layout) not in self.inspected:
                self.inspected[key, layout] = self._inspect(layout)
            return self.inspected[key, layout]

        spaces = inspected(None)
        kept = self.trained and self.settings.env and _kept_layout(self.trained, spaces)
        return inspected(kept) if kept and kept != spaces.layout else spaces

    def _inspect(self, layout: Layout | None) -> Spaces:
        if not self.settings.game:
            return inspect_env(self._make_own, self.settings, layout)
        with closing(self._make_game()) as game:
            return Spaces(Layout.plain(FRAME_SHAPE), game.action_names)

    def random_episode(self, least_steps: int) -> tuple[int, bool]:
        """The steps of one episode of random play, and whether it ended by itself, before the cap.

        After `least_steps`, a slow environment is given up on.
        """
        if self.settings not in self.random_episodes:
            self.random_episodes[self.settings] = self._play_at_random(least_steps)
        return self.random_episodes[self.settings]

    def _play_at_random(self, least_steps: int) -> tuple[int, bool]:
        spaces, generator, started = self.spaces, np.random.default_rng(0), time.monotonic()
        with keeping_global_generators(), closing(self.make()) as env:
            frame, _ = env.reset(seed=0)
            for step in range(1, self.settings.max_episode_frames):
                action = spaces.layout.random_action(frame[None], spaces.action_count, generator)
                frame, _, terminated, truncated, _ = env.step(action)
                if terminated or truncated or (step >= least_steps and time.monotonic() - started > _PATIENCE_SECONDS):
                    return step, terminated or truncated
        return self.settings.max_episode_frames, False

    def copies(self, wanted: int) -> int:
        """How many of those can be open at once, in all processes together."""
        return 1 if self.settings.env and self._own_spaces.one_copy else wanted

    @property
    def task(self) -> Task:
        """Of a game, this is known without loading it."""
        if self.settings.game:
            return Task()
        return Task(self._own_spaces.layout.kinds, self.copies(2) > 1)

    def _make_game(self, render: bool = False) -> AtariEnv:
        try:
            mode = "rgb_array" if render else None
            return AtariEnv(self.settings.game, **off_default(self.settings.rules), render_mode=mode)
        except ValueError as error:
            raise BadInput(str(error)) from None

    def _make_own(self, render: bool = False) -> Made:
        os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")  # or pygame would swallow SIGTERM
        keywords = json.loads(self.settings.env_kwargs or "{}")
        if self.factory:
            with users_code():
                env = self.factory(**keywords)
        else:
            env = self._make_registered(keywords | ({"render_mode": "rgb_array"} if render else {}))
        _check_is_env(env, "the factory")
        bare = env
        if self.settings.wrappers:
            bare.step = RewardTally(bare)  # type: ignore[method-assign]
        for name in self.settings.wrappers.split():
            with blaming("wrappers", name):
                env = import_function(name)(env)
                _check_is_env(env, "it")
        return Made(env, bare)

    def _make_registered(self, keywords: dict[str, Any]) -> gymnasium.Env:
        env_id = self.settings.env
        if env_id.startswith(FACTORY_PREFIX):
            raise BadInput(
                f"{env_id} was made by a Python function; name a registered environment with --env (in Python: env=...)"
            )
        try:
            # The adapter checks every step, where Gymnasium's checker asserts on the first.
            env = gymnasium.make(self._spec(), **{"disable_env_checker": True} | keywords)
        except (gymnasium.error.Error, ImportError, KeyError, ValueError, TypeError) as error:
            cause = without_texts(str(error), self.settings.env_kwargs)
            raise BadInput(f"cannot make the environment {env_id!r}: {cause}") from None
        shows_screens = len(env.observation_space.shape or ()) > 1  # and not the console's RAM
        if type(env.unwrapped).__module__.startswith("ale_py") and shows_screens:
            raise BadInput(f"{env_id} is an Atari game: use --game, which gives it the standard preprocessing")
        return env

    def _spec(self) -> EnvSpec | str:
        """Another process would not know an id that the user's script has registered."""
        env_id = self.settings.env
        if env_id.startswith("MinAtar/") and env_id not in gymnasium.registry:
            importlib.import_module("minatar.gym").register_envs()  # importing it is not enough
        return self.specs.setdefault(env_id, gymnasium.registry.get(env_id, env_id))


def factory_name(factory: EnvFactory) -> str:
    """What stands for a factory in the `env` setting. Its identity tells it from others of that name."""
    return FACTORY_PREFIX + getattr(factory, "__name__", type(factory).__name__).strip("<>")


def _kept_layout(trained: Trained, found: Spaces) -> Layout | None:
    """The policy's, if the environment has the spaces that it was trained on. Format version 1 stored only sizes."""
    layout = trained.layout.without_previous(found.layout.is_dict)
    ours, theirs = ([(each.key, math.prod(each.shape)) for each in one.inputs] for one in (layout, found.layout))
    fits = trained.spaces == found.stored if trained.spaces else ours == theirs
    return layout if fits and layout.mask_size == found.layout.mask_size else None


def _check_is_env(env: object, maker: str) -> None:
    if not isinstance(env, gymnasium.Env):
        is_old = any(each.__module__.split(".")[0] == "gym" for each in type(env).__mro__)
        remedy = ", which is of the old Gym; Shimmy converts it" if is_old else ""
        raise BadInput(f"{maker} must return a gymnasium.Env, not a {type(env).__name__}{remedy}")
