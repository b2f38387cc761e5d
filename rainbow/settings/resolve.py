"""One `Config` from the defaults, the preset, a file and the flags, each over those before it."""

from dataclasses import asdict

from rainbow.errors import BadInput
from rainbow.settings.config import LOG_PREFIX, Config
from rainbow.settings.field import flag_name
from rainbow.settings.files import Layer
from rainbow.settings.layers import is_whole, merge
from rainbow.settings.names import among
from rainbow.settings.presets import latest_version, preset_settings, presets

_EPSILON_OF_A_TRAINED_START = 0.05
# Over every preset. Clipping is part of the Atari protocol, and changes which action is best.
ENV_DEFAULTS = {"clip_rewards": False, "adaptive_range": True, "standardise": True, "all_masks": True}
_LOG_DEFAULTS = {"log_share": 0.5}
# With no simulator, a step is one period of updates.
_LOG_ALONE_DEFAULTS = {"log_share": 1.0, "cql_weight": 0.2, "eval_episodes": 0, "final_eval_episodes": 0}
_LOG_ALONE_DEFAULTS |= {"num_envs": 1, "learning_starts": 0, "update_period_steps": 1, "replay_capacity": 1000}
_ANNEALED = ("n_step", "discount", "learning_rate", "priority_exponent")


def to_config(*layers: Layer) -> Config:
    """It is not checked yet."""
    given, typed = merge(*layers), merge(*(layer for layer in layers if not is_whole(layer)))
    given["preset"] = preset_name(given)
    _check_preset(given["preset"], typed)
    if (
        given.keys() >= preset_settings(given["preset"], {"preset_version": 1}).keys()
    ):  # a copy of a config.toml of 0.1.0
        given.setdefault("preset_version", 1)
    values = _preset_for(given) | given | _not_annealed(typed)
    if frames := values.get("frames"):
        values["steps"] = _in_steps(frames, Config(game=values.get("game", "")).frames_per_step)
    return Config(**{name: value for name, value in values.items() if name not in ("frames", "minutes", "run_dir")})


def preset_name(given: Layer) -> str:
    return flag_name(given.get("preset", "auto" if given.get("env") or given.get("data") else Config.preset).lower())


def as_preset(config: Config) -> Config:
    """The preset of `config` as it stands, for the same kind of task."""
    return Config(**preset_settings(config.preset, vars(config)), preset=config.preset, preset_kind=config.preset_kind)


def off_preset(config: Config) -> set[str]:
    preset = as_preset(config)
    return {name for name, value in asdict(config).items() if value != getattr(preset, name)}


def chosen_settings(config: Config) -> set[str]:
    """The settings that a command must give, or imply, to get this `config` from its preset."""
    chosen = {name: getattr(config, name) for name in off_preset(config)}
    unsaid = _preset_for(asdict(config)) | _not_annealed(chosen)
    return chosen.keys() | {name for name, value in unsaid.items() if value != getattr(config, name)}


def _check_preset(name: str, typed: Layer) -> None:
    """A stored run's may be of a later release. It has all its settings, so that does no harm."""
    if name not in presets() and "preset" in typed:
        raise BadInput(f"unknown preset {name!r} {among(name, presets())}")
    if typed.get("preset_version", 1) > (latest := latest_version(name)):
        raise BadInput(f"the preset {name} has no version {typed['preset_version']}; its latest is {latest}")


def _preset_for(given: Layer) -> Layer:
    values = preset_settings(given["preset"], given) | (ENV_DEFAULTS if given.get("env") else {})
    if given.get("data"):
        values |= _LOG_ALONE_DEFAULTS if given.get("env", "").startswith(LOG_PREFIX) else _LOG_DEFAULTS
    if given.get("init_from"):
        epsilon_end = (values | given).get("epsilon_end", Config.epsilon_end)
        values["epsilon_start"] = max(_EPSILON_OF_A_TRAINED_START, epsilon_end)
    return values


def _not_annealed(typed: Layer) -> Layer:
    """A value that the user gives holds from the first update, unless they also give its schedule."""
    firsts = [f"first_{name}" for name in _ANNEALED if name in typed and "anneal_updates" not in typed]
    return {first: getattr(Config, first) for first in firsts if first not in typed}


def _in_steps(frames: int, frames_per_step: int) -> int:
    if frames % frames_per_step:
        raise BadInput(f"frames must be a multiple of {frames_per_step}, the frames in one step, not {frames}")
    return frames // frames_per_step
