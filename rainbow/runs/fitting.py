"""The settings of a new run that follow from its environment, unless the user gives them."""

from contextlib import closing

import numpy as np

from rainbow.envs.inspection import keeping_global_generators
from rainbow.envs.source import EnvSource
from rainbow.settings.config import Config, EnvSettings
from rainbow.settings.files import Layer
from rainbow.settings.presets import changes_by_kind

FITTED = ("preset_kind", "history", "max_episode_frames")
_KINDS = ("image", "grid", "vector")  # the first that the observations hold decides
_CAP_OF_ENDLESS_EPISODES, _CAP_OF_OTHERS = 1_000, 10_000  # steps
_MOST_TRIAL_STEPS = 40_000  # more than a year in quarters of an hour


def fitted_settings(config: Config, source: EnvSource) -> Layer:
    """A layer to go over the preset, and under all that the user gave."""
    config.check_environment()
    source = source.with_settings(config.only(EnvSettings))
    layer: Layer = {}
    if changes_by_kind(config.preset):
        layer["preset_kind"] = next(kind for kind in _KINDS if kind in source.task.kinds)
    if config.env and source.spaces.layout.stacked and config.memory == "none":
        layer["history"] = 1
    if config.env and config.preset == "auto" and config.max_episode_frames == Config.max_episode_frames:
        layer["max_episode_frames"] = _episode_cap(source, min(_MOST_TRIAL_STEPS, config.steps // 10))
    return layer


def _episode_cap(source: EnvSource, trial_steps: int) -> int:
    """Short if random play never ends an episode. Otherwise long, as it is only for a policy that stalls."""
    spaces = source.spaces
    if spaces.has_time_limit:
        return Config.max_episode_frames
    if spaces.ends_soon:
        return _CAP_OF_OTHERS
    generator = np.random.default_rng(0)
    with keeping_global_generators(), closing(source.make()) as env:
        frame, _ = env.reset(seed=0)
        for step in range(1, trial_steps + 1):
            action = spaces.layout.random_action(frame[None], spaces.action_count, generator)
            frame, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                return _CAP_OF_OTHERS if 2 * step <= _CAP_OF_OTHERS else Config.max_episode_frames
    return _CAP_OF_ENDLESS_EPISODES
