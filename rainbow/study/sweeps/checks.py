"""What a sweep refuses before it starts any job."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from rainbow.errors import BadInput
from rainbow.runs.code_checks import checked_source
from rainbow.runs.fitting import check_origin
from rainbow.runs.folder import RunFolder
from rainbow.runs.idle_settings import idle_settings, typed_settings
from rainbow.runs.request import Request
from rainbow.runs.resuming import RunState, run_state
from rainbow.settings.config import Config
from rainbow.settings.idle import without_idle
from rainbow.settings.needs import Task
from rainbow.settings.variants import variant_name


class Checked(NamedTuple):
    request: Request
    state: RunState
    task: Task


def check_jobs(requests: list[Request]) -> list[Checked]:
    jobs = []
    for request in requests:
        config, folder = request.config, RunFolder(request.run_dir)
        state = run_state(config, folder, "--out")
        if state is RunState.NEW:
            check_origin(config)
        jobs.append(Checked(request, state, checked_source(request, state, "--out").task))
    first_seed = [job for job in jobs if job.request.config.seed == requests[0].config.seed]
    _refuse_idle_settings(first_seed)
    _refuse_twins(first_seed)
    return jobs


def _refuse_idle_settings(jobs: list[Checked]) -> None:
    """A setting may be idle in some of the jobs that have it, but not in all."""
    typed_in = Counter(name for job in jobs for name in typed_settings(job.request))
    idle = [each for job in jobs for each in idle_settings(job.request, job.task).items()]
    idle_in = Counter(name for name, _ in idle)
    if reasons := {name: reason for name, reason in idle if idle_in[name] == typed_in[name]}:
        raise BadInput("; ".join(reasons.values()))


def _refuse_twins(jobs: list[Checked]) -> None:
    """Twins that have both begun may go on."""
    firsts: dict[Config, Checked] = {}
    for job in jobs:
        first = firsts.setdefault(replace(without_idle(job.request.config, job.task), label=""), job)
        if first is not job and RunState.NEW in (first.state, job.state):
            names = " and ".join(variant_name(each.request.config) for each in (first, job))
            raise BadInput(f"the variants {names} have the same settings, apart from any that cannot act")
