"""How long a run will take on this machine, from a short rehearsal."""

import math
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from time import perf_counter
from typing import NamedTuple

import numpy as np

from rainbow.agent.batches import dummy_batch
from rainbow.agent.policy import Policy
from rainbow.agent.policy_file import PolicyHeader
from rainbow.backends.devices import torch_set_up
from rainbow.backends.plain import PlainBackend
from rainbow.envs.inspection import keeping_global_generators
from rainbow.envs.spaces import Spaces
from rainbow.evaluation.evaluator import Evaluator, episodes_at_once
from rainbow.evaluation.protocol import run_protocol
from rainbow.runs.progress import duration
from rainbow.settings.config import Config, EnvSettings
from rainbow.settings.parts import Parts
from rainbow.training.build import Hardware, build_learner, build_network, build_trainer
from rainbow.training.planning.plan import Plan
from rainbow.training.trainer import Trainer

_LONG_ENOUGH_SECONDS = 1.0
_GLANCE_SECONDS = 1.0  # of rounds with updates
REHEARSAL_STEPS = 100_000  # at most
# A trained agent's episodes cannot be known beforehand. These are typical lengths.
_GAME_STEPS, _EPISODE_STEPS = 1500, 250
_STEPS_WORTH_TIMING = 5_000
_DEAR_STEPS_A_SPARE_ONE = 25
_MOST_WEIGHTS_TO_TIME = 50_000_000  # a larger network takes longer to build than a plan should


class Pace(NamedTuple):
    """In seconds."""

    step: float  # without updates
    update: float  # what one adds to that
    set_up: float  # of training: mostly making its environments and closing them
    evaluation_step: float
    evaluation_set_up: float

    def seconds(self, plan: Plan, steps: int, done_steps: int = 0) -> float:
        """To get from `done_steps` to the end of a run of `steps`, once all is set up."""
        config = plan.config
        periods = max(0, config.periods_until(steps)) - max(0, config.periods_until(done_steps))
        evaluated = evaluations_in_line(plan, steps, done_steps) * evaluation_steps(plan, is_last=False)
        evaluated += evaluation_steps(plan, is_last=True)
        training = (steps - done_steps) * self.step + periods * config.updates_per_period * self.update
        return training + evaluated * self.evaluation_step


def describe_time(plan: Plan, done_steps: int) -> str:
    is_short = plan.config.steps - done_steps < _STEPS_WORTH_TIMING and not (
        plan.source.spaces.is_slow or plan.config.data
    )
    if is_short or plan.footprint.weights > _MOST_WEIGHTS_TO_TIME:
        return ""
    return f"about {duration(expected_seconds(plan, done_steps))}" + (
        f", from step {done_steps:,}" if done_steps else ""
    )


def expected_seconds(plan: Plan, done_steps: int = 0) -> float:
    return measure_pace(plan, _GLANCE_SECONDS).seconds(plan, plan.config.steps, done_steps)


def describe_simulator_steps(plan: Plan, done_steps: int, so_far: int) -> str:
    config = plan.config
    if not config.env or config.is_a_log:
        return ""
    along_the_way = (
        (config.steps - 1) // config.eval_every - done_steps // config.eval_every if config.eval_every else 0
    )
    evaluated = max(0, along_the_way) * evaluation_steps(plan, False) + evaluation_steps(plan, True)
    training, evaluated = config.steps - done_steps, round(evaluated * _copies_for_each_episode(plan), -1)
    return (
        f"about {so_far + training + evaluated:,.0f} steps in all: {so_far:,} so far, {training:,} to train, "
        f"and about {evaluated:,.0f} to evaluate"
    )


def _copies_for_each_episode(plan: Plan) -> float:
    """All copies of a vector environment step, whether or not their episodes count."""
    at_once = episodes_at_once(plan.eval_source, run_protocol(plan.config, is_last=True), plan.hardware.device)
    return (plan.source.spaces.vector_copies or at_once) / at_once


def measure_pace(plan: Plan, seconds: float) -> Pace:
    """Trains a throwaway agent for about that long. It changes nothing of the run."""
    config, spaces, hardware = plan.config, plan.source.spaces, plan.hardware
    may_be_slow = hardware.backend == "plain" and hardware.device.type == "cpu" and "image" in spaces.layout.kinds
    warm_up_rounds = config.history + config.window_steps + 8
    warm_up = 0 if config.is_a_log else warm_up_rounds * config.num_envs
    config = replace(
        config, learning_starts=warm_up, steps=warm_up + _spare_steps(plan), schedule_steps=0, compile=False
    )
    with keeping_global_generators():
        started = perf_counter()
        with ExitStack() as resources:
            trainer = build_trainer(config, plan.source, plan.parts, hardware, resources)
            trainer.play_round()  # which may compile
            playing_from = perf_counter()
            step = _seconds_a_step(trainer, lambda: trainer.step < warm_up)
            step, update = (step, 0.0) if may_be_slow else _seconds_with_updates(trainer, step, seconds)
            played = perf_counter() - playing_from
        set_up = perf_counter() - started - played
        if may_be_slow:  # a whole round could take minutes
            update = seconds_an_update(config, spaces, plan.parts, hardware)
    return Pace(step, update, set_up, *time_evaluation(plan, seconds / 4))


def _spare_steps(plan: Plan) -> int:
    """For each part of a rehearsal."""
    config = plan.config
    if config.is_a_log or not (config.data or plan.source.spaces.is_slow):
        return REHEARSAL_STEPS
    return min(REHEARSAL_STEPS, max(config.steps // _DEAR_STEPS_A_SPARE_ONE, 8 * config.update_period_steps))


def _seconds_a_step(trainer: Trainer, goes_on: Callable[[], bool]) -> float:
    started, first_step = perf_counter(), trainer.step
    while goes_on():
        trainer.play_round()
    return (perf_counter() - started) / max(1, trainer.step - first_step)


def _seconds_with_updates(trainer: Trainer, step: float, seconds: float) -> tuple[float, float]:
    """Of a step, and of what an update adds to it."""
    learner, config = trainer.learner, trainer.config
    _seconds_a_step(trainer, lambda: trainer.step < config.steps and learner.updates < 2)  # these set kernels up
    deadline, first_step, first_update = perf_counter() + seconds, trainer.step, learner.updates
    whole = _seconds_a_step(
        trainer, lambda: trainer.step < config.steps and (perf_counter() < deadline or learner.updates == first_update)
    )
    step = min(step, whole)  # its own timing is so short that one hiccup can double it
    return step, (whole - step) * (trainer.step - first_step) / max(1, learner.updates - first_update)


class _Enough(Exception):
    pass


def time_evaluation(plan: Plan, seconds: float) -> tuple[float, float]:
    """The seconds of one evaluated step, and of the set-up. An untrained network plays for about that long."""
    config, spaces = plan.config, plan.source.spaces
    if not config.eval_episodes:
        return 0.0, 0.0
    usual, times = run_protocol(config, is_last=True), []
    at_once = episodes_at_once(plan.eval_source, usual, plan.hardware.device)

    def count(_: object) -> None:
        times.append(perf_counter())
        if len(times) > 2 and (times[-1] - times[1] > seconds or len(times) * at_once > _spare_steps(plan)):
            raise _Enough

    started, evaluator = perf_counter(), Evaluator(plan.eval_source, lambda line: None, plan.eval_workers)
    with keeping_global_generators(), torch_set_up(plan.hardware.device, 1), closing(evaluator), suppress(_Enough):
        network = build_network(config, spaces, plan.parts).to(plan.hardware.device)
        header = PolicyHeader(config.only(EnvSettings), network.settings, spaces.layout, tuple(spaces.action_names))
        policy = Policy(network, header)
        while True:
            evaluator.evaluate(policy, usual, count)
    step = (times[-1] - times[1]) / (len(times) - 2) / at_once
    return step, perf_counter() - started - (times[-1] - times[0])


def evaluations_in_line(plan: Plan, steps: int, done_steps: int = 0) -> int:
    """How many evaluations training waits for, before the last."""
    every = plan.config.eval_every
    return max(0, (steps - 1) // every - done_steps // every) if every and not plan.evaluation.processes else 0


def evaluation_steps(plan: Plan, is_last: bool) -> float:
    """Of one evaluation, with episodes of a typical length. Those in play when a budget runs out are finished."""
    config, protocol = plan.config, run_protocol(plan.config, is_last)
    lengths = [steps for steps, has_ended in plan.source.random_episodes.values() if has_ended]
    episode = min(longest_episode(plan), _GAME_STEPS if config.game else max(lengths, default=_EPISODE_STEPS))
    if not protocol.frame_budget:
        return protocol.episodes * episode
    in_play = episodes_at_once(plan.eval_source, protocol, plan.hardware.device)
    return protocol.frame_budget / config.frames_per_step + in_play * episode / 2


def longest_episode(plan: Plan) -> float:
    """In steps."""
    return min(plan.config.max_episode_frames / plan.config.frames_per_step, plan.source.spaces.time_limit or math.inf)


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
        backend.update(*batch)
        times.append(perf_counter() - started)
    return min(times)
