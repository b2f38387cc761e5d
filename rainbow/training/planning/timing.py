"""How long a run will take on this machine, from a short rehearsal; and so how many steps fit in a time."""

from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import numpy as np

from rainbow.agent.batches import dummy_batch
from rainbow.agent.policy import Policy
from rainbow.agent.policy_file import PolicyHeader
from rainbow.backends.choice import choose_backend
from rainbow.backends.devices import torch_set_up
from rainbow.backends.plain import PlainBackend
from rainbow.envs.inspection import Spaces, keeping_global_generators
from rainbow.envs.source import EnvSource
from rainbow.errors import BadInput
from rainbow.evaluation.evaluator import Evaluator, episodes_at_once
from rainbow.evaluation.protocol import Protocol
from rainbow.runs.folder import RunFolder
from rainbow.runs.progress import duration
from rainbow.settings.config import Config, EnvSettings
from rainbow.settings.parts import Parts
from rainbow.training.build import Hardware, build_learner, build_trainer
from rainbow.training.planning.plan import Plan, make_plan
from rainbow.training.trainer import Trainer

_LONG_ENOUGH_SECONDS = 1.0
_GLANCE_SECONDS, _MOST_SECONDS = 1.0, 5.0  # of rounds with updates: for a plan, and for --minutes
_REHEARSAL_STEPS = 100_000  # at most
# A trained agent's episodes cannot be known beforehand. These are typical lengths.
_GAME_STEPS, _EPISODE_STEPS = 1500, 250
_STEPS_WORTH_TIMING = 5_000
_MOST_STEPS = 10**15


class Pace(NamedTuple):
    """In seconds."""

    step: float  # without updates
    update: float  # what one adds to that
    evaluation_step: float

    def seconds(self, plan: Plan, steps: int, done_steps: int = 0) -> float:
        """To get from `done_steps` to the end of a run of `steps`."""
        config = plan.config
        periods = max(0, config.periods_until(steps)) - max(0, config.periods_until(done_steps))
        is_in_line = config.eval_every and not plan.evaluation.processes
        earlier = (steps - 1) // config.eval_every - done_steps // config.eval_every if is_in_line else 0
        evaluated = max(0, earlier) * _evaluation_steps(config, 0) + _evaluation_steps(
            config, config.final_eval_episodes
        )
        training = (steps - done_steps) * self.step + periods * config.updates_per_period * self.update
        return training + evaluated * self.evaluation_step


def describe_time(plan: Plan, done_steps: int) -> str:
    if plan.config.steps - done_steps < _STEPS_WORTH_TIMING:
        return ""
    seconds = measure_pace(plan, _GLANCE_SECONDS).seconds(plan, plan.config.steps, done_steps)
    return f"about {duration(seconds)}" + (f", from step {done_steps:,}" if done_steps else "")


def steps_in(minutes: float, config: Config, source: EnvSource, parts: Parts) -> int:
    """The length of a new run that ends that long from now, to three digits."""
    started = perf_counter()
    # Planned as a short run, since the preset's own length may not fit this machine.
    short = min(config.steps, config.learning_starts + _REHEARSAL_STEPS)
    plan = make_plan(replace(config, steps=short), RunFolder(Path("unused")), source, parts)
    pace = measure_pace(plan, min(_MOST_SECONDS, 2 * minutes))
    # Only a little is taken off, as the first rehearsal after an install also compiles.
    seconds = 60 * minutes - min(perf_counter() - started, 6 * minutes)
    low, high = config.learning_starts + config.update_period_steps, _MOST_STEPS
    if (least := pace.seconds(plan, low)) > seconds:
        raise BadInput(
            f"--minutes {minutes:g} leaves no time to learn: the warm-up and the last evaluation take about "
            f"{duration(least)} here; give more, or lower --learning-starts or --eval-episodes"
        )
    shortest = low
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if pace.seconds(plan, middle) <= seconds else (low, middle)
    return max(shortest, int(float(f"{low:.3g}")))


def measure_pace(plan: Plan, seconds: float) -> Pace:
    """Trains a throwaway agent for about that long. It changes nothing of the run."""
    config, spaces, hardware = plan.config, plan.source.spaces, plan.hardware
    is_plain = choose_backend(config, spaces.layout, hardware.device).name == "plain"
    may_be_slow = is_plain and hardware.device.type == "cpu" and "image" in spaces.layout.kinds
    warm_up_rounds = config.history + config.window_steps + 8
    warm_up = warm_up_rounds * config.num_envs
    config = replace(config, learning_starts=warm_up, steps=warm_up + _REHEARSAL_STEPS, schedule_steps=0, compile=False)
    with keeping_global_generators():
        with ExitStack() as resources:
            trainer = build_trainer(config, plan.source, plan.parts, hardware, resources)
            trainer.play_round()  # which may compile
            step = _seconds_a_step(trainer, lambda: trainer.step < warm_up)
            update = 0.0 if may_be_slow else _seconds_added_by_an_update(trainer, step, seconds)
            network = trainer.learner.copy_network()
        if may_be_slow:  # a whole round could take minutes
            update = seconds_an_update(config, spaces, plan.parts, hardware)
        header = PolicyHeader(config.only(EnvSettings), network.settings, spaces.layout, tuple(spaces.action_names))
        evaluation = (
            _seconds_an_evaluated_step(plan, Policy(network, header), seconds / 4) if config.eval_episodes else 0
        )
    return Pace(step, update, evaluation)


def _seconds_a_step(trainer: Trainer, goes_on: Callable[[], bool]) -> float:
    started, first_step = perf_counter(), trainer.step
    while goes_on():
        trainer.play_round()
    return (perf_counter() - started) / max(1, trainer.step - first_step)


def _seconds_added_by_an_update(trainer: Trainer, step: float, seconds: float) -> float:
    learner, config = trainer.learner, trainer.config
    _seconds_a_step(trainer, lambda: trainer.step < config.steps and learner.updates < 2)  # these set kernels up
    deadline, first_step, first_update = perf_counter() + seconds, trainer.step, learner.updates
    whole = _seconds_a_step(
        trainer, lambda: trainer.step < config.steps and (perf_counter() < deadline or learner.updates == first_update)
    )
    return max(0.0, whole - step) * (trainer.step - first_step) / max(1, learner.updates - first_update)


class _Enough(Exception):
    pass


def _seconds_an_evaluated_step(plan: Plan, policy: Policy, seconds: float) -> float:
    config, times = plan.config, []
    usual = Protocol(config.final_eval_episodes or config.eval_episodes, 0, config.eval_epsilon, config.eval_noise, 0)

    def count(_: object) -> None:
        times.append(perf_counter())
        if len(times) > 2 and times[-1] - times[1] > seconds:
            raise _Enough

    evaluator = Evaluator(plan.eval_source, lambda line: None, plan.eval_workers)
    with torch_set_up(policy.device, 1), closing(evaluator), suppress(_Enough):
        while True:
            evaluator.evaluate(policy, usual, count)
    return (times[-1] - times[1]) / (len(times) - 2) / episodes_at_once(plan.eval_source, usual)


def _evaluation_steps(config: Config, episodes: int) -> float:
    """Of one evaluation: of this many `episodes` or, for 0, of the usual length."""
    if config.eval_frames and not episodes:
        return config.eval_frames / config.frames_per_step
    most = config.max_episode_frames / config.frames_per_step
    return (episodes or config.eval_episodes) * min(most, _GAME_STEPS if config.game else _EPISODE_STEPS)


def seconds_an_update(config: Config, spaces: Spaces, parts: Parts, hardware: Hardware) -> float:
    """The batch doubles until it is whole, or slow enough to extend the line through the last two timings."""
    with torch_set_up(hardware.device, hardware.threads):
        backend = PlainBackend(build_learner(config, spaces, parts, hardware.device))
        samples = min(2, config.batch_size)
        seconds = _timed_update(backend, samples)
        while samples < config.batch_size:
            fewer, quicker = samples, seconds
            samples = min(2 * samples, config.batch_size)
            seconds = _timed_update(backend, samples)
            if seconds > max(_LONG_ENOUGH_SECONDS, 1.5 * quicker):  # so the samples outweigh the fixed cost
                return seconds + (config.batch_size - samples) * (seconds - quicker) / (samples - fewer)
    return seconds


def _timed_update(backend: PlainBackend, samples: int) -> float:
    """The quicker of two, as the first at each size sets its kernels up."""
    learner, times = backend.learner, []
    batch = dummy_batch(learner.online, samples, learner.extras.future_steps, np.random.default_rng(0))
    for _ in range(2):
        started = perf_counter()
        backend.start_update(*batch)()
        times.append(perf_counter() - started)
    return min(times)
