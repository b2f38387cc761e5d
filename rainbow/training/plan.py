"""What a run will use on this machine. Making a plan checks everything that can be checked, and writes nothing."""

import os
from dataclasses import dataclass
from typing import NamedTuple

import torch

from rainbow.agent.devices import describe_device, find_device, free_device_memory
from rainbow.envs.source import EnvSource
from rainbow.errors import BadInput
from rainbow.evaluation.processes import pack_code
from rainbow.runs import machine
from rainbow.runs.folder import RunFolder
from rainbow.settings.config import Config
from rainbow.settings.parts import Parts, is_code
from rainbow.settings.variants import variant_name
from rainbow.training.build import Hardware, choose_path
from rainbow.training.footprint import COMFORTABLE_SHARE, Footprint, check_fits, estimate, gigabytes
from rainbow.training.rehearsal import rehearse

_DAYS_OF_UPDATES_ON_A_CPU = 3_000_000
_STEPS_WORTH_A_PROCESS = 20_000  # one takes seconds to start
_SNAPSHOTS_PER_PROCESS = 2  # so that a long evaluation, which holds back the later results, leaves no process idle
_EVALUATION_PROCESS_BYTES = {"cpu": 0.45e9, "mps": 1e9, "cuda": 2.5e9}
_SNAPSHOT_BYTES_PER_WEIGHT = 12  # three copies: in RAM, as it is sent and played; on disk, in three checkpoints


class EvaluationPlan(NamedTuple):
    processes: int  # 0: in line
    device: torch.device  # of the processes
    why_in_line: str = ""

    @property
    def most_snapshots(self) -> int:
        """The longest backlog. When it is full, training waits."""
        return self.processes * _SNAPSHOTS_PER_PROCESS

    def disk_bytes(self, weights: int) -> int:
        return self.most_snapshots * weights * _SNAPSHOT_BYTES_PER_WEIGHT

    def ram_bytes(self, weights: int) -> int:
        return int(self.processes * _EVALUATION_PROCESS_BYTES[self.device.type]) + self.disk_bytes(weights)

    def describe(self) -> str:
        if self.processes:
            return f"beside training, in up to {self.processes} process(es) on {self.device}"
        return f"in line, as {self.why_in_line}"


@dataclass(frozen=True)
class Plan:
    config: Config
    folder: RunFolder
    source: EnvSource
    parts: Parts
    hardware: Hardware
    evaluation: EvaluationPlan
    eval_workers: int  # emulator processes of an evaluation in line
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
            "evaluation": self.evaluation.describe() if config.eval_episodes else "off",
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
    ram_limit = machine.available_memory()
    size = rehearse(config, source.spaces, parts, device)
    device_limit, most_workers = free_device_memory(device), max(_workers(config, cores, threads))
    footprint = estimate(config, source, size, device.type, most_workers, ram_limit, device_limit)

    evaluation = plan_evaluation(config, device, cores, threads, ram_limit - footprint.ram_bytes, size.weights)
    if evaluation.processes and (obstacle := _why_code_cannot_travel(source, parts)):
        evaluation = EvaluationPlan(0, device, obstacle)
    workers, eval_workers = _workers(config, max(1, cores - evaluation.processes), threads)
    footprint = footprint._replace(
        ram_bytes=footprint.ram_bytes + evaluation.ram_bytes(size.weights),
        disk_bytes=footprint.disk_bytes + evaluation.disk_bytes(size.weights),
    )

    already_saved = sum(path.stat().st_size for path in folder.resume.glob("*.safetensors"))
    check_fits(footprint, ram_limit, machine.available_disk(folder.path) + already_saved, device_limit)
    hardware = Hardware(device, threads, workers, footprint.storage)
    return Plan(config, folder, source, parts, hardware, evaluation, eval_workers, footprint)


def plan_evaluation(
    config: Config, device: torch.device, cores: int, threads: int, spare_ram: int, weights: int
) -> EvaluationPlan:
    """How many processes evaluate beside a run on `device`, and where their networks run."""
    if reason := _why_in_line(config):
        return EvaluationPlan(0, device, reason)
    their_device = device
    due_before_the_end = (config.steps - 1) // config.eval_every
    if config.eval_processes > 0:
        return EvaluationPlan(min(config.eval_processes, due_before_the_end), their_device)

    workers, _ = _workers(config, cores, threads)
    if device.type == "cpu":
        free_cores, most = cores - threads - workers, 2  # training is slow here, so few evaluations overlap
    else:
        free_cores, most = cores - 1 - workers, 8
        if config.workers < 0:  # their automatic count gives way
            free_cores = max(free_cores, cores // 3)
    fitting = int(COMFORTABLE_SHARE * spare_ram / EvaluationPlan(1, their_device).ram_bytes(weights))
    if min(free_cores, fitting) < 1:
        return EvaluationPlan(0, device, "no core is free" if free_cores < 1 else "RAM is short")
    return EvaluationPlan(min(free_cores, most, fitting, due_before_the_end), their_device)


def _why_in_line(config: Config) -> str:
    """Whatever cores are free. Empty if there is no such reason."""
    if config.eval_processes == 0:
        return "--eval-processes 0 asks for it"
    if not (config.eval_episodes and 0 < config.eval_every < config.steps):
        return "none falls due before the end"
    if os.name != "posix":
        return "evaluation processes need Linux or macOS"
    if config.eval_processes > 0:
        return ""
    if config.steps < _STEPS_WORTH_A_PROCESS:
        return "the run is short"
    if not config.game or is_code(config.torso):  # it may lean on state that only this process has
        own = "--env" if config.env else "your own torso"
        return f"{own} goes to other processes only with --eval-processes N"
    return ""


def _why_code_cannot_travel(source: EnvSource, parts: Parts) -> str:
    try:
        pack_code(source, parts.get("torso"))
    except Exception as error:
        return f"the torso or environment cannot be sent to another process ({error})"
    return ""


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
