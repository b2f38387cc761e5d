"""A sweep from start to end: check every job, show the plan, run what is unfinished, and say how it went."""

import shlex
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from rainbow.errors import BadInput, Interrupted, RunFailure
from rainbow.runs.advice import unused_evaluation_settings
from rainbow.runs.finding import run_status
from rainbow.runs.folder import RunFolder
from rainbow.runs.locks import exclusive
from rainbow.runs.progress import Progress, duration
from rainbow.runs.resuming import RunState
from rainbow.runs.signals import StopRequest, catching_signals
from rainbow.settings.config import Config
from rainbow.settings.variants import variant_name
from rainbow.study.scores.statistics import seeds_for_a_verdict
from rainbow.study.status import summary
from rainbow.study.sweeps.checks import check_jobs
from rainbow.study.sweeps.folders import check_destinations, write_manifest
from rainbow.study.sweeps.grid import Job
from rainbow.study.sweeps.placement import Placement

_SECONDS_BETWEEN_LINES = 30
_MOST_NAMES = 8


_NOTHING_LEFT = Placement(None, 0, 0, "nothing left to run")


def sweep(
    jobs: list[Job],
    out: Path,
    place: Callable[[list[Config], int | None], Placement],
    time_jobs: Callable[[list[Job], Placement], float],
    most_jobs: int | None,
    scheduler: str | None,
    dry_run: bool,
    baselines: bool,
) -> None:
    progress = Progress()
    say = progress.say
    if RunFolder(out).holds_run():
        raise BadInput(f"{out} is a run folder; choose another --out")
    check_destinations(out, jobs)
    with catching_signals() as stop:
        checked = check_jobs([job.request for job in jobs])
        states = [each.state for each in checked]
        unfinished = [job for job, each in zip(jobs, states, strict=True) if each is not RunState.FINISHED]
        finished = [each.request for each in checked if each.state is RunState.FINISHED]
        for warning in dict.fromkeys(each for request in finished for each in unused_evaluation_settings(request, out)):
            progress.warn(warning)
        if most_jobs is None and not all(each.task.has_copies for each in checked):
            most_jobs = 1  # what one job holds, such as a port, another could not open
        placement = place([job.config for job in unfinished], most_jobs) if unfinished else _NOTHING_LEFT
        seconds = time_jobs(unfinished, placement) if dry_run and unfinished else 0
        say(_describe_plan(jobs, states, placement.description, seconds, out))
        if dry_run:
            return
        out.mkdir(parents=True, exist_ok=True)
        with exclusive(out / ".lock", f"another sweep is running in {out}"):
            write_manifest(out, jobs)
            failures = _run(jobs, unfinished, out, scheduler, placement, stop) if unfinished else {}
            if unfinished and baselines and not stop.signal_number:
                _measure_baselines(jobs, out, stop)
        say(_summary(jobs, out))
    if stop.signal_number:
        message = f"stopped by {stop.signal_name}, with every job saved; run the same command to continue"
        raise Interrupted(message, stop.signal_number)
    if failures:
        job, error = next(iter(failures.items()))
        raise RunFailure(f"{len(failures)} job(s) failed, and the same command tries them again; {job.path}: {error}")
    say(f"To compare the variants: rainbow compare {shlex.quote(str(out))}")


def _run(
    jobs: list[Job], unfinished: list[Job], out: Path, scheduler: str | None, placement: Placement, stop: StopRequest
) -> dict[Job, str]:
    from rainbow.study.sweeps.cluster import Dispatcher, connect

    say, shown_at = Progress().say, time.monotonic()

    def keep_going(at_once: int) -> bool:
        nonlocal shown_at
        if time.monotonic() - shown_at >= _SECONDS_BETWEEN_LINES:
            say(_summary(jobs, out, at_once))
            shown_at = time.monotonic()
        return not stop.signal_number

    stop.deferred = True
    with connect(scheduler, placement.jobs_at_once or 0) as client:
        dispatcher = Dispatcher(client, out, placement, say)
        dispatcher.run(unfinished, keep_going)
    return dispatcher.failures


def _measure_baselines(jobs: list[Job], out: Path, stop: StopRequest) -> None:
    from rainbow.study.missing_baselines import add_baselines

    def leave_if_stopped() -> None:
        if stop.signal_number:
            message = f"stopped by {stop.signal_name}, with every job ended; compare --baselines does the rest"
            raise Interrupted(message, stop.signal_number)

    folders = [RunFolder(out / job.path) for job in jobs]
    scored = [(folder, final["protocol"]) for folder in folders if (final := folder.final_evaluation())]
    add_baselines(scored, Progress().say, leave_if_stopped)


def _summary(jobs: list[Job], out: Path, at_once: int = 0) -> str:
    return summary([run_status(out / job.path, job.config.steps) for job in jobs], at_once)


def _describe_plan(jobs: list[Job], states: list[RunState], place: str, seconds: float, out: Path) -> str:
    def listed(values: Iterable[object]) -> str:
        names = list(dict.fromkeys(map(str, values)))
        return ", ".join(names[:_MOST_NAMES]) + (f", … ({len(names)} in all)" if len(names) > _MOST_NAMES else "")

    configs = [job.config for job in jobs]
    presets, lengths = listed(each.preset for each in configs), listed(f"{each.steps:,}" for each in configs)
    finished, resumed, new = map(states.count, (RunState.FINISHED, RunState.UNFINISHED, RunState.NEW))
    rows = {
        "games": listed(each.task for each in configs),
        "variants": listed(map(variant_name, configs)),
        "seeds": listed(each.seed for each in configs),
        "each run": f"preset {presets}, {lengths} steps",
        "runs": f"{len(jobs)}: {finished} finished, {resumed} to continue, {new} to start",
        "where": place,
        "time": f"about {duration(seconds)}" if seconds else "",
        "verdict": _too_few_seeds(configs),
        "folder": str(out),
    }
    return "\n".join(f"{name:<11}{text}" for name, text in rows.items() if text)


def _too_few_seeds(configs: list[Config]) -> str:
    tasks, seeds = len({each.task for each in configs}), len({each.seed for each in configs})
    comparisons = len(set(map(variant_name, configs))) - 1
    if not comparisons or seeds >= (least := seeds_for_a_verdict(tasks, comparisons)):
        return ""
    return f"compare can give none from {seeds} seed(s), however large the difference: it needs --seeds {least} or more"
