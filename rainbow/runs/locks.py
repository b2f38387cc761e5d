"""Locks that do not outlive their process.

With `flock`, the system lets go of them, and the file stays empty. Without it, filelock takes the file itself for the
lock, and writes its holder there. A kill leaves that marker behind.
"""

import errno
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil
from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

from rainbow.errors import BadInput

_MARKER = re.compile(rb"(\d{1,9})\n([!-~]+)\n(\d+\n)?")  # pid, host and start time
_WITHOUT_FLOCK = (errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS)  # filelock itself gives way only to the last
_MOST_MARKER_BYTES = 1024
_WAIT_SECONDS = 1  # outlasts `is_held`, and the moment between making a marker and filling it


class _Holder(NamedTuple):
    pid: int
    host: str


@contextmanager
def exclusive(path: Path, refusal: str) -> Iterator[None]:
    if _is_foreign(path):
        raise BadInput(f"{path} is not a lock of ours; move it, or choose another folder")
    lock = _lock(path)
    try:
        try:
            _acquire(path, lock)
        except OSError as error:
            if error.errno not in _WITHOUT_FLOCK:
                raise
            _acquire(path, lock := SoftFileLock(path))
    except Timeout:
        if holder := _holder(path):  # no process can be looked up on another host
            refusal += f" (pid {holder.pid} on {holder.host}); if that has ended, remove {path}"
        raise BadInput(refusal) from None
    try:
        yield
    finally:
        lock.release()


def is_held(path: Path) -> bool:
    if not path.exists() or _is_foreign(path):
        return False
    lock = _lock(path)
    try:
        with lock.acquire(timeout=0):
            return False
    except Timeout:
        return not _is_abandoned(path, lock)
    except OSError:  # a folder that we may only read
        return False


def _lock(path: Path) -> BaseFileLock:
    """A marker counts even where `flock` works, as its holder's machine may have none."""
    return SoftFileLock(path) if _holder(path) else FileLock(path)


def _acquire(path: Path, lock: BaseFileLock) -> None:
    """filelock clears a dead holder's marker only by an atomic swap, which network file systems lack."""
    try:
        lock.acquire(timeout=_WAIT_SECONDS)
    except Timeout:
        if not _is_abandoned(path, lock):
            raise
        with SoftFileLock(f"{path}.clearing", timeout=_WAIT_SECONDS):  # or we might remove a rival's new marker
            if _is_abandoned(path, lock):
                path.unlink()
        lock.acquire(timeout=_WAIT_SECONDS)


def _is_abandoned(path: Path, lock: BaseFileLock) -> bool:
    """Its holder died on this host; or it has none, as in a run copied from a file system with `flock`."""
    if holder := _holder(path):
        return holder.host == _this_host() and not psutil.pid_exists(holder.pid)
    is_soft = hasattr(lock, "pid")
    with suppress(FileNotFoundError):
        status = path.stat()
        return is_soft and not status.st_size and time.time() - status.st_mtime >= _WAIT_SECONDS
    return False


def _is_foreign(path: Path) -> bool:
    """Locking a stranger's file could empty or remove it."""
    content = _content(path)
    return bool(content) and not _MARKER.fullmatch(content)


def _holder(path: Path) -> _Holder | None:
    match = _MARKER.fullmatch(_content(path))
    return _Holder(int(match[1]), match[2].decode()) if match else None


def _content(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_MOST_MARKER_BYTES)
    except (FileNotFoundError, NotADirectoryError):
        return b""
    except OSError:  # a folder, or another user's file
        return b"unreadable" if path.stat().st_size else b""


@cache
def _this_host() -> str | None:
    """As filelock spells it, which tells apart the containers of one machine."""
    with TemporaryDirectory() as folder, SoftFileLock(path := Path(folder) / "lock"):
        return holder.host if (holder := _holder(path)) else None
