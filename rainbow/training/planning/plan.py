"""What a run will use on this machine. Making a plan checks everything that can be checked, and writes nothing."""

from dataclasses import dataclass, replace
from functools import partial

import torch

from rainbow.backends.choice import choose_backend
from rainbow.backends.devices import (
    check_precision,
    describe_device,
    find_device,
    free_device_memory,
    multiplies_bfloat16,
)
from rainbow.data.loading import load_transitions, observed_columns
from rainbow.data.tables import listed
from rainbow.envs.source import EnvSource
from rainbow.errors import BadInput
from rainbow.evaluation.processes import pack_code
from rainbow.runs import machine
from rainbow.runs.folder import RunFolder
from rainbow.runs.machine import Limits, job_limits
from rainbow.runs.scoring import score_text
from rainbow.settings.config import Config, off_default
from rainbow.settings.parts import Parts, is_code
from rainbow.settings.presets import latest_version
from rainbow.settings.resolve import as_preset
from rainbow.settings.values import as_flag
from rainbow.settings.variants import variant_name
from rainbow.training.build import Hardware
from rainbow.training.planning.cores import EvaluationPlan, allot
from rainbow.training.planning.footprint import Footprint, check_fits, gigabytes
from rainbow.training.planning.rehearsal import rehearse, rehearse_device, rehearse_graphs

_DAYS_OF_UPDATES_ON_A_CPU = 3_000_000
_SAMPLES_WORTH_COMPILING = 8_000_000  # compiling takes about a minute, and saves about 7 µs on each


@dataclass(frozen=True)
class Plan:
    requested: Config  # as it is stored
    config: Config  # as it runs
    folder: RunFolder
    source: EnvSource
    parts: Parts
    hardware: Hardware
    backend_reason: str
    evaluation: EvaluationPlan
    eval_workers: int  # emulator processes of an evaluation in line
    footprint: Footprint

    @property
    def eval_source(self) -> EnvSource:
        if self.config.eval_sticky_actions < 0:
            return self.source
        return EnvSource(replace(self.source.settings, sticky_actions=self.config.eval_sticky_actions))

    def describe(self, time: str = "", simulator: str = "") -> str:
        config, hardware, footprint = self.config, self.hardware, self.footprint
        threads = f", {hardware.threads} thread(s)" if hardware.device.type == "cpu" else ""
        replay = f"{footprint.storage}: {gigabytes(footprint.replay_bytes)} of RAM"
        if footprint.storage == "device":
            replay = "with the frames on the GPU"
        on_gpu = f", {gigabytes(footprint.device_bytes)} of the GPU's memory" if footprint.device_bytes else ""
        version = (
            "" if config.preset_version == latest_version(config.preset) else f" (version {config.preset_version})"
        )
        playing = f"{config.num_envs} environment(s), {hardware.workers} worker process(es)"
        if config.vector or config.is_a_log:
            playing = "no environment" if config.is_a_log else f"one vector environment of {config.num_envs:,} copies"
        rows = {
            "game" if config.game else "env": self._describe_task(),
            "reads": self._describe_reading(),
            "log": self._describe_log(),
            "agent": f"{variant_name(config)}, preset {config.preset}{version}, seed {config.seed}",
            "starts": self._describe_start(),
            "device": f"{describe_device(hardware.device)}{threads}; {playing}",
            "backend": f"{hardware.backend}, as {self.backend_reason}",
            "numbers": self._describe_numbers(),
            "evaluation": self.evaluation.describe() if config.eval_episodes else "off",
            "length": f"{config.steps * config.frames_per_step:,} frames, {config.steps:,} steps, "
            f"{config.total_updates:,} updates",
            "simulator": simulator,
            "time": time,
            "replay": f"{config.replay_capacity:,} transitions, {replay}",
            "in all": f"about {gigabytes(footprint.ram_bytes)} of RAM{on_gpu} "
            f"and {gigabytes(footprint.disk_bytes)} of disk",
            "run folder": str(self.folder.path),
        }
        if config.is_a_log:
            rows |= {"length": f"{config.total_updates:,} updates", "replay": ""}
        lines = [f"{name:<11}{text}" for name, text in rows.items() if text]
        if hardware.device.type == "cpu" and config.total_updates >= _DAYS_OF_UPDATES_ON_A_CPU:
            quick = "fast" if config.game else "auto"
            remedy = "" if config.preset == quick else f" --preset {quick} learns in minutes."
            lines.append(f"On a CPU this will take {'days' if config.game else 'hours or days'}.{remedy}")
        elif hardware.device.type == "cuda" and config.game and config.preset in ("paper", "fast"):
            lines.append("On a GPU with many cores, --preset fast-gpu learns in minutes.")
        if hardware.device.type == "cuda" and config.game and config.num_envs < config.update_period_steps:
            lines.append(
                f"With {config.num_envs} environment(s) the GPU mostly waits. "
                "--num-envs 32 makes the same updates for each step, several times as fast."
            )
        return "\n".join(lines)

    def _describe_log(self) -> str:
        if not (config := self.config).data:
            return ""
        log, columns = load_transitions(config, self.source), observed_columns(config)
        use = (
            "a tenth is held out" if config.is_a_log else f"{config.logged_samples} of each batch's {config.batch_size}"
        )
        lines = [
            f"{len(log.actions):,} steps in {len(log.lengths):,} episode(s), which score "
            f"{score_text(log.rewards.sum(dtype=float) / len(log.lengths))} on average; {use}"
        ]
        lines += [f"the observation is {listed(columns)}"] if columns else []
        lines += [f"the actions are {listed(self.source.spaces.action_names)}"] if config.is_a_log else []
        return ("\n" + " " * 11).join(lines)

    def _describe_numbers(self) -> str:
        config, device = self.config, self.hardware.device
        phrases = ["the torso in bfloat16"] if config.precision == "bf16" else []
        if config.precision != self.requested.precision:
            phrases = ["float32 in place of the preset's bfloat16, which this device has no hardware for"]
        phrases += ["TensorFloat-32"] if config.tf32 and device.type == "cuda" else []
        phrases += ["compiled, which takes about a minute at each start"] if config.compile else []
        return "; ".join(phrases)

    def _describe_start(self) -> str:
        config = self.config
        epsilon = f", with ε at {config.epsilon_start:g} (--epsilon-start)" if config.uses_epsilon else ""
        return f"from the weights of {config.init_from}{epsilon}" if config.init_from else ""

    def _describe_task(self) -> str:
        config, spaces = self.config, self.source.spaces
        phrases = [f"{spaces.action_count} actions" + (", masked" if spaces.layout.mask_size else "")]
        phrases += [f"sticky with chance {config.sticky_actions:g}"] if config.sticky_actions else []
        phrases += ["rewards clipped to [-1, 1] for learning"] if config.env and config.clip_rewards else []
        shown = ("mode", "difficulty", "env_kwargs", "wrappers", *(["max_episode_frames"] if config.env else []))
        phrases += [as_flag(name, value) for name, value in off_default(config.rules).items() if name in shown]
        return f"{config.task} ({', '.join(phrases)})"

    def _describe_reading(self) -> str:
        config, spaces, lines = self.config, self.source.spaces, []
        for each in spaces.layout.inputs:
            stored, seen = ("×".join(map(str, shape)) for shape in (each.shape, each.seen_shape(config.history)))
            key = "" if each.key is None else f"{each.key}: "
            is_standardised = each.kind == "vector" and config.standardise and not is_code(config.torso)
            scale = "÷ 255" if each.kind == "image" else "standardised" if is_standardised else "unscaled"
            lines.append(f"{key}{each.kind}, {each.dtype} {stored}; the network sees {seen}, {scale}")
        lines += [f"{key}: text, which is left out" for key in spaces.left_out]
        if spaces.layout.stacked and config.history == 1:
            lines.append("the frames come stacked, so they are not stacked again")
        return ("\n" + " " * 11).join(lines)


def make_plan(config: Config, folder: RunFolder, source: EnvSource, parts: Parts) -> Plan:
    requested, device, in_line_as = config, find_device(config.device), ""
    if source.copies(2) < 2:
        config = replace(config, num_envs=config.num_envs if config.vector else 1, workers=0, eval_every=0)
        in_line_as = "only one copy can be open, and so only at the end"
    config = on_device(config, device)
    if not folder.has_begun():  # a run under way must go on wherever it is moved to
        check_precision(config.precision, device)
    size = rehearse(config, source.spaces, parts, device)
    # A sweep's jobs take memory as their replays fill, so none can tell from what is free what the others will need.
    free_on_gpu = free_device_memory(device)
    limits = Limits(machine.available_cores(), machine.available_ram(), min(free_on_gpu, job_limits().gpu_memory))
    share = allot(config, source, size, device, limits, in_line_as)
    if share.evaluation.processes and (obstacle := _why_code_cannot_travel(source, parts)):
        share = allot(config, source, size, device, limits, obstacle)
    threads, workers, eval_workers, evaluation, footprint = share
    if (workers or eval_workers) and (obstacle := _why_code_cannot_travel(source, {})):
        raise BadInput(f"{obstacle}; use --workers 0")

    already_saved = sum(path.stat().st_size for path in folder.resume.glob("*.safetensors"))
    check_fits(footprint, limits.ram, machine.available_disk(folder.path) + already_saved, free_on_gpu)
    if device.type == "mps":
        rehearse_device(config, source.spaces, device)
    hazard = partial(rehearse_graphs, config, source.spaces, parts, device)
    backend = choose_backend(config, source.spaces.layout, device, hazard)
    if config.auto_compile and backend.name == "cuda-graphs" and _repays_compiling(config):
        config = replace(config, compile=True)
    hardware = Hardware(device, threads, workers, footprint.storage, backend.name)
    return Plan(requested, config, folder, source, parts, hardware, backend.reason, evaluation, eval_workers, footprint)


def on_device(config: Config, device: torch.device) -> Config:
    """A preset's bfloat16 gives way to float32 where it would be emulated."""
    if config.precision == as_preset(config).precision == "bf16" and not multiplies_bfloat16(device):
        return replace(config, precision="float32")
    return config


def _repays_compiling(config: Config) -> bool:
    """By the whole run, and not by what is left of it: compiled code rounds differently, and a resume is exact."""
    return config.total_updates * config.batch_size >= _SAMPLES_WORTH_COMPILING


def _why_code_cannot_travel(source: EnvSource, parts: Parts) -> str:
    try:
        pack_code(source, parts)
    except Exception as error:
        return f"your code cannot be sent to another process ({error})"
    return ""
