"""Independent seeds for the parts of a run, all derived from one."""

import hashlib


def derive_seed(seed: int, *purpose: str | int) -> int:
    """A 62-bit seed that depends on nothing but the arguments."""
    digest = hashlib.sha256("/".join(map(str, (seed, *purpose))).encode()).digest()
    return int.from_bytes(digest[:8], "little") >> 2
