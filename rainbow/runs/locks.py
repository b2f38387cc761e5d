"""Locks that the system lets go of if their process dies."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from rainbow.errors import BadInput


@contextmanager
def exclusive(path: Path, refusal: str) -> Iterator[None]:
    if _is_foreign(path):
        raise BadInput(f"{path} is not a lock of ours; move it, or choose another folder")
    lock = FileLock(path)
    try:
        lock.acquire(timeout=1)  # long enough to outlast `is_held`
    except Timeout:
        raise BadInput(refusal) from None
    try:
        yield
    finally:
        lock.release()


def is_held(path: Path) -> bool:
    if not path.exists() or _is_foreign(path):
        return False
    try:
        with FileLock(path, timeout=0):
            return False
    except Timeout:
        return True
    except OSError:  # a folder that we may only read
        return False


def _is_foreign(path: Path) -> bool:
    """Ours are empty, and locking a file would empty it."""
    return path.exists() and path.stat().st_size > 0
