"""SHA-256, and the seeds and short names that come from it."""

import hashlib


def digest(*parts: str | bytes | memoryview) -> str:
    """In hexadecimal, of the parts one after another."""
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(part.encode(errors="replace") if isinstance(part, str) else part)
    return hashed.hexdigest()


def derive_seed(seed: int, *purpose: str | int) -> int:
    """For one part of a run: 62 bits that depend on nothing but the arguments."""
    return int.from_bytes(bytes.fromhex(digest("/".join(map(str, (seed, *purpose)))))[:8], "little") >> 2


def shortened(text: str, most: int) -> str:
    """At most `most` characters, which still tell different texts apart."""
    return text if len(text) <= most else f"{text[: most - 9]}-{digest(text)[:8]}"
