"""Making an environment from its id, and checking that what was made is one."""

import importlib
import inspect
from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from rainbow.errors import BadInput
from rainbow.settings.config import EnvSettings
from rainbow.settings.keywords import without_texts
from rainbow.settings.parts import FACTORY_PREFIX
from rainbow.settings.values import SEVERAL_AGENTS, packages_of


def make_registered(
    settings: EnvSettings, keywords: dict[str, Any], specs: dict[str, EnvSpec | str], count: int, as_vector: bool
) -> Any:
    """`count` copies, if it is made `as_vector` or has no other form. `specs` keeps what the ids stand for."""
    env_id = settings.env
    if env_id.startswith(FACTORY_PREFIX) or settings.is_a_log:
        origin = "is a log, and no environment" if settings.is_a_log else "was made by a Python function"
        raise BadInput(f"{env_id} {origin}; name a registered environment with --env (in Python: env=...)")
    if env_id.lower().startswith("pettingzoo"):
        raise BadInput(SEVERAL_AGENTS)
    try:
        # Another process would not know an id that the user's script has registered.
        spec = specs.setdefault(env_id, _find_spec(env_id))
        if as_vector or (isinstance(spec, EnvSpec) and spec.entry_point is None):
            keywords = {"num_envs": count, "vectorization_mode": "vector_entry_point", **keywords}
            return gymnasium.make_vec(spec, **keywords)
        # The adapter checks every step, where Gymnasium's checker asserts on the first.
        env = gymnasium.make(spec, **{"disable_env_checker": True} | keywords)
    except (gymnasium.error.Error, ImportError, KeyError, ValueError, TypeError) as error:
        cause = without_texts(str(error), settings.env_kwargs)
        raise BadInput(f"cannot make the environment {env_id!r}: {cause}") from None
    shows_screens = len(env.observation_space.shape or ()) > 1  # and not the console's RAM
    if type(env.unwrapped).__module__.startswith("ale_py") and shows_screens:
        raise BadInput(f"{env_id} is an Atari game: use --game, which gives it the standard preprocessing")
    return env


def count_parameter(factory: Callable[..., Any]) -> inspect.Parameter | None:
    """Its `num_envs`, unless it has none, or a `partial` has fixed that."""
    try:
        parameters = inspect.signature(factory).parameters
    except ValueError:  # written in C
        return None
    return None if "num_envs" in getattr(factory, "keywords", ()) else parameters.get("num_envs")


def check_is_env(env: object, maker: str) -> None:
    if "pettingzoo" in packages_of(env):
        raise BadInput(SEVERAL_AGENTS)
    if not isinstance(env, gymnasium.Env):
        remedy = ", which is of the old Gym; Shimmy converts it" if "gym" in packages_of(env) else ""
        raise BadInput(f"{maker} must return a gymnasium.Env, not a {type(env).__name__}{remedy}")


def _find_spec(env_id: str) -> EnvSpec | str:
    module, _, name = env_id.rpartition(":")
    if name.startswith("MinAtar/") and name not in gymnasium.registry:
        importlib.import_module("minatar.gym").register_envs()  # importing it is not enough
    if module:
        importlib.import_module(module)
    return gymnasium.registry.get(name, env_id)
