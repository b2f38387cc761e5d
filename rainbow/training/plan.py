"""What a run will use on this machine. Making a plan checks everything that can be checked, and writes nothing."""

import os
from dataclasses import dataclass

from rainbow.agent.devices import describe_device, find_device
from rainbow.envs.source import EnvSource
from rainbow.errors import BadInput
from rainbow.runs import machine
from rainbow.runs.folder import RunFolder
from rainbow.settings.config import Config
from rainbow.settings.parts import Parts
from rainbow.settings.variants import variant_name
from rainbow.training.build import Hardware, choose_path
from rainbow.training.footprint import Footprint, check_fits, estimate, gigabytes
from rainbow.training.rehearsal import rehearse

_DAYS_OF_UPDATES_ON_A_CPU = 3_000_000


@dataclass(frozen=True)
class Plan:
    config: Config
    folder: RunFolder
    source: EnvSource
    parts: Parts
    hardware: Hardware
    eval_workers: int
    footprint: Footprint

    def describe(self) -> str:
        config, hardware, footprint = self.config, self.hardware, self.footprint
        path = choose_path(config, self.source.spaces, hardware.device)
        threads = f", {hardware.threads} thread(s)" if hardware.device.type == "cpu" else ""
        rows = {
            "game" if config.game else "env": f"{config.task} ({self.source.spaces.action_count} actions)",
            "agent": f"{variant_name(config)}, preset {config.preset}, seed {config.seed}",
            "device": f"{describe_device(hardware.device)}{threads}; "
            f"{config.num_envs} environment(s), {hardware.workers} worker process(es)",
            "path": f"{path.name}, as {path.reason}",
            "length": f"{config.steps * config.frames_per_step:,} frames, {config.steps:,} steps, "
            f"{config.total_updates:,} updates",
            "replay": f"{config.replay_capacity:,} transitions, {footprint.storage}: "
            f"{gigabytes(footprint.replay_bytes)} of RAM",
            "in all": f"about {gigabytes(footprint.ram_bytes)} of RAM and {gigabytes(footprint.disk_bytes)} of disk",
            "run folder": str(self.folder.path),
        }
        lines = [f"{name:<11}{text}" for name, text in rows.items()]
        if len(self.source.spaces.frame_shape) == 1 and config.preset != "classic-control":
            lines.append(f"The {config.preset} preset is tuned for Atari; --preset classic-control suits vectors.")
        elif hardware.device.type == "cpu" and config.total_updates >= _DAYS_OF_UPDATES_ON_A_CPU:
            lines.append("On a CPU this will take days. --preset fast learns in minutes.")
        return "\n".join(lines)


def make_plan(config: Config, folder: RunFolder, source: EnvSource, parts: Parts) -> Plan:
    device, cores = find_device(config.device), machine.available_cores()
    reads_images = len(source.spaces.frame_shape) == 2
    threads = config.threads or (machine.default_threads() if reads_images else 1)
    workers, eval_workers = _workers(config, cores, threads)
    ram_limit = machine.available_memory()
    size = rehearse(config, source.spaces, parts, device)
    footprint = estimate(config, source, size, device.type, max(workers, eval_workers), ram_limit)
    already_saved = sum(path.stat().st_size for path in folder.resume.glob("*.safetensors"))
    check_fits(footprint, ram_limit, machine.available_disk(folder.path) + already_saved)
    hardware = Hardware(device, threads, workers, footprint.storage)
    return Plan(config, folder, source, parts, hardware, eval_workers, footprint)


def _workers(config: Config, cores: int, threads: int) -> tuple[int, int]:
    """For training, and for evaluation, during which the network's threads have little to do."""
    if config.workers > 0 and os.name != "posix":
        raise BadInput("worker processes need Linux or macOS; use --workers 0")
    if config.workers >= 0:
        return min(config.workers, config.num_envs), config.workers
    if not config.game or os.name != "posix":  # other environments are often too cheap to be worth a process
        return 0, 0
    workers = min(config.num_envs, cores - 1) if config.num_envs > 1 else 0
    return workers, max(workers, threads if threads > 1 else 0)
