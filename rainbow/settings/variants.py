"""A variant's name: the components in which a run differs from its preset."""

from rainbow.digests import shortened
from rainbow.settings.config import PARTS, SWITCHES, Config
from rainbow.settings.field import flag_name
from rainbow.settings.ingredients import ingredients
from rainbow.settings.parts import is_code
from rainbow.settings.resolve import as_preset

LONGEST_NAME = 160  # characters, to fit in the name of a folder


def variant_name(config: Config) -> str:
    """The label, or else `full` for a preset as it stands, `no-priority`, `dqn`, `torso-my_parts.small`, ..."""
    if config.label:
        return config.label
    preset = as_preset(config)
    words = [*_loss_words(config, preset), *_switch_words(config, preset)]
    words += [*_ingredient_words(config, preset), *_part_words(config, preset)]
    words += ["with-log"] if config.data and not config.is_a_log else []
    return shortened("-".join(words), LONGEST_NAME) or "full"


def _loss_words(config: Config, preset: Config) -> list[str]:
    if config.pal != preset.pal:
        return ["pal" if config.pal else "no-pal"]
    if config.priority_signal != preset.priority_signal and config.priority and config.is_categorical:
        return [f"{config.priority_signal}-priority"]
    return []


def _switch_words(config: Config, preset: Config) -> list[str]:
    changed = [name for name in SWITCHES if getattr(config, name) != getattr(preset, name)]
    if config.pal:  # which implies that these are off
        changed = [name for name in changed if name not in ("priority", "distributional")]
    elif changed and not any(getattr(config, name) for name in SWITCHES):
        return ["dqn"]
    return [("with-" if getattr(config, name) else "no-") + flag_name(name) for name in changed]


def _ingredient_words(config: Config, preset: Config) -> list[str]:
    ours, presets = ingredients(config), ingredients(preset)
    removed = [f"no-{name}" for name in presets if name not in ours]
    return removed + [
        f"with-{name}" for name in ours if name not in (*presets, "augmentation")
    ]  # that is named in full


def _part_words(config: Config, preset: Config) -> list[str]:
    changed = {name: getattr(config, name) for name in PARTS if getattr(config, name) != getattr(preset, name)}
    if not is_code(config.torso):  # a built-in torso is a size, as hidden-units is, and names no variant
        changed.pop("torso", None)
    if changed.get("head") == "auto":
        changed["head"] = config.head_kind
    for name in ("auxiliary_loss", "augmentation"):
        if changed.get(name) in ("none", "spr") and not is_code(getattr(preset, name)):  # named as an ingredient
            del changed[name]
    return [f"{flag_name(name)}-{value.replace(':', '.')}" for name, value in changed.items()]
