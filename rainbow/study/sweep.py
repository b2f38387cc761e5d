"""A sweep from start to end: check every job, show the plan, run what is unfinished, and say how it went."""

import shlex
import time
from dataclasses import replace
from pathlib import Path

from rainbow.config import EnvSettings
from rainbow.envs.source import EnvSource
from rainbow.errors import BadInput, Interrupted, RunFailure
from rainbow.study.folders import run_status, write_manifest
from rainbow.study.grid import Job
from rainbow.study.status import summary
from rainbow.training.footprint import gigabytes
from rainbow.training.history import Standing, standing
from rainbow.training.progress import Progress
from rainbow.training.run_folder import RunFolder, exclusive
from rainbow.training.signals import StopRequest, catching_signals

_SECONDS_BETWEEN_LINES = 30
_MOST_NAMES = 8
_MANY_GAMES = 10


def sweep(jobs: list[Job], out: Path, most_jobs: int | None, scheduler: str | None, dry_run: bool) -> None:
    say = Progress().say
    if RunFolder(out).record.exists():
        raise BadInput(f"{out} is a run folder; choose another --out")
    with catching_signals() as stop:
        standings = [standing(job.config, RunFolder(out / job.path)) for job in jobs]
        unfinished = [job for job, each in zip(jobs, standings, strict=True) if each is not Standing.FINISHED]
        for job, each in zip(jobs, standings, strict=True):
            if each is Standing.NEW and job.config.init_from and not Path(job.config.init_from).exists():
                raise BadInput(f"{job.config.init_from} is missing")
        if not scheduler and len({job.config.task for job in unfinished}) > _MANY_GAMES:
            say("Sizing the jobs. For compressed replays, that means playing each game for about a second.")
        unfinished, workers, gpus, place = _fit(unfinished, most_jobs, scheduler)
        say(_describe_plan(jobs, standings, place, out))
        if dry_run:
            return
        out.mkdir(parents=True, exist_ok=True)
        with exclusive(out / ".lock", f"another sweep is running in {out}"):
            write_manifest(out, jobs)
            failures = _run(jobs, unfinished, out, scheduler, workers, gpus, stop) if unfinished else {}
        say(_summary(jobs, out))
    if stop.signal_number:
        message = f"stopped by {stop.signal_name}, with every job saved; run the same command to continue"
        raise Interrupted(message, stop.signal_number)
    if failures:
        job, error = next(iter(failures.items()))
        raise RunFailure(f"{len(failures)} job(s) failed, and the same command tries them again; {job.path}: {error}")
    say(f"To compare the variants: rainbow compare {shlex.quote(str(out))}")


def _fit(jobs: list[Job], most_jobs: int | None, scheduler: str | None) -> tuple[list[Job], int | None, int, str]:
    """The jobs with their share of a machine, how many run at once, the GPUs to deal out, and all that in words."""
    if not jobs:
        return [], 0, 0, "nothing left to run"
    if scheduler:
        EnvSource(jobs[0].config.part(EnvSettings)).spaces  # noqa: B018 (refuses an unusable environment)
        jobs = [Job(replace(job.config, threads=job.config.threads or 1), job.path) for job in jobs]
        return jobs, most_jobs, 0, f"the cluster at {scheduler}, one job to a worker thread"
    from rainbow.study.sizing import share_machine  # loads torch

    share = share_machine([job.config for job in jobs], most_jobs)
    place = f"this machine, {share.jobs} job(s) at once" + (f" on {share.gpus} GPU(s)" if share.gpus else "")
    place += f"; each gets {share.cores} core(s) and needs about {gigabytes(share.ram_bytes)} of RAM"
    return [Job(share.applied_to(job.config), job.path) for job in jobs], share.jobs, share.gpus, place


def _run(
    jobs: list[Job],
    unfinished: list[Job],
    out: Path,
    scheduler: str | None,
    most_jobs: int | None,
    gpus: int,
    stop: StopRequest,
) -> dict[Job, str]:
    from rainbow.study.cluster import Dispatcher, connect

    say, shown_at = Progress().say, time.monotonic()

    def keep_going() -> bool:
        nonlocal shown_at
        if time.monotonic() - shown_at >= _SECONDS_BETWEEN_LINES:
            say(_summary(jobs, out))
            shown_at = time.monotonic()
        return not stop.signal_number

    stop.deferred = True
    with connect(scheduler, most_jobs or 0) as client:
        dispatcher = Dispatcher(client, out, gpus, most_jobs, say)
        dispatcher.run(unfinished, keep_going)
    return dispatcher.failures


def _summary(jobs: list[Job], out: Path) -> str:
    return summary([run_status(out / job.path, job.config.steps) for job in jobs])


def _describe_plan(jobs: list[Job], standings: list[Standing], place: str, out: Path) -> str:
    def listed(setting: str) -> str:
        values = dict.fromkeys(getattr(job.config, setting) for job in jobs)
        names = [f"{value:,}" if setting == "steps" else str(value) for value in values]
        return ", ".join(names[:_MOST_NAMES]) + (f", … ({len(names)} in all)" if len(names) > _MOST_NAMES else "")

    finished, resumed, new = map(standings.count, (Standing.FINISHED, Standing.UNFINISHED, Standing.NEW))
    rows = {
        "games": listed("task"),
        "variants": listed("variant"),
        "seeds": listed("seed"),
        "each run": f"preset {listed('preset')}, {listed('steps')} steps",
        "runs": f"{len(jobs)}: {finished} finished, {resumed} to continue, {new} to start",
        "where": place,
        "folder": str(out),
    }
    return "\n".join(f"{name:<11}{text}" for name, text in rows.items())
