"""Train games × variants × seeds. The same command skips what is finished and continues the rest."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from rainbow.cli.flags import add_setting_flags, given_layers
from rainbow.cli.layered_help import add_layered_help
from rainbow.errors import BadInput
from rainbow.settings.config import Config
from rainbow.settings.files import Layer
from rainbow.settings.values import read_count

if TYPE_CHECKING:
    from rainbow.study.sweeps.grid import Job
    from rainbow.study.sweeps.placement import Placement

_MANY_GAMES, _MOST_REHEARSALS = 10, 3
_START_SECONDS = 5  # of a job's process
_EXAMPLES = {
    "pong-priorities --out study": "a shipped sweep",
    "--games pong boxing --seeds 3 --out study": "six runs",
    "grid.toml --out study --dry-run": "check your own file",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "rainbow sweep [FILE.toml] [--games GAME ...] --out DIR [options]"
    parser.add_argument(
        "file",
        nargs="?",
        type=Path,
        help="a sweep file, or a shipped one: atari-10, atari-100k, pong-priorities, no-priority or ablations",
    )
    parser.add_argument("--games", nargs="+", metavar="GAME", help="Atari games, or the suites atari100k and atari57")
    parser.add_argument("--envs", nargs="+", metavar="ID", help="Gymnasium environments")
    parser.add_argument(
        "--variants",
        nargs="+",
        metavar="NAME",
        help="full, no-priority, no-double, no-resets, …, kl-priority, dqn or pal",
    )
    parser.add_argument("--seeds", metavar="COUNT", help="runs of each game and variant, from --seed up [1]")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the folder for all the runs")
    parser.add_argument("--jobs", metavar="N", help="runs at once [by the cores, RAM and GPUs]")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler whose workers all see --out")
    parser.add_argument(
        "--baselines", action=argparse.BooleanOptionalAction, default=True, help="measure random play and held actions"
    )
    add_setting_flags(parser, usual=("preset", "steps"), leave_out=("run_dir", "label"))
    parser.add_argument("--dry-run", action="store_true", help="show the plan and stop")
    add_layered_help(parser, _EXAMPLES)


def run(options: argparse.Namespace) -> None:
    from rainbow.runs.config_files import refuse_stored_code
    from rainbow.settings.layers import merge
    from rainbow.study.sweeps.grid import Grid, read_sweep_file
    from rainbow.study.sweeps.sweep import sweep

    grid = read_sweep_file(options.file) if options.file else Grid()
    config_file, flags = given_layers(options)
    for layer in grid.settings:
        refuse_stored_code(options.file, layer, flags)
    one_task = flags.keys() & {"game", "env"}
    if (options.games or options.envs) and one_task:
        raise BadInput("give one of --games, --game and --env; --envs is for several environments")
    grid.settings += [config_file, flags]
    if options.games or options.envs or one_task:
        grid.games, grid.envs = options.games or [], options.envs or []
    if not (grid.games or grid.envs) and not any(layer.get("game") or layer.get("env") for layer in grid.settings):
        raise BadInput("give --games, such as --games space_invaders, or --env, or a sweep file that names its games")
    grid.variants = options.variants or grid.variants
    grid.seeds = grid.seeds if options.seeds is None else read_count("seeds", options.seeds, least=1)
    most_jobs = None if options.jobs is None else read_count("jobs", options.jobs, least=1)
    place, out = partial(_place, scheduler=options.scheduler), options.out.expanduser()
    jobs = grid.jobs(out)
    if minutes := merge(*grid.settings).get("minutes"):
        grid.settings.append(_fitted_to(minutes, jobs, partial(place, most_jobs=most_jobs)))
        jobs = grid.jobs(out)
    sweep(jobs, out, place, _seconds_for, most_jobs, options.scheduler, options.dry_run, options.baselines)


def _fitted_to(minutes: float, jobs: list["Job"], place: Callable[[list[Config]], "Placement"]) -> Layer:
    """One length for every run, so that they can be compared: what the slowest variant makes of the first task."""
    from rainbow.data.loading import source_of
    from rainbow.evaluation.protocol import run_protocol
    from rainbow.runs.advice import length_is_settled
    from rainbow.runs.folder import RunFolder
    from rainbow.runs.machine import Limits, limited_to
    from rainbow.runs.progress import Progress
    from rainbow.settings.parts import load_parts
    from rainbow.training.planning.minutes import fitted_to

    if begun := next((job for job in jobs if job.request.minutes and RunFolder(job.request.run_dir).has_begun()), None):
        Progress().say(length_is_settled(begun.config.steps))
        frames = begun.request.leaves_evaluation_open and run_protocol(begun.config, is_last=True).frame_budget
        return {"steps": begun.config.steps} | ({"eval_frames": frames} if frames else {})
    first, lengths = jobs[0].config, []
    with limited_to(place([job.config for job in jobs]).limits or Limits(cores=1)):
        for config, request in ((job.config, job.request) for job in jobs):
            if request.minutes and (config.task, config.seed) == (first.task, first.seed):
                source = source_of(config, request.source)
                lengths.append(fitted_to(minutes, config, source, load_parts(config), request.leaves_evaluation_open))
    return min(lengths, key=lambda layer: layer["steps"], default={"steps": first.steps})


def _seconds_for(jobs: list["Job"], placement: "Placement") -> float:
    """From rehearsals of a few jobs on this machine. On a cluster, that is with one job at a time, unless told."""
    from rainbow.data.loading import source_of
    from rainbow.runs.finding import run_status
    from rainbow.runs.folder import RunFolder
    from rainbow.runs.machine import Limits, limited_to
    from rainbow.settings.parts import load_parts
    from rainbow.settings.variants import variant_name
    from rainbow.training.planning.plan import make_plan
    from rainbow.training.planning.timing import expected_seconds

    kinds = list({(job.config.task, variant_name(job.config)): job for job in jobs}.values())
    timed = []
    with limited_to(placement.limits or Limits(cores=1)):
        for job in kinds[:: -(-len(kinds) // _MOST_REHEARSALS)]:
            source = source_of(job.config, job.request.source)
            plan = make_plan(job.config, RunFolder(job.request.run_dir), source, load_parts(job.config))
            timed.append(expected_seconds(plan) / job.config.steps)
    steps = sum(job.config.steps - run_status(job.request.run_dir).step for job in jobs)
    turns = -(-len(jobs) // (placement.jobs_at_once or 1))
    return turns * (fmean(timed) * steps / len(jobs) + _START_SECONDS)


def _place(configs: list[Config], most_jobs: int | None, scheduler: str | None) -> "Placement":
    """Check the jobs, and share this machine out among them. This is all that a sweep needs torch for."""
    from rainbow.backends.idle_gpu import warn_of_an_idle_gpu
    from rainbow.interop.trackers import check_installed
    from rainbow.runs import machine
    from rainbow.runs.progress import Progress
    from rainbow.study.sweeps.placement import Placement
    from rainbow.training.planning.footprint import gigabytes
    from rainbow.training.planning.sizing import rehearse_variants, share_machine

    if scheduler:
        rehearse_variants(configs)
        return Placement(None, most_jobs, 0, f"the cluster at {scheduler}, one job to a worker thread")
    for config in configs:
        check_installed(config)
    warn_of_an_idle_gpu(configs[0].device, Progress().warn)
    if len({config.task for config in configs}) > _MANY_GAMES:
        Progress().say("Sizing the jobs. For compressed replays, that means playing each game for about a second.")
    share = share_machine(configs, most_jobs)
    description = f"this machine, {share.jobs} job(s) at once" + (f" on {share.gpus} GPU(s)" if share.gpus else "")
    cores = min(share.limits.cores, machine.available_cores() / share.jobs)
    description += f"; each gets {cores:.3g} core(s) and needs about {gigabytes(share.ram_bytes)} of RAM"
    return Placement(share.limits, share.jobs, share.gpus, description)
