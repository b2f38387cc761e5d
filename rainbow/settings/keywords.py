"""`--env-kwargs` may hold a password or an API key, so only config.toml has its texts. All else has their digests."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from typing import Any

_DIGEST = re.compile(r"sha256:[0-9a-f]{16}")
_SHORTEST_SECRET = 6  # characters. A shorter text would also match ordinary words of a message


def digest(text: str) -> str:
    is_one = _DIGEST.fullmatch(text)
    return text if is_one else "sha256:" + hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def digests_of(env_kwargs: str) -> str:
    """With a digest in place of each text. Doing this twice changes nothing more."""
    return env_kwargs and _replace_texts(env_kwargs, digest)


def with_digests(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: digests_of(value) if name == "env_kwargs" else value for name, value in settings.items()}


def has_digests(env_kwargs: str) -> bool:
    return bool(_DIGEST.search(env_kwargs))


def without_texts(message: str, env_kwargs: str) -> str:
    """For a message from other people's code, which may quote its arguments."""
    texts: list[Any] = []
    _replace_texts(env_kwargs or "{}", texts.append)
    for text in sorted(texts, key=len, reverse=True):
        if len(text) >= _SHORTEST_SECRET:
            message = message.replace(text, digest(text)).replace(repr(text)[1:-1], digest(text))
    return message


def _replace_texts(env_kwargs: str, change: Callable[[str], object]) -> str:
    def changed(value: object) -> object:
        if isinstance(value, dict):
            return {key: changed(each) for key, each in value.items()}
        if isinstance(value, list):
            return [changed(each) for each in value]
        return change(value) if isinstance(value, str) else value

    return json.dumps(changed(json.loads(env_kwargs)), ensure_ascii=False)
