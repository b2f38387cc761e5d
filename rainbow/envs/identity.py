"""What tells one environment from another of the same name, as every lambda has."""

import dis
import inspect
from collections.abc import Iterator
from functools import cache, cached_property
from types import CodeType

import gymnasium

from rainbow.envs.reading import layers
from rainbow.settings.fingerprint import Fingerprint, fingerprint_of
from rainbow.settings.keywords import without_texts

_BENEATH = "class beneath the wrappers"


def describe(env: gymnasium.Env, bare: gymnasium.Env, env_kwargs: str = "", exact: bool = False) -> Fingerprint:
    """Of one that has just been made: its classes, its spaces, and the plain attributes that those classes read.

    `bare` is what `--wrappers` are around. An attribute with a text of `env_kwargs` is left out.
    """
    chain = _chain(env)
    fingerprint: Fingerprint = {
        "class": " around ".join(type(each).__name__ for each in chain),
        "actions": str(env.action_space),
        "observations": f"{type(env.observation_space).__name__} {env.observation_space.shape}",
        _BENEATH: " around ".join(type(each).__name__ for each in _chain(bare)),
    }
    read = {name for layer in chain for name in _attributes_read(type(layer))}
    for layer in chain:
        attributes = {name: value for name, value in vars(layer).items() if name in read and "render" not in name}
        texts = {
            name: repr(value) for name, value in attributes.items() if isinstance(value, str | list | tuple | dict)
        }
        secret = {name for name, text in texts.items() if without_texts(text, env_kwargs) != text}
        fingerprint |= fingerprint_of(
            type(layer).__name__, {name: attributes[name] for name in attributes if name not in secret}, exact
        )
    return fingerprint


def beneath_wrappers(fingerprint: Fingerprint) -> Fingerprint:
    """The entries that other `--wrappers` would leave as they are."""
    classes = str(fingerprint.get(_BENEATH, fingerprint.get("class"))).split(" around ")
    return {name: entry for name, entry in fingerprint.items() if name == _BENEATH or name.partition(".")[0] in classes}


def _chain(env: gymnasium.Env) -> list[gymnasium.Env]:
    # Gymnasium adds this wrapper or not by an option, and it changes nothing.
    return [each for each in layers(env) if type(each).__name__ != "PassiveEnvChecker"]


def _attributes_read(kind: type) -> Iterator[str]:
    """An attribute that no method reads, such as a note of who made the environment, cannot change how it plays."""
    members = [each for base in kind.__mro__ for each in vars(base).values()]
    members += [each.fget for each in members if isinstance(each, property)]
    members += [each.func for each in members if isinstance(each, cached_property)]
    members += [inspect.unwrap(each) for each in members if inspect.isroutine(each)]  # what a decorator wraps
    for function in filter(inspect.isfunction, members):
        yield from _attributes_in(function.__code__)


@cache  # disassembling is slow, and each copy of an environment has the same code
def _attributes_in(code: CodeType) -> frozenset[str]:
    names = frozenset(each.argval for each in dis.get_instructions(code) if each.opname in ("LOAD_ATTR", "LOAD_METHOD"))
    return names.union(*(_attributes_in(each) for each in code.co_consts if isinstance(each, CodeType)))
