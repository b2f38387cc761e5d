"""Settings as they are written into run folders and policy files.

Those of the first release are always written. Any other is written only where it matters, so that adding a setting
changes no file of a run that does not use it. A missing setting reads as its default, which can never change.
"""

from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any

from rainbow.settings.config import GROUPS, Config, off_default
from rainbow.settings.files import toml_value
from rainbow.settings.presets import preset_settings

# Never add to this.
_FIRST_RELEASE = frozenset({
    "game", "env", "sticky_actions", "noop_max_frames", "max_episode_frames", "fire_on_reset", "preprocessing",
    "seed", "steps", "num_envs", "learning_starts", "update_period_steps", "epsilon_greedy", "epsilon_end",
    "epsilon_decay_steps", "init_from", "replay_capacity", "replay_storage", "priority", "priority_exponent",
    "beta_start", "multi_step", "n_step", "discount", "clip_rewards", "life_loss_terminal", "history", "torso",
    "first_padding", "hidden_units", "dueling", "distributional", "atoms", "value_min", "value_max", "noisy",
    "noise_sigma", "batch_size", "learning_rate", "adam_epsilon", "max_gradient_norm", "target_period_updates",
    "double", "priority_signal", "pal", "pal_exponent", "pal_threshold", "tf32", "eval_every", "eval_episodes",
    "eval_frames", "final_eval_episodes", "eval_epsilon", "eval_noise", "device", "threads", "workers", "fast_path",
    "deterministic", "log_every", "checkpoint_every", "keep_replay", "label",
})  # fmt: skip


def to_store(settings: Mapping[str, Any]) -> dict[str, Any]:
    kept = _FIRST_RELEASE | off_default(settings).keys()
    return {name: value for name, value in settings.items() if name in kept}


def is_whole(layer: Mapping[str, Any]) -> bool:
    """Whether these are a run's settings as `to_toml` wrote them, and not a person's choice of a few."""
    return layer.keys() >= _FIRST_RELEASE


def to_toml(config: Config) -> str:
    kept = to_store(asdict(config)).keys() | preset_settings(config.preset).keys()
    lines = [f"preset = {toml_value(config.preset)}"]
    for group in GROUPS:
        settings = {each.name: getattr(config, each.name) for each in fields(group)}
        lines += ["", f"# {group.__doc__}"]
        lines += [f"{name} = {toml_value(value)}" for name, value in settings.items() if name in kept]
    return "\n".join(lines) + "\n"
