"""Where environments come from: an Atari game, a Gymnasium id or a user's factory."""

import json
import math
import os
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from rainbow.envs.adapter import GymnasiumAdapter
from rainbow.envs.atari import AtariEnv
from rainbow.envs.bare import Made, RewardTally
from rainbow.envs.faults import users_code
from rainbow.envs.inspection import TRIAL_STEPS, inspect_env, keeping_global_generators
from rainbow.envs.making import check_is_env, count_parameter, make_registered
from rainbow.envs.previous import WithPrevious
from rainbow.envs.screens import FRAME_SHAPE
from rainbow.envs.spaces import Spaces
from rainbow.envs.stored_spaces import store_spaces
from rainbow.envs.vector import Copies, FirstCopy
from rainbow.errors import BadInput
from rainbow.layout import Layout
from rainbow.settings.config import EnvSettings, off_default
from rainbow.settings.needs import Task
from rainbow.settings.parts import FACTORY_PREFIX, blaming, import_function

Env = AtariEnv | GymnasiumAdapter | WithPrevious
EnvFactory = Callable[..., gymnasium.Env | VectorEnv]
_PATIENCE_SECONDS = 60


class Trained(Protocol):
    """A policy's header."""

    @property
    def layout(self) -> Layout: ...

    @property
    def spaces(self) -> str: ...

    @property
    def env(self) -> EnvSettings: ...


@dataclass(frozen=True)
class EnvSource:
    """What it has cached goes with it to other processes, which so neither inspect nor look up anything again."""

    settings: EnvSettings
    factory: EnvFactory | None = None
    unpooled_share: float = 0.0  # of Atari games; only training sets it
    trained: Trained | None = field(default=None, compare=False, repr=False)
    action_words: tuple[str, ...] = field(default=(), compare=False, repr=False)  # the user's, for a log's policy
    of_a_log: Spaces | None = field(default=None, compare=False, repr=False)  # where there is no environment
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
            env = GymnasiumAdapter(self._make_own(render), self.settings, self.own_spaces.layout)
        return env if self.settings.memory == "none" else WithPrevious(env, self.spaces.action_count)

    @cached_property
    def spaces(self) -> Spaces:
        own = self.own_spaces
        return (
            own if self.settings.memory == "none" else own._replace(layout=own.layout.with_previous(own.action_count))
        )

    @cached_property
    def own_spaces(self) -> Spaces:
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
        if self.settings.game:
            with closing(self._make_game()) as game:
                return Spaces(Layout.plain(FRAME_SHAPE), game.action_names)
        spaces = self.of_a_log or inspect_env(self._make_own, self.settings, layout)
        if spaces.vector_copies:
            return spaces._replace(vector_copies=0) if spaces.vector_copies == 1 and self._takes_a_count() else spaces
        return spaces._replace(has_vector_form=not self.of_a_log and self._has_vector_form(spaces))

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
        return 1 if self.settings.env and self.own_spaces.one_copy else wanted

    @property
    def task(self) -> Task:
        """Of a game, this is known without loading it."""
        if self.settings.game:
            return Task()
        return Task(self.own_spaces.layout.kinds, self.copies(2) > 1)

    def _make_game(self, render: bool = False) -> AtariEnv:
        try:
            mode = "rgb_array" if render else None
            rules = off_default(self.settings.rules)
            return AtariEnv(self.settings.game, **rules, unpooled_share=self.unpooled_share, render_mode=mode)
        except ValueError as error:
            raise BadInput(str(error)) from None

    def make_copies(self, count: int) -> Copies:
        """Its vector form."""
        env = self._make_bare(count, as_vector=True)
        if not isinstance(env, VectorEnv):
            raise BadInput(f"{self.settings.env} has no vector form; use --no-vector")
        if env.num_envs != count and not self.spaces.vector_copies:
            raise BadInput(f"{self.settings.env} was asked for {count} copies, and has {env.num_envs}")
        return Copies(env, self.settings)

    def _make_own(self, render: bool = False) -> Made:
        env = self._make_bare(1, render=render)
        if isinstance(env, VectorEnv):
            if self.settings.wrappers:
                raise BadInput("--wrappers are for a scalar environment; wrap a vector one in a factory")
            env = FirstCopy(env, self.settings)
        check_is_env(env, "the factory")
        bare = env
        if self.settings.wrappers:
            bare.step = RewardTally(bare)
        for name in self.settings.wrappers.split():
            with blaming("wrappers", name):
                env = import_function(name)(env)
                check_is_env(env, "it")
        return Made(env, bare)

    def _make_bare(self, count: int, as_vector: bool = False, render: bool = False) -> Any:
        os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")  # or pygame would swallow SIGTERM
        keywords = json.loads(self.settings.env_kwargs or "{}")
        if not self.factory:
            keywords |= {"render_mode": "rgb_array"} if render else {}
            return make_registered(self.settings, keywords, self.specs, count, as_vector)
        with users_code():
            return self.factory(**({"num_envs": count} if self._takes_a_count() else {}) | keywords)

    def usual_copies(self) -> int:
        """The default of a vector factory's `num_envs`, if that is above 1, or else 0."""
        parameter = self.factory and self.spaces.vector_copies == 0 and count_parameter(self.factory)
        return parameter.default if parameter and isinstance(parameter.default, int) and parameter.default > 1 else 0

    def _takes_a_count(self) -> bool:
        if "num_envs" in json.loads(self.settings.env_kwargs or "{}"):
            return False
        return not self.factory or count_parameter(self.factory) is not None

    def _has_vector_form(self, spaces: Spaces) -> bool:
        if self.factory or self.settings.wrappers:
            return False
        with suppress(Exception), closing(self._make_bare(1, as_vector=True)) as env:  # it may take other arguments
            return store_spaces(FirstCopy(env, self.settings)) == spaces.stored
        return False


def factory_name(factory: EnvFactory) -> str:
    """What stands for a factory in the `env` setting. Its identity tells it from others of that name."""
    return FACTORY_PREFIX + getattr(factory, "__name__", type(factory).__name__).strip("<>")


def _kept_layout(trained: Trained, found: Spaces) -> Layout | None:
    """The policy's, if the environment has the spaces of its training. A log and format version 1 give only sizes."""
    layout = trained.layout.without_previous(found.layout.is_dict)
    ours, theirs = ([(each.key, math.prod(each.shape)) for each in one.inputs] for one in (layout, found.layout))
    fits = trained.spaces == found.stored if trained.spaces and not trained.env.is_a_log else ours == theirs
    return layout if fits and layout.mask_size == found.layout.mask_size else None
