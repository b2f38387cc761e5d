"""Turning Ctrl-C, SIGTERM and SIGUSR1 into a request that the loop honours at a safe point."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rainbow.errors import Interrupted

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, name)]
STOP_WITH_STDIN = "RAINBOW_STOP_WITH_STDIN"  # set for a sweep's job, which must not outlive its Dask worker


class StopRequest:
    def __init__(self) -> None:
        self.signal_number = 0
        self.deferred = False  # set once there is work to lose; until then a signal stops the process at once

    @property
    def signal_name(self) -> str:
        return signal.Signals(self.signal_number).name

    def handle(self, signal_number: int, _frame: object) -> None:
        self.signal_number = self.signal_number or signal_number
        if not self.deferred:
            raise Interrupted(
                f"stopped by {self.signal_name} while starting; run the same command again", signal_number
            )


@contextmanager
def catching_signals() -> Iterator[StopRequest]:
    request = StopRequest()
    on_main_thread = threading.current_thread() is threading.main_thread()  # Python allows handlers nowhere else
    previous = {number: signal.signal(number, request.handle) for number in STOP_SIGNALS if on_main_thread}
    if previous and os.environ.pop(STOP_WITH_STDIN, ""):
        threading.Thread(target=_stop_when_stdin_closes, daemon=True).start()
    try:
        yield request
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _stop_when_stdin_closes() -> None:
    while os.read(0, 1024):
        pass
    signal.raise_signal(signal.SIGTERM)
