"""How long a run's updates will take on this CPU, from timing a few."""

from time import perf_counter

import numpy as np

from rainbow.agent.batches import dummy_batch
from rainbow.backends.devices import torch_set_up
from rainbow.backends.plain import PlainBackend
from rainbow.envs.inspection import Spaces
from rainbow.settings.config import Config
from rainbow.settings.parts import Parts
from rainbow.training.build import Hardware, build_learner

_LONG_ENOUGH_SECONDS = 1.0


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
