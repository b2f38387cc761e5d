"""Trying a user's environment out before a run: how to read it, what tells it from others, and what is amiss."""

import copy
import inspect
import math
import random
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from rainbow.envs.actions import Actions
from rainbow.envs.adapter import GymnasiumAdapter
from rainbow.envs.bare import Made
from rainbow.envs.faults import users_code
from rainbow.envs.identity import describe
from rainbow.envs.limits import check_spaces
from rainbow.envs.masks import mask_finder, mask_method
from rainbow.envs.observations import OLD_INTERFACE, unpack
from rainbow.envs.reading import Seen, choose_layout, is_text, layers, leaves
from rainbow.envs.spaces import Spaces
from rainbow.envs.stored_spaces import store_spaces
from rainbow.envs.vector import FirstCopy
from rainbow.errors import BadInput, EnvFault, EnvRaised, Misfit
from rainbow.layout import Layout
from rainbow.settings.config import EnvSettings
from rainbow.settings.fingerprint import Fingerprint

TRIAL_STEPS, _TRIAL_EPISODES = 64, 16  # at most
_STEPS_BETWEEN_DISTURBANCES = 4
_SLOW_STEP_SECONDS = 0.002
_MOST_RANGES = 200
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


class _Trial(NamedTuple):
    frames: list[bytes]
    rewards: list[float]
    frame_total: float
    episodes: int  # that ended
    cut_at: int  # the step at which the first of them was truncated, or 0


class _Copies:
    """Opens copies side by side, or, once that has failed, each after closing those before it."""

    def __init__(self, make: Callable[[], Made], settings: EnvSettings) -> None:
        self._make, self._name, self._keywords = make, settings.env, settings.env_kwargs
        self.open: list[gymnasium.Env] = []
        self.one_at_a_time = False

    def add(self) -> tuple[Made, Fingerprint, Fingerprint, Any]:
        """The copy, its fingerprint both rounded and exact, and what its first reset gave."""
        if self.open and not self.one_at_a_time:
            try:
                return self._open()
            except _SameObject:
                raise
            except Exception:  # a port or a licence may be taken; any other cause will show again below
                self.one_at_a_time = True
        self.close()
        return self._open()

    def close(self) -> None:
        while self.open:
            self.open.pop().close()

    def _open(self) -> tuple[Made, Fingerprint, Fingerprint, Any]:
        _seed_global_generators()
        made = self._make()
        if any(made.env.unwrapped is each.unwrapped for each in self.open):
            raise _SameObject(
                f"{self._name} returns the same environment every time, which training and evaluation would both "
                "step; make a new one in each call, as in lambda: MyEnv()"
            )
        self.open.append(made.env)
        check_spaces(made.env.observation_space, made.env.action_space)
        Actions(made.env.action_space)  # which refuses a space that it cannot flatten
        fingerprints = describe(*made, self._keywords), describe(*made, self._keywords, exact=True)
        with users_code():
            return made, *fingerprints, made.env.reset(seed=0)


class _SameObject(BadInput):
    pass


def inspect_env(make: Callable[[], Made], settings: EnvSettings, layout: Layout | None = None) -> Spaces:
    """It chooses the `layout`, unless that is given."""
    with keeping_global_generators(), closing(_Copies(make, settings)) as copies:
        try:
            return _inspect(copies, settings, layout)
        except EnvFault as fault:
            raise BadInput(str(fault)) from None
        except (EnvRaised, Misfit) as error:
            if isinstance(error, Misfit) and isinstance(copies.open[0], FirstCopy):
                raise BadInput(f"{settings.env} gave {error}") from None
            if isinstance(error, Misfit) or (copies.open and _has_old_interface(copies.open[0].unwrapped)):
                raise BadInput(f"{settings.env} answers {OLD_INTERFACE}") from None
            raise


def _inspect(copies: _Copies, settings: EnvSettings, given: Layout | None) -> Spaces:
    made, fingerprint, exact, opening = copies.add()
    actions, space = Actions(made.env.action_space), made.env.observation_space
    has_mask = mask_finder(space, mask_method(made.env), actions, settings)(*unpack(opening, 2)) is not None
    layout = given or choose_layout(made.env, settings, actions.count if has_mask else 0)
    limited = [each.spec for each in layers(made.env) if isinstance(each, gymnasium.wrappers.TimeLimit)]
    limits = [(spec and spec.max_episode_steps) or math.inf for spec in limited]
    adapt = partial(GymnasiumAdapter, settings=settings, layout=layout)
    play = partial(_play, layout=layout)
    env, values, times = adapt(made), [], []

    def note() -> None:
        values.append(env.values())
        times.append(time.perf_counter())

    first = play(env, seed=0, disturb=note)
    vector = made.env.copies if isinstance(made.env, FirstCopy) else None
    seconds = min(np.diff(times), default=0) / _STEPS_BETWEEN_DISTURBANCES / (vector.count if vector else 1)
    says_actions = made.env.has_wrapper_attr("get_action_meanings")
    words = tuple(map(str, made.env.get_wrapper_attr("get_action_meanings")())) if says_actions else ()
    draws_globally = _global_generators_moved()
    seen: Seen = {key: np.stack([each[key] for each in values]) for key in values[0]}
    if not given and (informed := choose_layout(made.env, settings, layout.mask_size, seen)) != layout:
        copies.close()
        return _inspect(copies, settings, informed)

    twin, _, twin_fingerprint, _ = copies.add()
    identity = {name: entry for name, entry in fingerprint.items() if twin_fingerprint.get(name) == exact.get(name)}
    repeats = play(adapt(twin), seed=0) == first
    if repeats:
        identity |= {"reward in a trial": float(sum(first.rewards)), "sum of a trial's frames": first.frame_total}
    warnings = []
    if culprit := _wrapper_with_statistics(twin.env, repeats):
        warnings.append(
            f"{culprit} keeps running statistics, which evaluation and a saved policy would lack, so their scores "
            "would be wrong; remove it: it is no longer needed, as training scales rewards and vectors by itself"
        )
        if settings.observation != "basic":  # stored runs with that reading were trained all the same
            raise BadInput(warnings[0])

    # Each trial has a new copy, as an environment may remember its earlier episodes.
    third = adapt(copies.add()[0])
    can_tell = repeats and not copies.one_at_a_time
    shared = can_tell and not _plays_alike_in_company(third, first, adapt(twin), layout)
    other = adapt(copies.add()[0])
    # One that has nothing random in it also plays alike under every seed, but does so again.
    second = play(other, seed=1)
    goes_its_own_way = second == first and play(other, seed=0) != first
    if first.cut_at == second.cut_at > 0:
        limits.append(first.cut_at)
    if vector and vector.env.spec and vector.env.spec.max_episode_steps:
        limits.append(vector.env.spec.max_episode_steps)
    remedy = "call super().reset(seed=seed), and draw from self.np_random"
    if draws_globally:
        warnings.append(f"{settings.env} uses a global random generator, so its runs may not repeat; {remedy}")
    elif not repeats:
        warnings.append(f"{settings.env} ignores its seed, so its runs will not repeat; {remedy}")
    elif goes_its_own_way:
        warnings.append(f"{settings.env} ignores its seed, so evaluation plays the same episodes many times; {remedy}")

    left_out = tuple(str(each.key) for each in leaves(space) if is_text(each.space))
    one_copy = copies.one_at_a_time or shared
    return Spaces(
        layout,
        actions.names(),
        identity,
        left_out,
        tuple(warnings),
        one_copy,
        shared,
        min(limits, default=0),
        first.episodes > 0,
        store_spaces(made.env),
        words,
        trial_ranges=_ranges(space, seen),
        is_slow=bool(seconds >= _SLOW_STEP_SECONDS),
        vector_copies=vector.count if vector else None,
        is_a_loop=bool(vector and vector.is_a_loop),
    )


def _ranges(space: gymnasium.Space, seen: Seen) -> tuple[tuple[float, float], ...]:
    if not (isinstance(space, gymnasium.spaces.Box) and None in seen and seen[None].shape[1] <= _MOST_RANGES):
        return ()
    return tuple(zip(seen[None].min(0).tolist(), seen[None].max(0).tolist(), strict=True))


def _plays_alike_in_company(env: GymnasiumAdapter, alone: _Trial, company: GymnasiumAdapter, layout: Layout) -> bool:
    """Whether a trial is the same when, between its steps, another copy starts an episode and takes a step."""
    generator = np.random.default_rng(1)

    def disturb() -> None:
        with keeping_global_generators():
            frame, _ = company.reset()
            company.step(layout.random_action(frame[None], company.action_count, generator))

    try:
        return _play(env, 0, layout, disturb) == alone
    except (EnvFault, EnvRaised):  # as it did not do alone
        return False


def _play(env: GymnasiumAdapter, seed: int, layout: Layout, disturb: Callable[[], None] = lambda: None) -> _Trial:
    """The same random actions, whatever the seed."""
    _seed_global_generators()
    generator, episodes, cut_at = np.random.default_rng(0), 0, 0
    frames = [env.reset(seed=seed)[0].copy()]
    rewards: list[float] = []
    while len(rewards) < TRIAL_STEPS and episodes < _TRIAL_EPISODES:
        action = layout.random_action(frames[-1][None], env.action_count, generator)
        if len(rewards) % _STEPS_BETWEEN_DISTURBANCES == 0:
            disturb()
        frame, reward, terminated, truncated, _ = env.step(action)
        frames.append(frame.copy())
        rewards.append(reward)
        if terminated or truncated:
            cut_at = len(rewards) if truncated and not episodes else cut_at
            episodes += 1
            frames.append(env.reset()[0].copy())
    total = sum(_total(frame, layout) for frame in frames)
    return _Trial([frame.tobytes() for frame in frames], rewards, total, episodes, cut_at)


def _total(frame: np.ndarray, layout: Layout) -> float:
    """Unlike a checksum, this survives another processor's rounding. It is weighted, so that a moved piece shows."""
    arrays = frame.view(layout.record)[0] if layout.is_packed else [frame]
    values = np.concatenate([np.ravel(each) for each in arrays], dtype=float)
    return float(np.abs(values) @ np.arange(1.0, len(values) + 1))


def _wrapper_with_statistics(env: gymnasium.Env, repeats: bool) -> str:
    """Gymnasium's own are known. Another shows when it answers one reset in two ways, and has no generator."""
    for wrapper in layers(env)[:-1]:
        if vars(wrapper).keys() & {"obs_rms", "return_rms"} and getattr(wrapper, "update_running_mean", True):
            return type(wrapper).__name__
    if isinstance(env, FirstCopy) and env.copies.keeps_statistics():
        return "a wrapper of each copy"
    for layer in reversed(layers(env)) if repeats and env is not env.unwrapped else []:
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
def keeping_global_generators() -> Iterator[None]:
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
