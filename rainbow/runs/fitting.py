"""The settings of a new run that follow from its environment, or from the policy that it starts from."""

from dataclasses import asdict, replace
from pathlib import Path

from rainbow.agent.policy_file import find_policy, missing_policy, read_policy_file
from rainbow.data.loading import source_of
from rainbow.envs.source import EnvSource
from rainbow.envs.spaces import Spaces
from rainbow.errors import BadInput
from rainbow.runs.naming import safe_name
from rainbow.settings.config import LOG_PREFIX, READING, Config, EnvSettings
from rainbow.settings.field import flag_name
from rainbow.settings.files import Layer, read_layer
from rainbow.settings.parts import is_code, unnamed_parts
from rainbow.settings.presets import changes_by_kind
from rainbow.settings.resolve import as_preset

FITTED = {
    "preset_kind", "history", "num_envs", "vector", "max_episode_frames", "learning_starts", "replay_capacity",
    "eval_every", "eval_frames", "final_eval_episodes", "discount", "n_step", "repeat_share",
    "update_period_steps", "target_period_updates",
}  # fmt: skip
_KINDS = ("image", "grid", "vector")  # the first that the observations hold decides
_CAP_OF_ENDLESS_EPISODES = 1_000  # steps
_LEAST_ENDLESS_STEPS = 40_000  # more than a year in quarters of an hour
_MANY_COPIES, _CHEAP_COPIES, _LEAST_STEPS_FOR_THOSE = 64, 256, 300_000
_LEAST_REPLAY_ROUNDS = 200
_LEAST_LONG_EPISODE, _LEAST_HORIZON_SHARE, _MOST_FEW_ACTIONS = 300, 0.2, 8
_DEAR_EVALUATION_SHARE = 0.2  # of the run's steps


def task_of_a_log(given: Layer) -> Layer:
    """A log alone stands in for an environment."""
    if not given.get("data") or given.get("env") or given.get("game"):
        return {}
    return {"env": LOG_PREFIX + safe_name(Path(given["data"]).stem)}


def fitted_settings(config: Config, source: EnvSource, given: Layer) -> Layer:
    """A layer to go over the preset, and under all that is `given`."""
    config.check_environment()
    source = source_of(config, source)
    layer: Layer = {}
    if changes_by_kind(config.preset):
        layer["preset_kind"] = next(kind for kind in _KINDS if kind in source.task.kinds)
    if config.env and source.spaces.layout.stacked and config.memory == "none":
        layer["history"] = 1
    if config.is_a_log:
        return layer
    if config.env:
        layer |= _for_its_copies(config, source, given, layer.get("preset_kind"))
    if config.env and config.preset == "auto" and (source.spaces.is_slow or config.data):
        steps = round(_DEAR_EVALUATION_SHARE * config.steps)
        layer |= {"eval_every": 0, "eval_frames": max(1, steps), "final_eval_episodes": 0}
    if config.most_envs < config.num_envs and "num_envs" not in layer:  # for a short warm-up or a small replay
        layer["num_envs"] = max(1, config.most_envs)
    return layer


def _for_its_copies(config: Config, source: EnvSource, given: Layer, kind: str | None) -> Layer:
    """Where they are a vector environment, or so many that `auto` has other settings for them."""
    spaces = source.spaces
    suits_many = kind == "vector" and _suits_many_copies(config, spaces, given)
    are_cheap = spaces.vector_copies == 0 and not spaces.is_a_loop  # any number of them step in one call
    usual = _CHEAP_COPIES if suits_many and are_cheap else config.num_envs
    count = given.get("num_envs") or spaces.vector_copies or source.usual_copies() or usual
    is_vector = spaces.vector_copies is not None or (spaces.has_vector_form and count >= _MANY_COPIES)
    is_many = suits_many and count >= _MANY_COPIES
    if not (is_vector or is_many):
        return {}
    layer = read_layer({"num_envs": count, "vector": is_vector} | ({"preset_kind": "many"} if is_many else {}))
    preset = as_preset(replace(config, **layer))
    return layer | (_for_few_updates(preset, spaces) if is_many else {}) | _room_for(count, config, preset)


def _suits_many_copies(config: Config, spaces: Spaces, given: Layer) -> bool:
    """Their settings trade updates for steps, so steps must be cheap and many."""
    is_short = config.steps < _LEAST_STEPS_FOR_THOSE and given.keys() & {"steps", "frames"}
    is_ruled_out = is_short or spaces.is_slow or config.data or config.memory != "none"
    return not is_ruled_out and given.get("preset_kind", "many") == "many"


def _room_for(copies: int, config: Config, preset: Config) -> Layer:
    """A warm-up and a replay that hold enough steps of each."""
    warm_up_rounds = 2 * (max(config.window_steps, preset.window_steps) + 1)  # every other step may be a void one
    return {
        "learning_starts": max(preset.learning_starts, warm_up_rounds * copies),
        "replay_capacity": max(preset.replay_capacity, _LEAST_REPLAY_ROUNDS * copies),
    }


def _for_few_updates(preset: Config, spaces: Spaces) -> Layer:
    layer: Layer = {}
    if 0 < spaces.time_limit < _LEAST_LONG_EPISODE:  # they resolve a short horizon better
        share = max(_LEAST_HORIZON_SHARE, spaces.time_limit / _LEAST_LONG_EPISODE)
        layer["discount"] = round(1 - (1 - preset.discount) / share, 3)
        layer |= {"n_step": round(share * preset.n_step), "repeat_share": round(share * preset.repeat_share, 3)}
    if spaces.action_count > _MOST_FEW_ACTIONS:  # a sample teaches the value of only one
        layer["update_period_steps"] = preset.update_period_steps // 2
        layer["target_period_updates"] = preset.target_period_updates * 2
    return layer


def episode_cap(config: Config, source: EnvSource) -> int:
    """For `auto`, it is short if random play shows that episodes never end."""
    source = source.with_settings(config.only(EnvSettings))
    if (
        not config.env
        or config.is_a_log
        or config.preset != "auto"
        or source.spaces.time_limit
        or source.spaces.ends_soon
    ):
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
