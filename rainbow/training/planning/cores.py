"""How a run shares its part of a machine out: among the network's threads, emulator workers and evaluation."""

import math
import os
from typing import NamedTuple

import torch

from rainbow.envs.source import EnvSource
from rainbow.errors import BadInput
from rainbow.runs import machine
from rainbow.runs.machine import Limits
from rainbow.settings.config import Config
from rainbow.training.planning.footprint import COMFORTABLE_SHARE, Footprint, LearnerSize, estimate, unused_cuda_bytes

_STEPS_WORTH_A_PROCESS = 20_000  # one takes seconds to start
_SNAPSHOTS_PER_PROCESS = 2  # so that a long evaluation, which holds back the later results, leaves no process idle
_EVALUATION_PROCESS_BYTES = {"cpu": 0.45e9, "mps": 1e9, "cuda": 2.5e9}
_EVALUATION_PROCESS_DEVICE_BYTES = 0.8e9  # mostly CUDA's context
_SNAPSHOT_BYTES_PER_WEIGHT = 12  # three copies: in RAM, as it is sent and played; on disk, in three checkpoints


class EvaluationPlan(NamedTuple):
    processes: int  # 0: in line
    device: torch.device  # of the processes
    why_in_line: str = ""

    @property
    def most_snapshots(self) -> int:
        """The longest backlog. When it is full, training waits."""
        return self.processes * _SNAPSHOTS_PER_PROCESS

    @property
    def device_bytes(self) -> int:
        return int(self.processes * _EVALUATION_PROCESS_DEVICE_BYTES) if self.device.type == "cuda" else 0

    def disk_bytes(self, weights: int) -> int:
        return self.most_snapshots * weights * _SNAPSHOT_BYTES_PER_WEIGHT

    def ram_bytes(self, weights: int) -> int:
        process = _EVALUATION_PROCESS_BYTES[self.device.type] + unused_cuda_bytes(self.device.type)
        return int(self.processes * process) + self.disk_bytes(weights)

    def describe(self) -> str:
        if self.processes:
            return f"beside training, in up to {self.processes} process(es) on {self.device}"
        return f"in line, as {self.why_in_line}"


class Allotment(NamedTuple):
    threads: int
    workers: int  # emulator processes of training
    eval_workers: int  # and of an evaluation in line
    evaluation: EvaluationPlan
    footprint: Footprint  # of them all


def allot(
    config: Config, source: EnvSource, size: LearnerSize, device: torch.device, limits: Limits, in_line_as: str = ""
) -> Allotment:
    """`in_line_as` is any reason, beyond the settings and the limits, why no other process can evaluate."""
    cores, has_images = limits.cores, "image" in source.spaces.layout.kinds
    threads = config.threads or (machine.default_threads(cores) if has_images else 1)
    most_workers = max(_count_workers(config, cores, threads))
    footprint = estimate(config, source, size, device.type, most_workers, limits.ram, limits.gpu_memory)
    spare_ram, spare_on_gpu = limits.ram - footprint.ram_bytes, limits.gpu_memory - footprint.device_bytes
    evaluation = plan_evaluation(config, device, cores, threads, spare_ram, size.weights, spare_on_gpu)
    evaluation = EvaluationPlan(0, device, in_line_as) if in_line_as else evaluation
    footprint = footprint._replace(
        ram_bytes=footprint.ram_bytes + evaluation.ram_bytes(size.weights),
        disk_bytes=footprint.disk_bytes + evaluation.disk_bytes(size.weights),
        device_bytes=footprint.device_bytes + evaluation.device_bytes,
    )
    workers, eval_workers = _count_workers(config, max(1, cores - evaluation.processes), threads)
    return Allotment(threads, workers, eval_workers, evaluation, footprint)


def plan_evaluation(
    config: Config,
    device: torch.device,
    cores: int,
    threads: int,
    spare_ram: int,
    weights: int,
    spare_on_gpu: float = math.inf,
) -> EvaluationPlan:
    """How many processes evaluate beside a run on `device`."""
    if reason := _why_in_line(config):
        return EvaluationPlan(0, device, reason)
    due_before_the_end = (config.steps - 1) // config.eval_every
    if config.eval_processes > 0:
        return EvaluationPlan(min(config.eval_processes, due_before_the_end), device)

    workers, _ = _count_workers(config, cores, threads)
    if device.type == "cpu":
        free_cores, most = cores - threads - workers, 2  # training is slow here, so few evaluations overlap
    else:
        free_cores, most = cores - 1 - workers, 8
        if config.workers < 0:  # their automatic count gives way
            free_cores = max(free_cores, cores // 3)
    room = spare_ram / EvaluationPlan(1, device).ram_bytes(weights)
    if device.type == "cuda":
        room = min(room, spare_on_gpu / _EVALUATION_PROCESS_DEVICE_BYTES)
    fitting = int(COMFORTABLE_SHARE * room)
    if min(free_cores, fitting) < 1:
        return EvaluationPlan(0, device, "no core is free" if free_cores < 1 else "memory is short")
    return EvaluationPlan(min(free_cores, most, fitting, due_before_the_end), device)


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
    if not config.game or config.own_parts:  # it may lean on state that only this process has
        own = "--env" if config.env else f"your own {' or '.join(config.own_parts)}"
        return f"{own} goes to other processes only with --eval-processes N"
    return ""


def _count_workers(config: Config, cores: int, threads: int) -> tuple[int, int]:
    """For training, and for evaluation, during which the network's threads have little to do."""
    if config.workers > 0 and os.name != "posix":
        raise BadInput("worker processes need Linux or macOS; use --workers 0")
    if config.vector or config.is_a_log:
        return 0, 0
    if config.workers >= 0:
        return min(config.workers, config.num_envs), config.workers
    if not config.game or os.name != "posix":  # other environments are often too cheap to be worth a process
        return 0, 0
    workers = min(config.num_envs, cores - 1) if config.num_envs > 1 else 0
    return workers, max(workers, threads if threads > 1 else 0)
