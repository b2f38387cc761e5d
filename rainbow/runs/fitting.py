"""The settings of a new run that follow from its environment, or from the policy that it starts from."""

from dataclasses import asdict
from pathlib import Path

from rainbow.agent.policy_file import find_policy, missing_policy, read_policy_file
from rainbow.envs.source import EnvSource
from rainbow.errors import BadInput
from rainbow.settings.config import READING, Config, EnvSettings
from rainbow.settings.field import flag_name
from rainbow.settings.files import Layer
from rainbow.settings.parts import is_code, unnamed_parts
from rainbow.settings.presets import changes_by_kind

FITTED = ("preset_kind", "history", "num_envs", "max_episode_frames")
_KINDS = ("image", "grid", "vector")  # the first that the observations hold decides
_CAP_OF_ENDLESS_EPISODES = 1_000  # steps
_LEAST_ENDLESS_STEPS = 40_000  # more than a year in quarters of an hour


def fitted_settings(config: Config, source: EnvSource) -> Layer:
    """A layer to go over the preset, and under all that the user gave."""
    config.check_environment()
    source = source.with_settings(config.only(EnvSettings))
    layer: Layer = {}
    if changes_by_kind(config.preset):
        layer["preset_kind"] = next(kind for kind in _KINDS if kind in source.task.kinds)
    if config.env and source.spaces.layout.stacked and config.memory == "none":
        layer["history"] = 1
    if config.most_envs < config.num_envs:  # the preset's count gives way to a short warm-up or a small replay
        layer["num_envs"] = max(1, config.most_envs)
    return layer


def episode_cap(config: Config, source: EnvSource) -> int:
    """For `auto`, it is short if random play shows that episodes never end."""
    source = source.with_settings(config.only(EnvSettings))
    if not config.env or config.preset != "auto" or source.spaces.time_limit or source.spaces.ends_soon:
        return config.max_episode_frames
    steps, has_ended = source.random_episode(least_steps=config.steps // 10)
    if not has_ended and steps < _LEAST_ENDLESS_STEPS:
        raise BadInput(
            f"no episode of {config.env} ended in {steps:,} steps of random play, and it is too slow to wait for; give "
            f"--max-episode-frames: above their length if they end, or such as {_CAP_OF_ENDLESS_EPISODES} if not"
        )
    return config.max_episode_frames if has_ended else _CAP_OF_ENDLESS_EPISODES


def inherited_settings(given: Layer) -> Layer:
    """Those that come with the weights of `init_from`. A run under way no longer needs that file."""
    origin = given.get("init_from")
    if not origin or not find_policy(Path(origin)).exists():
        return {}
    header = read_policy_file(Path(origin)).header
    own = header.network.own_parts  # any name will do for these, as the weights show whether the code fits
    if unnamed := {setting: name for setting, name in own.items() if not is_code(given.get(setting, ""))}:
        raise unnamed_parts(origin, unnamed)
    inherited = {name: value for name, value in asdict(header.network).items() if name not in own}
    inherited |= {name: getattr(header.env, name) for name in READING}
    for name, value in inherited.items():
        if given.get(name, value) != value:
            raise BadInput(f"{origin} was made with {flag_name(name)} = {value}, not {given[name]}")
    return inherited


def check_origin(config: Config) -> None:
    if config.init_from and not (file := find_policy(Path(config.init_from))).exists():
        raise missing_policy(file)
