"""The ingredients of Rainbow's descendants: how each is left out, and which settings cannot go together."""

from typing import Any

from rainbow.errors import BadInput
from rainbow.settings.config import Config, off_default
from rainbow.settings.field import flag_name
from rainbow.settings.parts import is_code

# For each: the setting that brings it in, which leaves it out at its default.
_SETTINGS = {
    "augmentation": "augmentation",
    "spr": "auxiliary_loss",
    "resets": "reset_period_updates",
    "annealing": "anneal_updates",
    "weight-decay": "weight_decay",
    "moving-target": "target_rate",
    "target-acting": "act_with_target",
    "extra-updates": "updates_per_period",
    "wide-torso": "torso_width",
    "pooling": "pooled_size",
    "memory": "memory",
    "layer-norm": "layer_norm",
    "spectral-norm": "spectral_norm",
    "min-max": "min_max_features",
    "shared-hidden": "shared_hidden",
    "iqn": "quantiles",
    "munchausen": "munchausen",
    "exponential-epsilon": "epsilon_schedule",
}
WITHOUT: dict[str, dict[str, Any]] = {name: {each: getattr(Config, each)} for name, each in _SETTINGS.items()}
WITHOUT["impala"] = {"torso": "paper", "torso_width": 1, "spectral_norm": False}
WITHOUT["padding"] = {"torso": "paper"}


def ingredients(config: Config) -> list[str]:
    """The built-in ones in use."""
    values = {name: getattr(config, name) for name in _SETTINGS.values()}
    in_use = [name for name, value in off_default(values).items() if not is_code(str(value))]
    if config.head != "auto":  # which names itself, whatever its quantiles
        in_use = [name for name in in_use if name != "quantiles"]
    torso = ["impala"] if config.is_residual else ["padding"] if config.torso == "padded" else []
    return [name for name, setting in _SETTINGS.items() if setting in in_use] + torso


def check_ingredients(config: Config) -> None:
    inside_the_torso = {name: getattr(config, name) for name in ("torso_width", "pooled_size", "layer_norm")}
    if is_code(config.torso) and (unused := off_default(inside_the_torso)):
        name = next(iter(unused))
        raise BadInput(f"{flag_name(name)} shapes a built-in torso, not {config.torso}; {_to_undo(name)}")
    if is_code(config.torso) and config.memory != "none":
        raise BadInput(f"memory shapes a built-in torso, not {config.torso}; use --memory none")
    if config.spectral_norm and not config.is_residual:
        raise BadInput(
            f"spectral-norm is for residual convolutions, which only impala has; {_to_undo('spectral_norm')}"
        )
    if config.weight_decay and is_code(config.optimizer):
        raise BadInput(f"weight-decay is for the built-in Adam, not {config.optimizer}; {_to_undo('weight_decay')}")
    if config.anneal_updates and config.first_discount and config.discount == 1:
        raise BadInput("1 − discount is annealed by a constant factor, so it cannot reach 0; give a discount below 1")


def _to_undo(name: str) -> str:
    default = getattr(Config, name)
    return f"use --no-{flag_name(name)}" if default is False else f"use --{flag_name(name)} {default:g}"
