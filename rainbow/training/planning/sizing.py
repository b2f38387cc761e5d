"""How many of a sweep's jobs this machine runs at once, and each one's share of it."""

from dataclasses import dataclass, replace

import torch

from rainbow.backends.devices import check_precision, find_device
from rainbow.envs.source import EnvSource
from rainbow.errors import BadInput
from rainbow.runs import machine
from rainbow.settings.config import Config, EnvSettings
from rainbow.settings.parts import load_parts
from rainbow.settings.variants import variant_name
from rainbow.training.planning.cores import plan_evaluation
from rainbow.training.planning.footprint import COMFORTABLE_SHARE, DEVICE_SHARE, LearnerSize, estimate, gigabytes
from rainbow.training.planning.plan import on_device
from rainbow.training.planning.rehearsal import rehearse

_JOBS_PER_GPU = 2  # one job leaves a GPU idle while its emulators step
_DASK_WORKER_BYTES = 0.12e9


@dataclass(frozen=True)
class Share:
    jobs: int
    cores: int  # of each job
    gpus: int  # to deal the jobs out among; 0 leaves the choice to each job's device setting
    storage: str
    ram_bytes: int  # of the largest job
    eval_processes: dict[tuple[str, str], int]  # by variant and env

    def applied_to(self, config: Config) -> Config:
        """Settle what the user left automatic, as each job would otherwise take the whole machine."""
        eval_processes = self.eval_processes[variant_name(config), config.env]
        cores = self.cores - eval_processes
        spare_cores = cores - max(1, config.threads)
        workers = max(0, min(config.num_envs, spare_cores)) if config.game and config.num_envs > 1 else 0
        threads = min(machine.default_threads(), max(1, cores - workers)) if config.game else 1
        return replace(
            config,
            threads=config.threads or threads,
            workers=workers if config.workers < 0 and config.num_envs > 1 else config.workers,
            eval_processes=eval_processes if config.eval_processes < 0 else config.eval_processes,
            replay_storage=_settled_storage(config, self.storage),
        )


def _settled_storage(config: Config, storage: str) -> str:
    """`storage` is what the sweep has chosen for `auto`."""
    if config.replay_storage == "compact":
        return "device" if storage == "device" else "compressed"
    return storage if config.replay_storage == "auto" else config.replay_storage


def share_machine(configs: list[Config], wanted_jobs: int | None) -> Share:
    cores, ram = machine.available_cores(), machine.available_ram()
    device = find_device(configs[0].device)
    for config in {(config.preset, config.precision): config for config in configs}.values():
        check_precision(on_device(config, device).precision, device)
    gpus = torch.cuda.device_count() if device.type == "cuda" and ":" not in configs[0].device else 0
    jobs = max(1, cores // max(map(_least_cores, configs)))
    if device.type == "cuda":
        jobs = min(jobs, _JOBS_PER_GPU * max(1, gpus))
    jobs = min(wanted_jobs or jobs, len(configs))

    sizes = rehearse_variants(configs)
    # Memory is taken as a replay fills, so no job can tell from what is free how much the others will need.
    storage = "device" if device.type == "cuda" and _frames_fit(sizes, device, -(-jobs // max(1, gpus))) else "raw"
    need = _largest_need(configs, sizes, storage, device)
    if jobs * need > COMFORTABLE_SHARE * ram and (packed := _largest_need(configs, sizes, "compressed", device)) < need:
        storage, need = "compressed", packed
    if (fitting := ram // need) < (jobs if wanted_jobs else 1):
        remedy = f"use --jobs {fitting}" if fitting else "lower --replay-capacity or --batch-size, or get more RAM"
        raise BadInput(f"each job needs about {gigabytes(need)} of RAM, and the limit is {gigabytes(ram)}: {remedy}")
    jobs = min(jobs, fitting)
    job_cores, spare_ram = max(1, cores // jobs), ram // jobs - need

    eval_processes, added_ram = {}, 0
    for config, size in sizes.items():
        threads = config.threads or min(machine.default_threads(), job_cores)
        evaluation = plan_evaluation(config, device, job_cores, threads, spare_ram, size.weights)
        eval_processes[variant_name(config), config.env] = evaluation.processes
        if config.eval_processes < 0:  # any other count is in `need` already
            added_ram = max(added_ram, evaluation.ram_bytes(size.weights))
    return Share(jobs, job_cores, gpus, storage, need + added_ram, eval_processes)


def _least_cores(config: Config) -> int:
    return max(1, config.threads) + max(0, config.workers) + max(0, config.eval_processes)


def rehearse_variants(configs: list[Config]) -> dict[Config, LearnerSize]:
    """For each variant's first job on each env. Refuses an environment or a user's part that cannot be used."""
    firsts = {(variant_name(config), config.env): config for config in reversed(configs)}.values()
    cpu = torch.device("cpu")  # a GPU's memory is for the jobs
    return {each: rehearse(each, EnvSource(each.only(EnvSettings)).spaces, load_parts(each), cpu) for each in firsts}


def _frames_fit(sizes: dict[Config, LearnerSize], device: torch.device, jobs_per_gpu: int) -> bool:
    def need(config: Config, size: LearnerSize) -> int:
        source = EnvSource(config.only(EnvSettings))
        return estimate(replace(config, replay_storage="device"), source, size, "cuda", 0, ram_limit=0).device_bytes

    total = torch.cuda.get_device_properties(device).total_memory
    return jobs_per_gpu * max(need(*each) for each in sizes.items()) <= DEVICE_SHARE * total


def _largest_need(configs: list[Config], sizes: dict[Config, LearnerSize], storage: str, device: torch.device) -> int:
    """The heaviest variant on the heaviest game. Raw frames are the same size in every game."""

    def need(config: Config, size: LearnerSize) -> int:
        config = replace(config, replay_storage=_settled_storage(config, storage))
        source = EnvSource(config.only(EnvSettings))
        workers = config.workers if config.workers >= 0 else min(config.num_envs, machine.available_cores()) - 1
        footprint = estimate(config, source, size, device.type, workers, ram_limit=0)
        evaluation = plan_evaluation(config, device, cores=1, threads=1, spare_ram=0, weights=size.weights)  # if forced
        return int(footprint.ram_bytes + evaluation.ram_bytes(size.weights) + _DASK_WORKER_BYTES)

    needs = {config: need(config, size) for config, size in sizes.items()}
    heaviest = max(needs, key=needs.__getitem__)
    compresses = "compressed" in (storage, _settled_storage(heaviest, storage))
    games = {config.game for config in configs} - {heaviest.game} if compresses and heaviest.game else set()
    return max([needs[heaviest], *(need(replace(heaviest, game=game), sizes[heaviest]) for game in games)])
