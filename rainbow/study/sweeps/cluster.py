"""Handing jobs to Dask in order, and seeing each through to its end."""

import logging
import time
import uuid
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import dask
from distributed import Client, Event, Future, LocalCluster

from rainbow.errors import BadInput, RunFailure
from rainbow.runs.folder import RunFolder
from rainbow.runs.progress import Progress
from rainbow.runs.scoring import score_text
from rainbow.settings.stored import to_toml
from rainbow.study.sweeps import job as job_module
from rainbow.study.sweeps.grid import Job
from rainbow.study.sweeps.job import Outcome, run_job
from rainbow.study.sweeps.placement import Placement

_POLL_SECONDS = 1
_CONNECT_SECONDS = 10
_SAVE_SECONDS = 60
_MOST_ATTEMPTS = 3  # of a job that signals keep ending, as a lack of memory would
# Dask's monitors take several per cent of a core for each idle worker, and the jobs want every core.
_QUIET_DASK = {
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.scheduler.work-stealing-interval": "2s",
    "distributed.worker.profile.enabled": False,
}


@contextmanager
def connect(scheduler: str | None, local_workers: int) -> Iterator[Client]:
    with ExitStack() as resources:
        if scheduler is None:
            resources.enter_context(dask.config.set(_QUIET_DASK))
            # Processes and no dashboard: otherwise Dask listens on, or asks about, other interfaces than loopback.
            cluster = LocalCluster(
                n_workers=local_workers,
                threads_per_worker=1,
                processes=True,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # it serves HTTP anyway: not on a fixed port
                worker_dashboard_address="127.0.0.1:0",  # older releases would serve it on every interface
                memory_limit=0,
                silence_logs=logging.CRITICAL,
                preload=[job_module.__name__],
            )
            scheduler = resources.enter_context(cluster).scheduler_address
        try:
            client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
        except ValueError as error:
            raise BadInput(f"{scheduler!r} is no scheduler address, such as tcp://HOST:8786: {error}") from error
        except OSError as error:
            raise RunFailure(f"no Dask scheduler answers at {scheduler}") from error
        yield resources.enter_context(client)


class Dispatcher:
    """Dask gets only as many jobs as it has threads, since it would not keep a longer queue in order."""

    def __init__(self, client: Client, out: Path, placement: Placement, say: Callable[[str], None]):
        self._client, self._out, self._placement, self._say = client, out.absolute(), placement, say
        self._stop = Event(f"rainbow-stop-{uuid.uuid4().hex}", client)
        self._under_way: dict[Future, Job] = {}
        self._attempts: Counter[Job] = Counter()
        self._warned: set[str] = set()
        self.failures: dict[Job, str] = {}

    def run(self, jobs: list[Job], keep_going: Callable[[int], bool]) -> None:
        """Returns once no job is running: when all have ended, or `keep_going` says no and they are saved.

        That is called with the number of jobs that can run at once.
        """
        waiting, had_workers, at_once = deque(jobs), True, 0
        try:
            while (waiting or self._under_way) and keep_going(at_once):
                threads = self._count_threads()
                if had_workers and not threads:
                    self._say("Waiting for a Dask worker.")
                had_workers, at_once = bool(threads), min(threads, self._placement.jobs_at_once or threads)
                while waiting and len(self._under_way) < at_once:
                    self._submit(waiting.popleft())
                time.sleep(_POLL_SECONDS)
                for future in [future for future in self._under_way if future.done()]:
                    job = self._under_way.pop(future)
                    if self._needs_another_attempt(job, future):
                        waiting.appendleft(job)
        finally:
            self._stop_jobs()

    def _count_threads(self) -> int:
        with suppress(Exception):  # Dask has no one type for a lost connection
            if self._client.status == "running":
                return sum(self._client.nthreads().values())
        raise RunFailure("lost the Dask scheduler; the jobs save themselves, and the same command continues them")

    def _submit(self, job: Job) -> None:
        arguments = to_toml(job.config), self._out, job.path, Path.cwd(), self._placement, self._stop.name
        self._under_way[self._client.submit(run_job, *arguments, pure=False)] = job
        self._attempts[job] += 1
        self._say(f"started  {job.path}")

    def _needs_another_attempt(self, job: Job, future: Future) -> bool:
        try:
            outcome = future.result()
        except Exception as error:
            outcome = Outcome(1, f"{type(error).__name__}: {error}")
        for warning in outcome.warnings:
            if warning not in self._warned:  # most hold for every job alike
                Progress().warn(f"{job.path}: {warning}")
                self._warned.add(warning)
        if outcome.was_signalled and self._attempts[job] < _MOST_ATTEMPTS:
            self._say(f"stopped  {job.path}: it got a signal, and is taken up again")
            return True
        if outcome.exit_code:
            self.failures[job] = outcome.message
            self._say(f"failed   {job.path}: {outcome.message}")
        else:
            evaluation = RunFolder(self._out / job.path).final_evaluation()
            self._say(f"done     {job.path}" + (f": score {score_text(evaluation['mean'])}" if evaluation else ""))
        return False

    def _stop_jobs(self) -> None:
        def is_over(future: Future, job: Job) -> bool:
            # With no worker left, a future never ends, but its job's child may still be saving.
            ended = future.done() or not has_workers
            return ended and not RunFolder(self._out / job.path).is_locked()

        has_workers = False
        with suppress(Exception):  # without a scheduler, the jobs stop by themselves
            has_workers = bool(self._under_way) and bool(self._count_threads())
            self._stop.set()
        deadline = time.monotonic() + _SAVE_SECONDS
        while not all(is_over(*each) for each in self._under_way.items()) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
