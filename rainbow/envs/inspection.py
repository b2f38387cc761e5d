"""Trying a user's environment out before a run: how to read it, what tells it from others, and what is amiss."""

import copy
import inspect
import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence

from rainbow.envs.adapter import OLD_INTERFACE, GymnasiumAdapter, unpack
from rainbow.envs.faults import users_code
from rainbow.envs.frames import Misfit, find_mask
from rainbow.envs.identity import Identity, describe
from rainbow.envs.reading import brief, choose_layout, first_release_layout, is_text, layers
from rainbow.errors import BadInput, EnvFault, EnvRaised
from rainbow.layout import Layout
from rainbow.settings.config import EnvSettings

_STEPS, _EPISODES = 64, 16  # of each trial, at most
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


class Spaces(NamedTuple):
    layout: Layout
    action_names: list[str]
    identity: Identity | None = None  # a game's name is enough
    left_out: tuple[str, ...] = ()  # keys of the observations
    warnings: tuple[str, ...] = ()

    @property
    def action_count(self) -> int:
        return len(self.action_names)

    @property
    def frame_shape(self) -> tuple[int, ...]:
        return self.layout.frame_shape

    @property
    def frame_dtype(self) -> np.dtype:
        return self.layout.frame_dtype


class _Trial(NamedTuple):
    frames: list[bytes]
    rewards: list[float]
    frame_total: float


def inspect_env(make: Callable[[], gymnasium.Env], settings: EnvSettings, first_release: bool) -> Spaces:
    """With `first_release`, it is read as that release did, and nothing is refused that it trained on."""
    with ExitStack() as resources:
        resources.enter_context(_keeping_global_generators())
        envs = []
        for _ in range(3):
            _seed_global_generators()
            envs.append(make())
        if envs[0].unwrapped is envs[1].unwrapped:
            raise BadInput(
                f"{settings.env} returns the same environment every time, which training and evaluation would both "
                "step; make a new one in each call, as in lambda: MyEnv()"
            )
        for env in envs:
            resources.enter_context(closing(env))
        try:
            return _inspect(envs, settings, first_release)
        except EnvFault as fault:
            raise BadInput(str(fault)) from None
        except (EnvRaised, Misfit) as error:
            if isinstance(error, Misfit) or _has_old_interface(envs[0].unwrapped):
                raise BadInput(f"{settings.env} answers {OLD_INTERFACE}") from None
            raise


def _inspect(envs: list[gymnasium.Env], settings: EnvSettings, first_release: bool) -> Spaces:
    env, twin, _ = envs
    actions, space = env.action_space, env.observation_space
    if not isinstance(actions, spaces.Discrete):
        raise BadInput(f"Rainbow needs Discrete actions, but this environment has {brief(actions)}")
    facts = [describe(each) for each in (env, twin)]
    identity = {name: value for name, value in facts[0].items() if facts[1].get(name) == value}
    with users_code():
        opening, *_ = [each.reset(seed=0) for each in envs]
    if first_release:
        layout = first_release_layout(space)
    else:
        layout = choose_layout(env, settings, 0 if find_mask(*unpack(opening, 2)) is None else int(actions.n))

    used, fresh, other = (GymnasiumAdapter(each, settings, layout, ignores_masks=first_release) for each in envs)
    play = partial(_play, layout=layout, action_count=int(actions.n))
    first = play(used, seed=0)
    draws_globally = _global_generators_moved()
    repeats = play(fresh, seed=0) == first
    # One that has nothing random in it also plays alike under every seed, but does so again.
    goes_its_own_way = play(other, seed=1) == first and play(used, seed=0) != first
    if repeats:
        identity |= {"reward in a trial": float(sum(first.rewards)), "sum of a trial's frames": first.frame_total}

    warnings = []
    if culprit := _wrapper_with_statistics(env, twin if repeats else None):
        warnings.append(
            f"{culprit} keeps running statistics, which evaluation and a saved policy would lack, so their scores "
            "would be wrong; remove it, or scale by fixed numbers, as RescaleObservation and TransformReward do"
        )
        if not first_release:
            raise BadInput(warnings[0])
    remedy = "call super().reset(seed=seed), and draw from self.np_random"
    if draws_globally:
        warnings.append(f"{settings.env} uses a global random generator, so its runs may not repeat; {remedy}")
    elif not repeats:
        warnings.append(f"{settings.env} ignores its seed, so its runs will not repeat; {remedy}")
    elif goes_its_own_way:
        warnings.append(f"{settings.env} ignores its seed, so evaluation plays the same games many times; {remedy}")

    names = [str(actions.start + index) for index in range(actions.n)]
    left_out = [str(key) for key, each in space.items() if is_text(each)] if isinstance(space, spaces.Dict) else []
    return Spaces(layout, names, identity, tuple(left_out), tuple(warnings))


def _play(env: GymnasiumAdapter, seed: int, layout: Layout, action_count: int) -> _Trial:
    """The same random actions, whatever the seed."""
    _seed_global_generators()
    generator, episodes = np.random.default_rng(0), 0
    frames = [env.reset(seed=seed)[0].copy()]
    rewards: list[float] = []
    while len(rewards) < _STEPS and episodes < _EPISODES:
        action = layout.random_action(frames[-1][None], action_count, generator)
        frame, reward, terminated, truncated, _ = env.step(action)
        frames.append(frame.copy())
        rewards.append(reward)
        if terminated or truncated:
            episodes += 1
            frames.append(env.reset()[0].copy())
    return _Trial([frame.tobytes() for frame in frames], rewards, sum(_total(frame, layout) for frame in frames))


def _total(frame: np.ndarray, layout: Layout) -> float:
    """Unlike a checksum, this survives another processor's rounding. It is weighted, so that a moved piece shows."""
    arrays = frame.view(layout.record)[0] if layout.is_packed else [frame]
    values = np.concatenate([np.ravel(each) for each in arrays], dtype=float)
    return float(np.abs(values) @ np.arange(1.0, len(values) + 1))


def _wrapper_with_statistics(env: gymnasium.Env, twin: gymnasium.Env | None) -> str:
    """Gymnasium's own are known. Another shows when it answers one reset in two ways, and has no generator."""
    for wrapper in layers(env)[:-1]:
        if vars(wrapper).keys() & {"obs_rms", "return_rms"} and getattr(wrapper, "update_running_mean", True):
            return type(wrapper).__name__
    for layer in reversed(layers(twin)) if twin and twin is not twin.unwrapped else []:
        observations = []
        for seed in (0, 1, 2, 0):
            _seed_global_generators()
            with users_code():
                observations.append(copy.deepcopy(layer.reset(seed=seed)[0]))
        if not data_equivalence(observations[0], observations[-1], exact=True):
            draws = any(isinstance(each, _GENERATORS) for each in vars(layer).values())
            return "" if draws or layer is layer.unwrapped else type(layer).__name__
    return ""


def _has_old_interface(env: gymnasium.Env) -> bool:
    """Asked once a wrapper around it has failed, in words that would not say so."""
    try:
        inspect.signature(env.reset).bind(seed=0)
    except TypeError:
        return True
    try:
        unpack(env.reset(seed=0), 2)
        unpack(env.step(getattr(env.action_space, "start", 0)), 5)
    except Exception as error:
        return isinstance(error, Misfit)
    return False


@contextmanager
def _keeping_global_generators() -> Iterator[None]:
    python, numpy = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def _seed_global_generators() -> None:
    random.seed(0)
    np.random.seed(0)


def _global_generators_moved() -> bool:
    return (random.random(), np.random.random()) != (random.Random(0).random(), np.random.RandomState(0).random())
