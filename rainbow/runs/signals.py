"""Turning Ctrl-C, SIGTERM, SIGHUP and SIGUSR1 into a request that the loop honours at a safe point."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from rainbow.errors import ECHO_SECONDS, ENDED_AT_ONCE, Interrupted

# Set for a sweep's job: its Dask worker's process id, and a file. It saves and stops when either is gone.
JOB_PARENT, JOB_FILE = "RAINBOW_JOB_PARENT", "RAINBOW_JOB_FILE"
_POLL_SECONDS = 0.25
_SAVING = b"\nrainbow: saving; Ctrl-C again ends at once\n"


class StopRequest:
    def __init__(self) -> None:
        self.signal_number = 0
        self.deferred = False  # set once there is work to lose; until then a signal stops the process at once
        self.is_for_a_job = JOB_FILE in os.environ  # of a sweep
        self._first_ctrl_c: float | None = None

    @property
    def signal_name(self) -> str:
        return signal.Signals(self.signal_number).name

    def handle(self, signal_number: int, _frame: object) -> None:
        self.signal_number = self.signal_number or signal_number
        if not self.deferred:
            raise Interrupted(
                f"stopped by {self.signal_name} while starting; run the same command again", signal_number
            )
        if signal_number != signal.SIGINT:  # a scheduler may repeat its signal, and still wants the save
            return
        if self._first_ctrl_c is None:
            self._first_ctrl_c = time.monotonic()
            with suppress(OSError):
                os.write(2, _SAVING)  # the signal may have come in the middle of a `print`
        elif time.monotonic() - self._first_ctrl_c > ECHO_SECONDS:
            raise Interrupted(ENDED_AT_ONCE, signal_number)


@contextmanager
def catching_signals() -> Iterator[StopRequest]:
    request = StopRequest()
    on_main_thread = threading.current_thread() is threading.main_thread()  # Python allows handlers nowhere else
    previous = {number: signal.signal(number, request.handle) for number in _stop_signals() if on_main_thread}
    if previous and JOB_FILE in os.environ:
        job = int(os.environ.pop(JOB_PARENT)), Path(os.environ.pop(JOB_FILE))
        threading.Thread(target=_stop_with_the_job, args=job, daemon=True).start()
    try:
        yield request
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _stop_signals() -> list[int]:
    if os.name != "posix":
        return [signal.SIGINT, signal.SIGTERM]
    is_under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, *([] if is_under_nohup else [signal.SIGHUP])]


def _stop_with_the_job(parent_id: int, file: Path) -> None:
    # Not by reading a pipe: on Windows, a pending read hangs the import of NumPy and SciPy.
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(parent_id)
        while file.exists() and parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_POLL_SECONDS)
    signal.raise_signal(signal.SIGTERM)
