"""How a run shares its cores out among emulator workers and evaluation processes."""

import math
import os
from typing import NamedTuple

import torch

from rainbow.errors import BadInput
from rainbow.settings.config import Config
from rainbow.training.planning.footprint import COMFORTABLE_SHARE, unused_cuda_bytes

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

    workers, _ = count_workers(config, cores, threads)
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


def count_workers(config: Config, cores: int, threads: int) -> tuple[int, int]:
    """For training, and for evaluation, during which the network's threads have little to do."""
    if config.workers > 0 and os.name != "posix":
        raise BadInput("worker processes need Linux or macOS; use --workers 0")
    if config.workers >= 0:
        return min(config.workers, config.num_envs), config.workers
    if not config.game or os.name != "posix":  # other environments are often too cheap to be worth a process
        return 0, 0
    workers = min(config.num_envs, cores - 1) if config.num_envs > 1 else 0
    return workers, max(workers, threads if threads > 1 else 0)
