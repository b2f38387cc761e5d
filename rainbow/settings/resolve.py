"""Stacking the preset, a config file and flags into one `Config`."""

from dataclasses import asdict

from rainbow.errors import BadInput, suggestion
from rainbow.settings.config import Config
from rainbow.settings.field import flag_name
from rainbow.settings.files import Layer
from rainbow.settings.games import find_game, implied_sticky_actions
from rainbow.settings.presets import latest_version, preset_settings, presets
from rainbow.settings.stored import is_whole

_EPSILON_OF_A_TRAINED_START = 0.05
# Under every preset. Clipping is part of the Atari protocol, and changes which action is best.
ENV_DEFAULTS = {"clip_rewards": False, "adaptive_range": True, "standardise": True, "all_masks": True}
_LENGTHS = ("steps", "frames", "minutes")
_ANNEALED = ("n_step", "discount", "learning_rate", "priority_exponent")


def merge(*layers: Layer) -> Layer:
    """Each layer overrides those before it."""
    chosen: Layer = {}
    for layer in layers:
        _override(chosen, layer)
    return chosen


def preset_name(chosen: Layer) -> str:
    return flag_name(chosen.get("preset", "auto" if chosen.get("env") else Config.preset).lower())


def to_config(*layers: Layer) -> Config:
    """The layers, and their preset's values for all that they leave unsaid. It is not checked yet."""
    chosen, by_hand = merge(*layers), merge(*(layer for layer in layers if not is_whole(layer)))
    preset = preset_name(chosen)
    if preset not in presets() and "preset" in by_hand:
        raise BadInput(f"unknown preset {preset!r} (there are {', '.join(presets())}){suggestion(preset, presets())}")
    if by_hand.get("preset_version", 1) > (latest := latest_version(preset)):
        raise BadInput(f"the preset {preset} has no version {by_hand['preset_version']}; its latest is {latest}")
    if chosen.keys() >= preset_settings(preset, version=1).keys():  # as in a copy of a config.toml without versions
        chosen.setdefault("preset_version", 1)
    values: Layer = _defaults(preset, chosen) | chosen | _not_annealed(by_hand) | {"preset": preset}
    values.pop("run_dir", None)
    values.pop("minutes", None)  # they become steps once a run has been timed
    if frames := values.pop("frames", None):
        frames_per_step = Config(**values).frames_per_step
        if frames % frames_per_step:
            raise BadInput(f"frames must be a multiple of {frames_per_step}, the frames in one step, not {frames}")
        values["steps"] = frames // frames_per_step
    return Config(**values)


def as_preset(config: Config) -> Config:
    """The preset of `config` as it stands, for the same kind of observation."""
    values = preset_settings(config.preset, config.preset_kind, config.memory, config.preset_version)
    return Config(**values, preset=config.preset, preset_kind=config.preset_kind)


def off_preset(config: Config) -> set[str]:
    preset = as_preset(config)
    return {name for name, value in asdict(config).items() if value != getattr(preset, name)}


def chosen_settings(config: Config) -> set[str]:
    """The settings that a command must give, or imply, to get this `config` from its preset."""
    chosen = {name: getattr(config, name) for name in off_preset(config)}
    basis = {"preset_kind": config.preset_kind, "preset_version": config.preset_version}
    unsaid = _defaults(config.preset, chosen | basis) | _not_annealed(chosen)
    return chosen.keys() | {name for name, value in unsaid.items() if value != getattr(config, name)}


def _defaults(preset: str, chosen: Layer) -> Layer:
    kind, memory = chosen.get("preset_kind", ""), chosen.get("memory", "none")
    values = preset_settings(preset, kind, memory, chosen.get("preset_version", 0))
    if chosen.get("env"):
        values |= ENV_DEFAULTS
    if chosen.get("init_from"):
        epsilon_end = (values | chosen).get("epsilon_end", Config.epsilon_end)
        values["epsilon_start"] = max(_EPSILON_OF_A_TRAINED_START, epsilon_end)
    return values


def _not_annealed(given: Layer) -> Layer:
    """A value that the user gives holds from the first update, unless they also give its schedule."""
    firsts = [f"first_{name}" for name in _ANNEALED if name in given and "anneal_updates" not in given]
    return {first: getattr(Config, first) for first in firsts if first not in given}


def _override(chosen: Layer, layer: Layer) -> None:
    """Lay `layer` over `chosen`, along with what its settings imply for those that it leaves unsaid."""
    if len(lengths := [name for name in _LENGTHS if name in layer]) > 1:
        raise BadInput(f"give either {lengths[0]} or {lengths[1]}, not both")
    for name in _LENGTHS if lengths else ():
        chosen.pop(name, None)
    if "eval_episodes" in layer:
        chosen.update(eval_frames=0, final_eval_episodes=0)
    if layer.get("eval_frames"):
        chosen.update(final_eval_episodes=0)
    if layer.keys() & {"value_min", "value_max"}:
        chosen.update(adaptive_range=False)
    if "epsilon_decay_steps" in layer:
        chosen.update(epsilon_decay_share=0.0)
    if layer.get("head", "auto") not in ("auto", "scalar"):
        chosen.update(distributional=True)
    if "compile" in layer:
        chosen.update(auto_compile=False)
    if layer.get("pal"):
        chosen.update(priority=False, distributional=False)
    if layer.get("env"):
        chosen.update(game="")
    if game := layer.get("game"):
        chosen.update(env="")
        if sticky_actions := implied_sticky_actions(game):
            chosen.update(sticky_actions=sticky_actions)
        layer = layer | {"game": find_game(game)}
    chosen.update(layer)
