"""`--env-kwargs` may hold a password or an API key, so only config.toml has its texts, and no file a digest of them."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

HIDDEN = "(text)"
_SECRET_NAME = re.compile(r"key|token|pass|pw|secret|auth|credential|licen[cs]e|cookie|\bpin\b", re.IGNORECASE)
_PASSWORD_IN_AN_ADDRESS = re.compile(r"(?<=://)[^/@\s]+(?=@)")
_PLAIN_WORD = re.compile(r"[a-z_]{0,16}|\d+x\d+")
_SHORTEST_TEXT, _SHORTEST_SECRET = 6, 3  # characters. A shorter one would also match ordinary words of a message


def hidden(env_kwargs: str, placeholder: str = HIDDEN) -> str:
    return replace_texts(env_kwargs, lambda _, __: placeholder)


def with_texts_hidden(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: hidden(value) if name == "env_kwargs" else value for name, value in settings.items()}


def has_hidden_texts(env_kwargs: str) -> bool:
    return json.dumps(HIDDEN) in env_kwargs


def for_its_owner(env_kwargs: str) -> str:
    """For a terminal: plain words such as "ram" stay."""
    return replace_texts(without_secrets(env_kwargs), lambda _, text: text if _PLAIN_WORD.fullmatch(text) else HIDDEN)


def without_secrets(env_kwargs: str) -> str:
    """What tells one task from another. A key or a password only gives access, so it may change."""
    return replace_texts(
        env_kwargs, lambda name, text: HIDDEN if _SECRET_NAME.search(name) else _PASSWORD_IN_AN_ADDRESS.sub("", text)
    )


def without_texts(message: str, env_kwargs: str) -> str:
    """For a message from other people's code, which may quote its arguments."""
    texts: list[str] = []

    def note(name: str, text: str) -> None:
        if len(text) >= (_SHORTEST_SECRET if _SECRET_NAME.search(name) else _SHORTEST_TEXT):
            texts.extend([text, repr(text)[1:-1], json.dumps(text)[1:-1], *_PASSWORD_IN_AN_ADDRESS.findall(text)])

    replace_texts(env_kwargs, note)
    for text in sorted(texts, key=len, reverse=True):
        message = message.replace(text, HIDDEN)
    return message


def replace_texts(env_kwargs: str, change: Callable[[str, str], object]) -> str:
    """`change` gets each text with the keys that lead to it."""

    def changed(name: str, value: object) -> object:
        if isinstance(value, dict):
            return {key: changed(f"{name} {key}", each) for key, each in value.items()}
        if isinstance(value, list):
            return [changed(name, each) for each in value]
        return change(name, value) if isinstance(value, str) else value

    return env_kwargs and json.dumps(changed("", json.loads(env_kwargs)), ensure_ascii=False)
