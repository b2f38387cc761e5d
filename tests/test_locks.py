"""Locks on a file system without `flock`."""

import errno
import fcntl
import os
import subprocess
import sys
from contextlib import contextmanager

import filelock
import pytest

from rainbow.errors import BadInput
from rainbow.runs.locks import exclusive, is_held

pytestmark = [
    pytest.mark.skipif(not hasattr(filelock.UnixFileLock, "pid"), reason="this filelock needs flock"),
    pytest.mark.filterwarnings("ignore:flock not supported"),
]

HOLD = """
import errno, fcntl, pathlib, sys
from rainbow.runs.locks import exclusive

def flock(*_):
    raise OSError(errno.ENOSYS, "no flock")

fcntl.flock = flock
with exclusive(pathlib.Path(sys.argv[1]), "in use"):
    print("held", flush=True)
    sys.stdin.read()
"""


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK], ids=errno.errorcode.get)
def no_flock(monkeypatch, request):
    def flock(*_):
        raise OSError(request.param, "no flock")

    monkeypatch.setattr(fcntl, "flock", flock)


@contextmanager
def held_until_killed(path):
    command = [sys.executable, "-W", "ignore", "-c", HOLD, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"held\n"
        yield holder
        holder.kill()


def assert_can_be_taken(path):
    with exclusive(path, "in use"):
        assert is_held(path)
    assert not is_held(path) and list(path.parent.iterdir()) == []


@pytest.mark.slow
@pytest.mark.parametrize("can_swap", [True, False])
def test_a_holder_excludes_others_until_it_is_killed(tmp_path, no_flock, monkeypatch, can_swap):
    if not can_swap:  # as on NFS
        monkeypatch.setattr(filelock.SoftFileLock, "_try_break_stale_lock", lambda _: None)
    path = tmp_path / ".lock"
    with held_until_killed(path) as holder:
        assert is_held(path)
        with pytest.raises(BadInput, match=f"in use .pid {holder.pid} "), exclusive(path, "in use"):
            pass
    marker = path.read_bytes()
    assert marker and not is_held(path)
    path.write_bytes(marker)  # `is_held` may have cleared it
    assert_can_be_taken(path)


def test_a_holder_on_another_host_is_believed_even_where_flock_works(tmp_path):
    path = tmp_path / ".lock"
    path.write_text(marker := "999999999\nnode-17\n1\n")
    with pytest.raises(BadInput, match=r"on node-17\); if that has ended, remove .*\.lock"), exclusive(path, "in use"):
        pass
    assert is_held(path) and path.read_text() == marker


def test_the_empty_file_of_a_copied_run_holds_nothing(tmp_path, no_flock):
    (path := tmp_path / ".lock").touch()
    os.utime(path, (0, 0))
    assert not is_held(path)
    assert_can_be_taken(path)


def test_an_old_file_that_is_held_with_flock_is_not_cleared(tmp_path):
    with exclusive(path := tmp_path / ".lock", "in use"):
        os.utime(path, (0, 0))
        assert is_held(path) and path.exists()


@pytest.mark.parametrize("text", ["mine", "12345\n", "1\nmy notes\n"])
def test_a_strangers_file_is_left_alone(tmp_path, no_flock, text):
    (path := tmp_path / ".lock").write_text(text)
    with pytest.raises(BadInput, match="not a lock of ours"), exclusive(path, "in use"):
        pass
    assert not is_held(path) and path.read_text() == text
