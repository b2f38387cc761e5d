"""Stacking the preset, a config file and flags into one `Config`."""

from rainbow.errors import BadInput, suggestion
from rainbow.settings.config import Config, flag_name
from rainbow.settings.files import Layer
from rainbow.settings.games import find_game, implied_sticky_actions
from rainbow.settings.ingredients import check_ingredients
from rainbow.settings.presets import presets


def merge(*layers: Layer) -> Layer:
    """Each layer overrides those before it."""
    chosen: Layer = {}
    for layer in layers:
        _override(chosen, layer)
    return chosen


def to_config(chosen: Layer) -> Config:
    """The checked settings: `chosen`, and its preset's values for all that it leaves unsaid."""
    preset = flag_name(chosen.get("preset", Config.preset).lower())
    if preset not in presets():
        raise BadInput(f"unknown preset {preset!r} (there are {', '.join(presets())}){suggestion(preset, presets())}")
    values: Layer = presets()[preset] | chosen | {"preset": preset}
    if frames := values.pop("frames", None):
        frames_per_step = Config(**values).frames_per_step
        if frames % frames_per_step:
            raise BadInput(f"frames must be a multiple of {frames_per_step}, the frames in one step, not {frames}")
        values["steps"] = frames // frames_per_step
    config = Config(**values)
    config.check()
    check_ingredients(config)
    return config


def _override(chosen: Layer, layer: Layer) -> None:
    """Lay `layer` over `chosen`, along with what its settings imply for those that it leaves unsaid."""
    if "frames" in layer and "steps" in layer:
        raise BadInput("give either steps or frames, not both")
    if "steps" in layer:
        chosen.pop("frames", None)
    if "eval_episodes" in layer:
        chosen.update(eval_frames=0, final_eval_episodes=0)
    if layer.get("eval_frames"):
        chosen.update(final_eval_episodes=0)
    if "epsilon_decay_steps" in layer:
        chosen.update(epsilon_decay_share=0.0)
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
