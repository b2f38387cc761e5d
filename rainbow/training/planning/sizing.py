"""How many of a sweep's jobs this machine runs at once. Each then plans for its share, as any run does."""

from dataclasses import replace
from typing import NamedTuple

import torch

from rainbow.backends.devices import check_precision, find_device
from rainbow.data.loading import source_of
from rainbow.envs.source import EnvSource
from rainbow.errors import BadInput
from rainbow.runs import machine
from rainbow.runs.machine import Limits
from rainbow.settings.config import Config, EnvSettings
from rainbow.settings.parts import load_parts
from rainbow.settings.variants import variant_name
from rainbow.training.planning.cores import allot
from rainbow.training.planning.footprint import LearnerSize, gigabytes
from rainbow.training.planning.plan import on_device
from rainbow.training.planning.rehearsal import rehearse

_JOBS_PER_GPU = 2  # one job leaves a GPU idle while its emulators step
_DASK_WORKER_BYTES = 120_000_000


class Share(NamedTuple):
    jobs: int
    gpus: int  # to deal the jobs out among; 0 leaves the choice to each job's device setting
    limits: Limits  # of each job
    ram_bytes: int  # that the largest needs


def share_machine(configs: list[Config], wanted_jobs: int | None) -> Share:
    cores, ram, device = machine.available_cores(), machine.available_ram(), find_device(configs[0].device)
    for config in {(config.preset, config.precision): config for config in configs}.values():
        check_precision(on_device(config, device).precision, device)
    is_cuda, sizes = device.type == "cuda", rehearse_variants(configs)
    gpus = torch.cuda.device_count() if is_cuda and ":" not in configs[0].device else 0
    gpu_memory = torch.cuda.get_device_properties(device).total_memory if is_cuda else 0
    most = max(1, cores // max(map(_least_cores, configs)))
    most = min(wanted_jobs or (min(most, _JOBS_PER_GPU * max(1, gpus)) if is_cuda else most), len(configs))

    for jobs in range(most, 0, -1):
        per_gpu = -(-jobs // max(1, gpus))
        limits = Limits(max(1, cores // jobs), ram // jobs - _DASK_WORKER_BYTES, gpu_memory // per_gpu)
        if (need := _largest_need(configs, sizes, device, limits)) <= limits.ram:
            if jobs == most or not wanted_jobs:
                return Share(jobs, gpus, limits, need)
            break
    remedy = f"use --jobs {jobs}" if need <= limits.ram else "lower --replay-capacity or --batch-size, or get more RAM"
    raise BadInput(f"each job needs about {gigabytes(need)} of RAM, and the limit is {gigabytes(ram)}: {remedy}")


def rehearse_variants(configs: list[Config]) -> dict[Config, LearnerSize]:
    """For each variant's first job on each env. Refuses an environment or a user's part that cannot be used."""
    firsts = {(variant_name(config), config.env): config for config in reversed(configs)}.values()
    cpu = torch.device("cpu")  # a GPU's memory is for the jobs
    return {each: rehearse(each, _source(each).spaces, load_parts(each), cpu) for each in firsts}


def _least_cores(config: Config) -> int:
    return max(1, config.threads) + max(0, config.workers) + max(0, config.eval_processes)


def _largest_need(configs: list[Config], sizes: dict[Config, LearnerSize], device: torch.device, limits: Limits) -> int:
    """Of the heaviest variant on the heaviest game. Only compressed frames differ in size from game to game."""
    footprints = {each: allot(each, _source(each), size, device, limits).footprint for each, size in sizes.items()}
    heaviest = max(footprints, key=lambda each: footprints[each].ram_bytes)
    games = {each.game for each in configs} if heaviest.game and footprints[heaviest].storage == "compressed" else ()
    others = [replace(heaviest, game=game) for game in games if game]
    needs = [allot(each, _source(each), sizes[heaviest], device, limits).footprint.ram_bytes for each in others]
    return max([footprints[heaviest].ram_bytes, *needs])


def _source(config: Config) -> EnvSource:
    return source_of(config, EnvSource(EnvSettings()))
