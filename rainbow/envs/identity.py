"""What tells one environment from another of the same name, as every lambda has."""

import gymnasium

from rainbow.envs.reading import layers
from rainbow.settings.fingerprint import Fingerprint, fingerprint_of
from rainbow.settings.keywords import without_texts

_BENEATH = "class beneath the wrappers"


def describe(env: gymnasium.Env, bare: gymnasium.Env, env_kwargs: str = "", exact: bool = False) -> Fingerprint:
    """Of one that has just been made: its classes, its spaces, and their plain attributes.

    `bare` is what `--wrappers` are around. An attribute with a text of `env_kwargs` is left out.
    """
    chain = _chain(env)
    fingerprint: Fingerprint = {
        "class": " around ".join(type(each).__name__ for each in chain),
        "actions": str(env.action_space),
        "observations": f"{type(env.observation_space).__name__} {env.observation_space.shape}",
        _BENEATH: " around ".join(type(each).__name__ for each in _chain(bare)),
    }
    for layer in chain:
        attributes = {name: value for name, value in vars(layer).items() if _may_be_a_setting(name, value, env_kwargs)}
        fingerprint |= fingerprint_of(type(layer).__name__, attributes, exact)
    return fingerprint


def beneath_wrappers(fingerprint: Fingerprint) -> Fingerprint:
    """The entries that other `--wrappers` would leave as they are."""
    classes = str(fingerprint.get(_BENEATH, fingerprint.get("class"))).split(" around ")
    return {name: entry for name, entry in fingerprint.items() if name == _BENEATH or name.partition(".")[0] in classes}


def _may_be_a_setting(name: str, value: object, env_kwargs: str) -> bool:
    text = repr(value) if isinstance(value, str | list | tuple | dict) else ""
    is_gymnasiums = "render" in name or name in ("_saved_kwargs", "spec", "metadata")
    return not (is_gymnasiums or callable(value)) and without_texts(text, env_kwargs) == text


def _chain(env: gymnasium.Env) -> list[gymnasium.Env]:
    # Gymnasium adds this wrapper or not by an option, and it changes nothing.
    return [each for each in layers(env) if type(each).__name__ != "PassiveEnvChecker"]
