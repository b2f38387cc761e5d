"""A second Ctrl-C ends a command even if its main thread hangs in C, or an environment swallows the interrupt."""

import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from rainbow.errors import ECHO_SECONDS, ENDED_AT_ONCE

_GRACE_SECONDS = 1  # for the main thread to leave in good order


@contextmanager
def ending_at_a_second_ctrl_c() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    # Python's handlers wait for the main thread, but each signal's number is written to this socket at once.
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    has_left = threading.Event()
    threading.Thread(target=_watch, args=(reader, has_left), daemon=True).start()
    previous = signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
    try:
        yield
    finally:
        has_left.set()
        signal.set_wakeup_fd(previous)
        writer.close()


def _watch(signals: socket.socket, has_left: threading.Event) -> None:
    pressed_at = []
    with signals:
        while number := signals.recv(1):
            if number[0] == signal.SIGINT:
                pressed_at.append(time.monotonic())
                if pressed_at[-1] - pressed_at[0] > ECHO_SECONDS and not has_left.wait(_GRACE_SECONDS):
                    _end()


def _end() -> None:
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.kill()
    with suppress(OSError):
        os.write(2, f"rainbow: {ENDED_AT_ONCE}\n".encode())
    os._exit(128 + signal.SIGINT)
